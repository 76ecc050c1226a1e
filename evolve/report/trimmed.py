"""The outcome of `evolve trim`."""

from typing import Any

from evolve.events import records
from evolve.events.records import Part, Side
from evolve.policy import Policy
from evolve.proof.boundary import NORMAL
from evolve.proof.difference import Difference
from evolve.proof.gate import Measured
from evolve.proof.verify import stored_pairs
from evolve.report import outcome, standing_text, words
from evolve.report.answer import Answer, Fact
from evolve.report.contrast import Notice, went
from evolve.report.footprint import footprints
from evolve.report.outcome import Interval, Outcome, Section
from evolve.report.review import Review
from evolve.store.history import History
from evolve.store.run import Run

NAMES = ("Whole", "Shorter")
UNEXERCISED = (
    "A rule that no seed exercises cannot be judged: it looks idle, however much it matters. "
    "Read the sections that look idle, and protect any such rule with mutator.frozen in program.md."
)
_STAYS = {
    "frozen": "frozen",
    "placeholder": "has a placeholder",
    "structure": "front matter, or half of a tag",
    "unmeasured": "too few rollouts to judge it",
    "unreached": "never reached the model",
    "crashes": "the agent fails without it",
    "guards": "seems to guard the critical check {dimension}",
    "serves": "seems to help {dimension}",
    "suspect": "a shorter prompt without it failed",
    "last": "a prompt needs one section",
}
# Among many sections, luck takes some intervals just clear of zero. This many half-widths is clear.
CLEAR = 1.75


def trimmed(history: History, run: Run) -> Outcome:
    arm, inquiry = run.finished.get("trim"), run.started.inquiry
    if not arm or not inquiry:
        return outcome.unfinished(history, run, "trim", NAMES)
    whole = run.started.first_policy
    weighed, tests = (
        run.events(records.Weighed, "trim")[-1],
        run.events(records.TrialOpened, "trim"),
    )
    proofs, tolerance = run.proofs("trim"), weighed.tolerance
    promising = inquiry.dry_run and proofs and arm.reason == proofs[-1].decision.reason
    verdict = "trimmed" if arm.kept else "would_trim" if promising else "unchanged"
    tested = tests[-1].ids if tests else []
    going = [part.section for part in weighed.parts if part.id in tested]
    shorter = whole.with_sections(*(("prompt", name, None) for name in going))
    sections = [_section(part, whole, verdict) for part in weighed.parts]

    pairs = outcome.test_pairs(history, run) + _holdout_pairs(history, run)
    difference = Difference(pairs, run.objective, tolerance)
    place = "the search seeds and the holdout" if arm.holdout else "the search seeds"
    contrast = outcome.contrast_of(history, run, difference.distinct, place)
    names = "The whole prompt", "The shorter prompt"
    notices, by_label = outcome.warnings_of(contrast, difference, names) if pairs else ([], [])
    alpha = tests[-1].plan.alpha if tests else run.alpha
    found = difference.estimate(NORMAL.inv_cdf(1 - alpha))
    if verdict == "unchanged":
        notices = [Notice(n.tone, f"In the trial of a shorter prompt: {n.text}") for n in notices]
    else:
        notices += [contrast.footprint(whole, shorter)]
    notices += [Notice("warn", UNEXERCISED), *outcome.earlier_looks(history, run)]
    sides = [Side(name="whole", policy=whole), Side(name="shorter", policy=shorter)]
    measured = footprints(run.started, sides, difference.distinct) if pairs else []

    before, after = (sum(map(len, policy.prompt.values())) for policy in (whole, shorter))
    harms = [notice.harm for notice in notices if notice.harm]
    tone, headline = _headline(verdict, 1 - after / before, harms)
    lead, undo = _lead(verdict, arm), proofs[-1].id if arm.kept else None
    step, outdated = _next(verdict, undo, history), standing_text.stale(history, run)
    if verdict == "unchanged":
        step = _instead(run, weighed.parts, any(notice.harm for notice in contrast.critical()))
    elif harms:
        step = f"Weigh what got worse before you ship. {step}"
    standing = history.readable_standing()
    if undo and standing and standing.policy.hash != arm.champion.hash:
        undone = not standing.held.keys() & set(arm.kept)
        tone, step = "warn", "`evolve status` describes the live policy."
        headline = (
            "This trim has been undone" if undone else "The policy has changed since this trim"
        )
    facts = [Fact("Sections removed", "None", f"of {len(sections):,}")]
    if verdict != "unchanged":
        label = "Sections removed" if arm.kept else "Sections that could go"
        size = f"from {before:,} to {after:,} characters"
        facts = [Fact(label, f"{len(going):,} of {len(sections):,}", size)]
    interval = Interval(found, tolerance, words.level(alpha)) if found else None
    if interval and verdict != "unchanged":
        facts.append(outcome.gain_of("the shorter prompt", interval, run))
    whose = "as you asked" if inquiry.tolerance else "chosen to suit the budget"
    facts += [Fact("Tolerance", f"{tolerance:g}", f"the most that may be lost, {whose}")]
    figures: dict[str, Any] = {
        "verdict": verdict,
        "dry_run": inquiry.dry_run,
        "tolerance": tolerance,
        "removed": [section.part.section for section in sections if section.gone],
        "kept": [section.part.section for section in sections if not section.gone],
        "id": undo,
        "characters": {"before": before, "after": before if verdict == "unchanged" else after},
        "sections": [_data(section) for section in sections],
        "holdout": arm.holdout and arm.holdout.model_dump(mode="json"),
    }
    return Outcome(
        run,
        Answer(
            verdict.replace("_", " "), tone, headline, lead, [*facts, outcome.cost_of(arm.spent)]
        ),
        Review(outdated, step, notices, by_label),
        arm.spent,
        NAMES,
        figures,
        place,
        interval,
        measured,
        outcome.search_cases(history, run, pairs, contrast),
        sections,
    )


