"""The end of a run, as plain lines."""

from difflib import unified_diff
from io import StringIO

from ruamel.yaml import YAML

from evolve.common.tables import table
from evolve.events import records
from evolve.policy import SURFACES, Policy
from evolve.report import basis, unproved, words
from evolve.report.added import added_cases
from evolve.report.controls import arms_in_words
from evolve.report.entries import read_entries
from evolve.report.review import review_of
from evolve.report.trials import STAYS, stays
from evolve.store.history import History
from evolve.store.run import Run

DIFF_LINES = 8


def summary_lines(history: History, run: Run) -> list[str]:
    name = run.arms[-1]
    arm = run.finished[name]
    lines = [*_comparison(run), ""] if len(run.arms) > 1 else []
    if diff := policy_diff(run.started.policy, arm.champion):
        lines += [*_shortened(diff, name), ""]
    if name == "measure":
        rows = [row.event for row in history.rows("baseline") if row.run == run.id]
        measured = [event for event in rows if isinstance(event, records.Baseline)]
        lines += [f"{n}: {_spread(s)}" for n, s in measured[-1].dimensions.items()]
    elif name == "replicate":
        lines += _replication(history, run)
    else:
        lines.append(f"Verdict: {arm.verdict}. {arm.reason}")
    if arm.holdout and (goal := arm.holdout.goal):
        gain = words.estimate(goal.estimate, run.alpha_of(arm.holdout))
        lines.append(
            f"Holdout gain: {gain}. {run.started.goal} went "
            f"from {words.number(goal.before)} to {words.number(goal.after)} "
            f"on {arm.holdout.seeds} seeds."
        )
    if arm.unproved:
        lines.append(f"Best: {unproved.found(arm.unproved)}")
    review = review_of(history, run, "finished") if run.is_search else None
    if review:
        lines += [f"Warning: {text}" for text in review.outdated]
        lines += [f"{label}: {text}" for label, text in review.rows()]
    if arm.kept:
        place = "in state/policies" if name == "gate" else "in this arm alone"
        lines.append(f"Kept {place}: {words.counted(len(arm.kept), 'change')}")
        lines += [f"  {line}" for line in basis.kept_lines(run, name)]
    lines += basis.inherited_lines(arm)
    lines += _culprits(history, run) if name == "gate" else []
    lines += [added.in_words] if (added := added_cases(history, run)) else []
    for noise in (each.noise for each in run.finished.values() if each.noise):
        lines += _noise(noise, run)
    for label, counts in (("Gaps", arm.gaps), ("Delivery", arm.delivery)):
        if counts and counts.keys() != {"skipped"}:
            lines.append(f"{label}: " + ", ".join(f"{n:,} {what}" for what, n in counts.items()))
    lines.append(f"Spent: {words.spending(arm.spent)}")
    lines += [f"Note: {caveat}" for caveat in run.started.caveats]
    return lines + ([f"Next: {review.next}"] if review else [])


def replication(history: History, run: Run) -> str:
    """upheld, overturned (and so restored), rejected (it was not in the policy), or undecided."""
    verdicts = run.events(records.TrialClosed, "replicate")
    if not verdicts or verdicts[-1].decision.cause in ("stopped", "incomplete", "noise"):
        return "undecided"
    if verdicts[-1].decision.keep:
        return "upheld"
    if stays(history, run):
        return "undecided"
    return "overturned" if run.finished["replicate"].verdict == "reverted" else "rejected"


def policy_diff(before: Policy, after: Policy) -> list[str]:
    lines: list[str] = []
    for surface in SURFACES:
        old, new = (yaml_lines(policy.data().get(surface)) for policy in (before, after))
        path = f"state/policies/{surface}.yaml"
        lines += unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm="")
    return lines


def yaml_lines(content: object) -> list[str]:
    yaml, out = YAML(), StringIO()
    yaml.width = 1 << 20
    yaml.indent(mapping=2, sequence=4, offset=2)
    if content:
        yaml.dump(content, out)
    return out.getvalue().splitlines()


def _shortened(diff: list[str], arm: str) -> list[str]:
    """A long diff would push the run's story off the screen."""
    if len(diff) <= 2 * DIFF_LINES:
        return diff
    where = "`evolve log` has the changes" if arm == "random" else "`evolve diff` shows them"
    return [*diff[:DIFF_LINES], f"… and {len(diff) - DIFF_LINES:,} more lines. {where}."]


def _culprits(history: History, run: Run) -> list[str]:
    entries = (entry for entry in read_entries(history, [run.id]) if entry.last.arm == "gate")
    names = [entry.id for entry in entries if entry.group == "culprit"]
    return [f"Dropped for harm: {words.some(names)}"] if names else []


def _replication(history: History, run: Run) -> list[str]:
    name, outcome = run.started.subject or "", replication(history, run)
    lines = [f"{name}: {outcome}. {run.finished['replicate'].reason}"]
    if stays(history, run):
        lines.append(f"{STAYS} `evolve revert {name}` takes it out.")
    if outcome == "overturned" and (standing := history.readable_standing()):
        lines += [basis.broken_set(p, standing) for p in standing.broken if name in p.ids]
    return lines


def _spread(spread: records.Spread) -> str:
    within, between = words.number(spread.within_sd), words.number(spread.between_sd)
    deviations = f"SD between repeats {within}, between seeds {between}"
    return f"mean {words.number(spread.mean)}, {deviations} (n = {spread.n:,})"


def _noise(noise: records.Noise, run: Run) -> list[str]:
    lines = [f"Noise in {run.started.goal}: {_spread(noise.goal)}"] if noise.goal else []
    if noise.drift:
        lines.append(f"Drift since the baseline: {words.estimate(noise.drift, run.alpha)}")
    return [
        *lines,
        f"False KEEPs of the unchanged policy: {noise.false_keeps} in {noise.trials} tests",
    ]


def _comparison(run: Run) -> list[str]:
    header = ("Arm", "Verdict", "Tests", "KEEPs", "Rollouts", "Cost", "Holdout gain")
    rows: list[tuple[str, ...]] = [header]
    for name, arm in reversed(run.finished.items()):
        keeps = [closed.decision.keep for closed in run.events(records.TrialClosed, name)]
        goal = arm.holdout.goal if arm.holdout else None
        gain = (
            words.estimate(goal.estimate, run.alpha_of(arm.holdout))
            if goal
            else "no change to check"
        )
        counts = (f"{n:,}" for n in (len(keeps), sum(keeps), arm.spent.rollouts))
        rows.append((name, arm.verdict, *counts, words.cost(arm.spent), gain))
    told = arms_in_words(run.finished.get("gate"), run.finished.get("random"), run.alpha)
    return [*table(rows), "", *told]
