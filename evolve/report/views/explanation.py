"""`evolve log ID`: why one change, or one set of changes, has its status."""

from collections.abc import Iterator, Sequence
from typing import Any

from evolve.common import words
from evolve.common.errors import InputError
from evolve.common.schema import suggest
from evolve.diagnosis.trials import TrialDetail, detail_of
from evolve.events.records import Rollout
from evolve.proof.rulebook import TESTS
from evolve.report.diffs import proposal_diff
from evolve.report.model import (
    Block,
    Card,
    Details,
    Diff,
    Notice,
    Quote,
    Report,
    Section,
    Table,
    Text,
)
from evolve.report.sections.changes import TESTED_TOGETHER, reason_for, tested_on
from evolve.report.views.log import proposal_data, set_data, trials_of
from evolve.report.wording import Wording, wording_of
from evolve.store.arm import StoredArm
from evolve.store.history import History
from evolve.store.proposals import Proposal, read_proposals
from evolve.store.trials import SET_PREFIX, Trial

NOTE_CHARS = 1_200


def resolve(history: History, wanted: str) -> str:
    """The id of a change, a set or a run, from its start. A trim's set stands for its run."""
    names = {row.id: row.id for row in history.rows("mutations", ("proposed", "changed"))}
    for run in history.runs.values():
        if run.is_compare_or_trim:
            names |= {proof.id: run.id for proof in run.live_proofs if proof.is_set}
        else:
            names |= {trial.name: trial.name for arm in run.arms for trial in run.trials(arm)}
        names[run.id] = run.id
    matches = [wanted] if wanted in names else sorted(n for n in names if n.startswith(wanted))
    if len(matches) > 1:
        cause = f"{len(matches):,} ids start like this, such as {', '.join(matches[:3])}"
        raise InputError(wanted, cause, "Give more of the id.")
    if not matches:
        remedy = suggest(wanted, names) if 0 < len(names) < 2_000 else "See `evolve log --all`."
        raise InputError(wanted, "no change or run has this id", remedy)
    return names[matches[0]]


def proposals_named(history: History, runs: Sequence[str] | None, name: str) -> list[Proposal]:
    """One change in each run that had it, or the members of a set."""
    every = read_proposals(history, runs)
    if found := [each for each in every if name in (each.id, *(t.name for t in each.trials))]:
        return found
    raise InputError(name, "that run has no such change", "Leave out `--run`.")


def explanation(history: History, runs: Sequence[str] | None, name: str) -> Report:
    proposals = proposals_named(history, runs, name)
    if name.startswith(SET_PREFIX):
        own = (trial for trial in trials_of(proposals) if trial.name == name)
        key, told = "sets", [_set(history, trial, proposals) for trial in own]
    else:
        key, told = "entries", [_change(history, each) for each in proposals]
    found = (history.runs.get(each.run) for each in proposals)
    caveats = dict.fromkeys(text for run in found if run for text in run.started.caveats)
    return Report(
        notices=[Notice("caveat", "plain", text) for text in caveats],
        sections=[section for section, _ in told],
        data={"id": name, key: [data for _, data in told], "caveats": list(caveats)},
    )


def _change(history: History, proposal: Proposal) -> tuple[Section, dict[str, Any]]:
    run, mutation, estimate = history.runs.get(proposal.run), proposal.mutation, proposal.estimate
    lines = proposal_diff(proposal, run.started.policy if run else None)
    about = [
        ("Why", reason_for(proposal)),
        ("Section", proposal.section or "none: the policy was tested against itself"),
        ("Idea", proposal.hypothesis),
        ("Evidence", mutation.evidence if mutation else ""),
    ]
    blocks: list[Block] = [Details([row for row in about if row[1]]), Diff(lines)]
    sets, details = [trial for trial in proposal.trials if trial.is_set], []
    if run:
        arm, told = StoredArm(history, run, proposal.arm), wording_of(run)
        details = [detail_of(arm, trial) for trial in proposal.trials if not trial.is_set]
        if estimate and not details:
            calls = told.calls(estimate.rollouts)
            rough = f"Its rough effect is {told.guess(estimate.gain)}, from {calls} with it on."
            blocks.append(Text(f"{rough} That proves nothing."))
        for trial in sets:
            result = trial.decision.reason if trial.decision else "The test has not ended."
            blocks.append(Text(f"With the others of `evolve log {trial.name}`: {result}"))
        blocks += [block for detail in details for block in _test(detail, told)]
    data = proposal_data(proposal) | {
        "diff": [f"{line.sign} {line.text}" for line in lines],
        "screen": estimate and estimate.model_dump(exclude={"id"}),
        "tests": [detail.data() for detail in details],
        "sets": list(map(set_data, sets)),
    }
    title = _title(proposal.id, proposal.status, proposal.run, proposal.arm)
    return Section(proposal.id, title, blocks, brief=True), data


