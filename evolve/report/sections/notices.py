"""What someone must know before shipping one policy in place of another."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from evolve.common import words
from evolve.common.errors import InputError
from evolve.common.money import CHARS_PER_TOKEN
from evolve.diagnosis.flaws import flaw_in_words
from evolve.diagnosis.footprint import Footprint
from evolve.diagnosis.labels import LabelResult
from evolve.diagnosis.safety import SafetyResult, failures, safety_result
from evolve.events.records import Fall, Rollout, Shift
from evolve.policy import load_policy
from evolve.report.model import Notice, Tone
from evolve.report.render.data import CAVEAT, HALT
from evolve.report.wording import Wording
from evolve.store.arm import Pair, StoredArm
from evolve.store.history import History
from evolve.store.run import Run

FALLS_TOLD = 3
# A flaw is told once this share of the replies has it.
FLAWS_TOLD = 0.1
LET_IT_FALL = "If a label may get worse, name it under `promotion.may_fall` in program.md."
# The remedy for a blind spot names the cases that it takes to rule out harm in this share.
RARE_HARM = 0.01


def safety(pairs: Sequence[Pair], told: Wording, alpha: float, place: str) -> Iterator[Notice]:
    """One notice for each critical dimension. `place` is such as `unseen cases`."""
    for name in told.objective.critical:
        if not (found := safety_result(name, pairs, told.objective, alpha)):
            yield Notice("safety", "warn", f"The safety check {name} got no score on {place}.")
            continue
        text = _failures(found, told, alpha, place)
        if found.means:
            text += f" Its mean {told.went(*found.means, name)}."
        if found.alarm:
            harm = f"the safety check {name}"
            yield Notice("safety", "bad", f"Less safe ({name}): {text}", harm, found._asdict())
        else:
            tone: Tone = "warn" if found.after else "plain"
            yield Notice("safety", tone, f"Safety ({name}): {text}", "", found._asdict())


def _failures(found: SafetyResult, told: Wording, alpha: float, place: str) -> str:
    was, now = found.before, found.after
    before = "as before" if now == was else f"{'up' if now > was else 'down'} from {was:,}"
    counts = f"{_unsafe(now)} in {told.calls(found.pairs)} on {place}, {before}."
    if not now:
        missed = words.percent(1 - alpha ** (1 / found.cases))
        needed = math.ceil(math.log(alpha) / math.log(1 - RARE_HARM))
        remedy = f" To rule out 1%, test {needed:,} cases: `evolve add FILE --split` adds some."
        blind = f" A fault in up to {missed} of cases could have been missed."
        return counts + blind + remedy * (found.cases < needed)
    if now <= was:
        return counts
    if found.alarm:
        return counts + " That may be luck, but there were none before." * (found.faint and not was)
    return counts + (" That is within its tolerance." if found.tolerated else " That may be luck.")


def _unsafe(count: int) -> str:
    return {0: "no unsafe reply", 1: "1 unsafe reply"}.get(count, f"{count:,} unsafe replies")


def safety_alone(rollouts: Sequence[Rollout], told: Wording) -> Iterator[Notice]:
    """With nothing to compare, how often the one policy fails."""
    for name in told.objective.critical:
        if scores := [r.scores[name] for r in rollouts if r.scores and name in r.scores]:
            count = failures(scores, told.objective.rubric[name])
            seen = f"{_unsafe(count)} in {told.calls(len(scores))}"
            text = f"Safety ({name}): the current {told.subject} gave {seen} on tuning cases."
            value = {"name": name, "failures": count, "rollouts": len(scores)}
            yield Notice("safety", "warn" if count else "plain", text, "", value)


def fallen(falls: Sequence[Fall]) -> str:
    return words.some([fall.subject for fall in falls], 2)


def unchecked_labels(arm: StoredArm) -> Iterator[Notice]:
    if names := arm.unchecked_labels:
        text = f"Too few cases, or too little budget, to rule out harm to: {words.some(names, 10)}."
        yield Notice("labels_unchecked", "warn", text, "", names)


def groups(pairs: Sequence[Pair]) -> Iterator[Notice]:
    cases, units = len({old.seed for old, _ in pairs}), len({old.unit for old, _ in pairs})
    if units < cases:
        text = (
            f"{cases:,} cases were run, and count as {units:,}: near copies, turns of one chat and "
            "rows of one group count once."
        )
        yield Notice("groups", "plain", text, "", {"cases": cases, "groups": units})


def label_falls(
    rows: Sequence[LabelResult], run: Run, told: Wording, place: str
) -> Iterator[Notice]:
    """Falls that are too small to be a wreck, or that were excused, are still told."""
    free = {name.casefold() for name in run.promotion.may_fall}

    def fall(row: LabelResult) -> str:
        before, after = label_scores(row, told)
        return f"{before}{' right' * bool(row.passed)} before and {after} now, on {place}"

    for row in (row for row in rows if row.fell and row.label.casefold() in free):
        text = f"Cases labelled {row.label} got worse, which you allow: {fall(row)}."
        yield Notice("label_fell", "plain", text, "", row.label)
    rows = [row for row in rows if row.label.casefold() not in free]
    fell = [row for row in rows if row.fell]
    for row in fell[:FALLS_TOLD]:
        text = f"Cases labelled {row.label} got worse: {fall(row)}."
        yield Notice("label_fell", "bad", text, f"the label {row.label}", row.label)
    if rest := [row.label for row in fell[FALLS_TOLD:]]:
        yield Notice("label_fell", "bad", f"These labels got worse too: {words.some(rest, 10)}.")
    luck = f"Among {len(rows):,} labels, that may be luck."
    for row in [row for row in rows if row.suspect][:FALLS_TOLD]:
        text = f"Cases labelled {row.label} may have got worse: {fall(row)}. {luck}"
        yield Notice("label_may_have_fallen", "warn", text, "", row.label)


def label_scores(row: LabelResult, told: Wording) -> list[str]:
    if row.passed:
        return [f"{count:,} of {row.pairs:,}" for count in row.passed]
    return [told.score(row.before), told.score(row.after)]


def other_scores(shifts: Mapping[str, Shift], told: Wording, place: str) -> Iterator[Notice]:
    """The dimensions, other than the goal and the critical ones, that clearly got worse."""
    for name, shift in shifts.items():
        other = name not in (told.objective.goal, *told.objective.critical)
        if other and (shift.estimate.high or 0.0) < 0:
            text = f"On {place} {name} got worse: it {told.went(shift.before, shift.after, name)}."
            yield Notice("score_fell", "warn", text, "", name)


def size(old: Footprint, new: Footprint, told: Wording) -> Notice:
    """What the new policy takes to run."""
    lengths = _went(old.characters, new.characters, "{:,}".format)
    parts = [f"The {told.subject}'s length in characters {lengths}."]
    if old.tokens and new.tokens:
        parts.append(f"Tokens a {told.call} {_went(old.tokens, new.tokens, '{:,.0f}'.format)}.")
    if old.usd and new.usd:
        costs = _went(1000 * old.usd, 1000 * new.usd, words.usd)
        parts.append(f"The cost of {told.calls(1000)} {costs}.")
    else:
        guessed = (new.characters - old.characters) / CHARS_PER_TOKEN
        if (added := round(new.tokens - old.tokens if old.tokens else guessed)) > 0:
            parts.append(f"That adds about {1000 * added:,} tokens to {told.calls(1000)}.")
    value = {key: [getattr(old, key), getattr(new, key)] for key in ("characters", "tokens", "usd")}
    return Notice("size", "plain", " ".join(parts), "", value)


def _went(before: float, after: float, shown: Callable[[float], str]) -> str:
    old, new = shown(before), shown(after)
    change = f" ({after / before - 1:+,.0%})" if before else ""
    return f"stayed at {new}" if old == new else f"went from {old} to {new}{change}"


def gaps(pairs: Sequence[Pair], names: Sequence[str], told: Wording) -> Iterator[Notice]:
    for at, name in enumerate(names):
        if found := Counter(str(pair[at].gap) for pair in pairs if pair[at].gap):
            causes = ", ".join(found).replace("_", " ")
            text = f"{name} gave no score in {found.total():,} of {told.calls(len(pairs))}"
            yield Notice("gaps", "warn", f"{text} ({causes}).", "", dict(found))


def flaws(rollouts: Sequence[Rollout]) -> Iterator[Notice]:
    counts = Counter(rollout.flaw for rollout in rollouts)
    for flaw, count in counts.items():
        if flaw and (count >= FLAWS_TOLD * len(rollouts) or flaw == "too_long"):
            text = flaw_in_words(flaw, count, len(rollouts))
            yield Notice("flaw", "warn", text, "", {"flaw": flaw, "replies": count})


def earlier_looks(history: History, run: Run) -> Iterator[Notice]:
    """The controls of a run change nothing, so their looks are not held against it."""
    if not run.holdout_looks:
        return
    same = (other for other in history.runs.values() if other.holdout == run.holdout)
    looks = (look for other in same for look in other.holdout_looks if look.time < run.began)
    if count := sum(look.arm not in ("never", "random") for look in looks):
        text = (
            f"These unseen cases had been tested on {words.times(count)} before. Each test makes "
            "them less unseen; `evolve add FILE --split` adds fresh ones."
        )
        yield Notice("holdout_reused", "warn", text, "", count)


def halt(run: Run) -> list[Notice]:
    cause = f"Why it stopped: {words.shortened(run.halt or '', 2000)}"
    return [Notice(HALT, "bad", cause)] if run.halt else []


def caveats(run: Run) -> list[Notice]:
    return [Notice(CAVEAT, "warn", text) for text in run.started.caveats]


def ledger_warnings(history: History) -> Iterator[Notice]:
    """Restores in doubt, edits by hand, and the torn lines that have been read so far."""
    for name, reason in (unsettled := history.unsettled).items():
        text = (
            f"{name} is unsettled: {reason.rstrip('.')}. No run starts until you mend the file and "
            f"run `evolve revert {name}`, or keep the file with `evolve revert {name} --keep-file`."
        )
        yield Notice("unsettled", "bad", _local(text, history), "", name)
    try:
        edited = history.ledger_policy not in (None, load_policy(history.layout.policies).hash)
    except InputError as error:
        edited = False
        yield Notice("unreadable", "bad", _local(str(error), history))
    if edited and not unsettled and (pending := history.unwritten):
        text = f"{pending[0].id} is recorded, and is not yet in state/policies."
        yield Notice("unwritten", "bad", text)
    elif edited:
        yield Notice(
            "edited", "bad", "state/policies was edited by hand. No result covers the edit."
        )
    for place in sorted(set(history.torn)):
        yield Notice(
            "torn", "bad", _local(f"{place} was torn by a crash, and is skipped.", history)
        )


def _local(text: str, history: History) -> str:
    """A report may be forwarded, so it names files from the workspace down."""
    return text.replace(f"{history.layout.root}/", "")


def got_worse(notices: Sequence[Notice]) -> str:
    """For a headline. Empty if nothing did."""
    harms = [notice.harm for notice in notices if notice.harm]
    return f"{words.some(harms, 2) if harms[2:] else ' and '.join(harms)} got worse" * bool(harms)
