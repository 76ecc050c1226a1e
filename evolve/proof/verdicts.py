"""The last word on any test: a wrecked label overrules it, and its intervals agree with it."""

from collections.abc import Sequence
from statistics import fmean

from evolve.common import words
from evolve.events.records import Decision, Estimate, Fall, Finding, Plan, Shift
from evolve.proof.contributions import broken_floor
from evolve.proof.fitness import changes
from evolve.proof.gate import Evidence, Gate
from evolve.proof.labels import fall_in_words
from evolve.workspace.rubric import BREVITY, Objective

# Before one of these, enough cases of every label are run.
GOOD_NEWS = ("gain", "equivalent", "unclear")
# These leave a candidate as the best that was found, so what is known of its labels counts too.
NO_NEWS = ("no_gain", "stopped")
VETOES = ("critical", "auxiliary", "incomplete", "label")
UNHEARD = ("cut", "empty", "too_long")
FALLS_NAMED = 3


def falls_in_words(falls: Sequence[Fall], objective: Objective) -> str:
    named = "; ".join(fall_in_words(fall, objective) for fall in falls[:FALLS_NAMED])
    more = len(falls) - FALLS_NAMED
    return f"{named}; and {more:,} more fell" if more > 0 else named


def final_decision(decision: Decision, falls: Sequence[Fall], objective: Objective) -> Decision:
    update: dict[str, object] = {"estimate": _on_the_scale(decision.estimate, objective.span)}
    if falls and decision.cause in (*GOOD_NEWS, *NO_NEWS):
        update |= {"keep": False, "cause": "label", **_because(falls, objective)}
    return decision.model_copy(update=update)


def unless_misleading(decision: Decision, evidence: Evidence) -> Decision:
    for check in (_unless_blind, _unless_padded, _unless_under_a_floor):
        decision = check(decision, evidence)
    return decision


def _unless_under_a_floor(decision: Decision, evidence: Evidence) -> Decision:
    if decision.cause not in ("gain", "equivalent") or not (
        floor := broken_floor(evidence.measured[: decision.pairs], evidence.objective)
    ):
        return decision
    reason = f"The {floor.kind} of {floor.label} fell, and is under {words.percent(floor.least)}."
    cause = "no_gain" if decision.keep else "unclear"
    return decision.model_copy(update={"keep": False, "cause": cause, "reason": reason})


def _unless_padded(decision: Decision, evidence: Evidence) -> Decision:
    """A comparison's gain must be worth its length. A search's gate has charged for that."""
    objective, found = evidence.objective, decision.estimate
    if decision.cause != "gain" or decision.keep or not found or BREVITY not in objective.auxiliary:
        return decision
    moves = changes(evidence.pairs[: decision.pairs], objective.reader(BREVITY))
    price = Gate().loss_aversion * objective.exchange_rate(BREVITY)
    if found.gain + price * fmean([move for _, move in moves] or [0.0]) > 0:
        return decision
    reason = "B scores better than A, but by no more than its longer replies would explain."
    return decision.model_copy(update={"cause": "unclear", "reason": reason})


def _unless_blind(decision: Decision, evidence: Evidence) -> Decision:
    """Two sides are not alike for having both scored nothing, or both been cut off."""
    if decision.cause not in ("equivalent", "unclear"):
        return decision
    objective, pairs = evidence.objective, evidence.measured[: decision.pairs]
    values = [objective.value(rollout.scores) for pair in pairs for rollout in pair]
    cut = sum(rollout.flaw in UNHEARD for pair in pairs for rollout in pair)
    if 2 * cut >= len(values) > 0:
        reason = (
            f"{cut:,} of {len(values):,} replies were cut off, empty, or to too long a request."
        )
    elif set(values) - {None} == {objective.best - objective.span}:
        reason = "Neither side ever scored, so nothing could tell them apart."
    else:
        return decision
    return decision.model_copy(update={"keep": False, "cause": "blind", "reason": reason})


def final_finding(
    finding: Finding, plan: Plan, falls: Sequence[Fall], objective: Objective
) -> Finding:
    """A plan with a tolerance is a trim's, which has changed nothing yet and claims no gain."""
    is_trim = plan.tolerance is not None
    if falls and finding.verdict in ("confirmed", "unconfirmed"):
        verdict = "unchanged" if is_trim else "reverted"
        finding = finding.model_copy(update={"verdict": verdict, **_because(falls, objective)})

    def bounded(shift: Shift, name: str, is_goal: bool) -> Shift:
        span = objective.span if is_goal else objective.rubric[name].span
        estimate = _on_the_scale(shift.estimate, span) or shift.estimate
        if is_goal and not is_trim and finding.verdict in ("confirmed", "unconfirmed"):
            estimate = agreeing(estimate, shown=finding.verdict == "confirmed")
        return shift.model_copy(update={"estimate": estimate})

    # Under a metric the goal's own dimension is accuracy, of which the verdict says nothing.
    tested = None if objective.metric else objective.goal
    dimensions = {n: bounded(shift, n, n == tested) for n, shift in finding.dimensions.items()}
    goal = finding.goal and bounded(finding.goal, objective.goal, True)
    return finding.model_copy(update={"goal": goal, "dimensions": dimensions})


def agreeing(estimate: Estimate, *, shown: bool, margin: float = 0.0) -> Estimate:
    """With an interval that reaches below the margin exactly if no gain was `shown`.

    A verdict may rest on a stricter test than the interval does.
    """
    if estimate.low is None:
        return estimate
    return estimate.model_copy(update={"low": (max if shown else min)(estimate.low, margin)})


def _on_the_scale(estimate: Estimate | None, span: float) -> Estimate | None:
    if not estimate or estimate.low is None or estimate.high is None:
        return estimate
    return Estimate(gain=estimate.gain, low=max(estimate.low, -span), high=min(estimate.high, span))


def _because(falls: Sequence[Fall], objective: Objective) -> dict[str, object]:
    return {"reason": f"{words.sentence(falls_in_words(falls, objective))}.", "falls": list(falls)}