def _set(
    history: History, trial: Trial, proposals: list[Proposal]
) -> tuple[Section, dict[str, Any]]:
    """Each member has the estimate with which it entered the test, and its status since."""
    run = history.runs[trial.run]
    told, detail = wording_of(run), detail_of(StoredArm(history, run, trial.arm), trial)
    own = {each.id: each for each in proposals if trial in each.trials}
    live = trial.status == "kept" and trial.arm == "gate"
    latest = {change.id: change.kind for change in history.changes if live}
    statuses = {n: "reverted" if latest.get(n) == "revert" else own[n].status for n in own}
    ranked = sorted(trial.members.values(), key=lambda member: -(member.gain or 0.0))
    rows = [
        (
            m.id,
            statuses[m.id],
            told.guess(m.gain),
            own[m.id].section,
            words.one_line(own[m.id].text, 60),
        )
        for m in ranked
    ]
    texts = [TESTED_TOGETHER]
    if gone := [name for name, status in statuses.items() if status == "reverted"]:
        rest = " The rest is not exactly what was tested." * (len(gone) < len(rows))
        texts.append(f"Reverted since: {words.some(gone)}.{rest}")
    table = Table(("Id", "Status", "Rough effect", "Section", "Text"), rows)
    members = [
        member.model_dump()
        | {"section": own[n].section, "text": own[n].text, "status": statuses[n]}
        for n, member in trial.members.items()
    ]
    blocks = [*map(Text, texts), table, *_test(detail, told)]
    title = _title(trial.name, trial.status, trial.run, trial.arm)
    data = set_data(trial) | {"members": members, "test": detail.data()}
    return Section(trial.name, title, blocks, brief=True), data


def _title(name: str, status: str, run: str, arm: str) -> str:
    return f"{name}: {status.replace('_', ' ')} in run {run} ({arm})"


def _test(detail: TrialDetail, told: Wording) -> Iterator[Block]:
    trial, decision = detail.trial, detail.trial.decision
    rows = [
        ("Result", decision.reason if decision else "It has not ended."),
        (
            "Size",
            f"{len(detail.pairs):,} of {len(trial.plan.seeds):,} planned pairs of {told.call}s",
        ),
        ("Rule", TESTS[trial.plan.rule].description),
    ]
    if decision and decision.estimate:
        gain = told.estimate(decision.estimate, trial.plan.alpha)
        rows.append(("Gain", f"{gain}, on {tested_on(trial)}"))
    if decision and decision.z is not None:
        bar = f"{decision.needed:.2f} was needed" if decision.needed else "it was too early to pass"
        rows.append(("Evidence", f"the gain was {decision.z:.2f} standard errors, and {bar}"))
    if decision and (trial.plan.margin or decision.penalty):
        margin, penalty = told.amount(trial.plan.margin), told.amount(decision.penalty)
        rows.append(("It had to clear", f"a margin of {margin}, and {penalty} for other losses"))
    if any(detail.gaps):
        rows.append(("No score", "{:,} times before, and {:,} after".format(*detail.gaps)))
    scores = [
        (
            name,
            told.score(s.before, name),
            told.score(s.after, name),
            f"{s.better:,}",
            f"{s.worse:,}",
        )
        for name, s in detail.scores.items()
    ]
    table = Table(("Score", "Before", "After", "Pairs better", "Pairs worse"), scores, (1, 2, 3, 4))
    yield Card(f"Test {trial.number}", [Details(rows), *([table] if scores else [])])
    if detail.worst:
        title = f"Its worst {told.call}s on tuning cases"
        yield Card(title, [block for pair in detail.worst for block in _rollout(*pair)])


def _rollout(before: Rollout, after: Rollout) -> Iterator[Block]:
    old = before.scores or {}
    scores = ", ".join(
        f"{name} {words.number(value)}"
        + (f" (before {words.number(old[name])})" if old.get(name, value) != value else "")
        for name, value in (after.scores or {}).items()
    )
    yield Text(f"Case {words.one_line(after.seed, 200)}: {scores or f'no score, {after.gap}'}")
    if after.note:
        yield Quote(words.shortened(after.note.strip(), NOTE_CHARS))
    if after.log:
        yield Text(f"Transcript: {after.log}")