def _holdout_pairs(history: History, run: Run) -> list[Measured]:
    rollouts = list(history.rollouts(run.id, "trim", "holdout"))
    opened = run.events(records.HoldoutOpened, "trim")
    return stored_pairs(opened[0].plan, rollouts).whole_pairs() if opened else []


def _section(part: Part, whole: Policy, verdict: str) -> Section:
    why = _STAYS.get(part.stays, "").format(dimension=part.dimension)
    found = part.effect
    gain, half = (found.gain, found.gain - (found.low or 0.0)) if found else (0.0, 0.0)
    if part.stays == "helps":
        why = "helps" if gain > CLEAR * half else "may help"
    elif not part.stays:
        why = "seems to do harm" if gain < -CLEAR * half else "no clear effect"
    gone = not part.stays and verdict != "unchanged"
    return Section(part, whole.prompt[part.section], gone, why)


def _data(section: Section) -> dict[str, Any]:
    part, effect = section.part, section.part.effect
    return {
        "section": part.section,
        "characters": len(section.text),
        "effect": effect and effect.gain,
        "low": effect and effect.low,
        "high": effect and effect.high,
        "removed": section.gone,
        "why": section.why,
        "id": part.id or None,
    }


def _headline(verdict: str, saved: float, harms: list[str]) -> tuple[str, str]:
    if verdict == "unchanged":
        return "plain", "Nothing was removed"
    shorter = f"The prompt {'is' if verdict == 'trimmed' else 'could be'} {saved:.0%} shorter"
    if harms:
        return "warn", f"{shorter}, but {words.got_worse(harms)}"
    return "good" if verdict == "trimmed" else "plain", shorter


def _lead(verdict: str, arm: records.ArmFinished) -> str:
    if verdict == "would_trim":
        return f"{arm.reason} This was a dry run: nothing was changed, and nothing is proved yet."
    if verdict == "unchanged":
        return f"{arm.reason} The prompt is as it was."
    if arm.holdout and (goal := arm.holdout.goal):
        moved = went(goal.before, goal.after, words.number)
        return f"{arm.reason} On the {arm.holdout.seeds:,} holdout cases alone the score {moved}."
    return arm.reason


def _instead(run: Run, parts: list[Part], less_safe: bool) -> str:
    """The next step when nothing was removed."""
    causes = [closed.decision.cause for closed in run.events(records.TrialClosed, "trim")]
    if less_safe or causes[-1:] == ["critical"]:
        return (
            "No tolerance allows critical harm. Name the sections that may guard against it "
            "under `mutator.frozen` in program.md, and trim again."
        )
    if not causes and all(part.stays not in ("", "unmeasured") for part in parts):
        return "Keep the prompt as it is. `evolve run` searches for a better one."
    return "More cases (`evolve add FILE`), a larger budget or a wider `--tolerance` may help."


def _next(verdict: str, undo: str | None, history: History) -> str:
    if verdict == "would_trim":
        return (
            "The same `evolve trim` without `--dry-run` goes on from here: it pays only for the "
            "holdout, and removes these sections if that passes."
        )
    ship = "`evolve export` prints the shorter prompt"
    if history.layout.source.exists():
        ship = "`evolve export --write` puts the shorter prompt in your file"
    return f"{ship}, and `evolve revert {undo}` brings the sections back."
