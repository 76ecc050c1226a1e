"""The significance test on the holdout, with the seed as the unit.

Only this claims a gain. No I/O.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from evolve.events.records import Finding, RunVerdict, Shift
from evolve.proof import fitness, statistics
from evolve.proof.contributions import Measured, pairs_of
from evolve.proof.fitness import Pair
from evolve.proof.gate import Evidence, Gate
from evolve.proof.rules import Question, Rule
from evolve.workspace.rubric import Objective, Reader

Changes = Sequence[tuple[Pair, float]]


class Holdout(Rule[Finding]):
    """A fixed-sample test of whatever pairs the budget allowed."""

    def decide(self, evidence: Evidence) -> Finding:
        return examine(evidence.measured, evidence.objective, evidence.plan.alpha, self.gate)

    def _design(self, question: Question, rng: random.Random) -> dict[str, Any]:
        return super()._design(question, rng) | {"weights": []}


class OpenHoldout(Holdout):
    """The same verdict, with intervals that keep some width when all seeds moved alike."""

    def decide(self, evidence: Evidence) -> Finding:
        found, objective = super().decide(evidence), evidence.objective
        pairs = pairs_of(evidence.measured, objective, by_unit=True)

        def opened(shift: Shift, moves: Changes, span: float) -> Shift:
            units = statistics.by_seed(moves)
            step = float(np.abs(units).max()) or span
            estimate = statistics.open_interval(units, evidence.plan.alpha, step)
            return shift.model_copy(update={"estimate": estimate})

        gains = fitness.charged_changes(pairs, objective.value)
        dimensions = {
            name: opened(
                shift, fitness.changes(pairs, objective.reader(name)), objective.rubric[name].span
            )
            for name, shift in found.dimensions.items()
        }
        goal = found.goal and opened(found.goal, gains, objective.span)
        return found.model_copy(update={"goal": goal, "dimensions": dimensions})


HOLDOUT = OpenHoldout("holdout-2", "one test over the holdout's seeds")


def examine(
    measured: Sequence[Measured], objective: Objective, alpha: float, gate: Gate = HOLDOUT.gate
) -> Finding:
    pairs = pairs_of(measured, objective, by_unit=True)
    gains = fitness.charged_changes(pairs, objective.value)
    goal = _shift(pairs, objective.value, objective.sign, alpha)
    if goal:
        goal = goal.model_copy(
            update={"estimate": statistics.interval(statistics.by_seed(gains), alpha)}
        )
    shifts = {
        name: _shift(pairs, objective.reader(name), dimension.sign, alpha)
        for name, dimension in objective.rubric.items()
    }
    p = _p_value(gains) if goal else None
    verdict, reason = _verdict(pairs, objective, alpha, p, gate)
    return Finding(
        verdict=verdict,
        reason=reason,
        seeds=len({pair.seed for pair, _ in gains}),
        pairs=len(pairs),
        goal=goal,
        p=p,
        dimensions={name: shift for name, shift in shifts.items() if shift},
    )


def _verdict(
    pairs: Sequence[Pair], objective: Objective, alpha: float, p: float | None, gate: Gate
) -> tuple[RunVerdict, str]:
    for name in objective.critical:
        tolerance = objective.rubric[name].tolerance
        found = fitness.changes(pairs, objective.reader(name))
        harms = np.array([-change - tolerance for _, change in found])
        if statistics.sign_flip_test(harms) <= alpha / len(objective.critical):
            return "reverted", f"On unseen cases the safety check {name} got worse."
    losses = [(pair, -change) for pair, change in fitness.changes(pairs, objective.value)]
    if _p_value(losses) <= alpha:
        return "reverted", "On unseen cases the score got worse."
    complete = gate.complete(pairs, objective)
    if p is None or complete < len(pairs) * (1 - gate.most_incomplete):
        return (
            "unconfirmed",
            f"Only {complete} of {len(pairs)} tries on unseen cases were fully scored.",
        )
    if p <= alpha:
        return "confirmed", "On unseen cases the score improved, by more than luck explains."
    return "unconfirmed", "These cases cannot show that the gain carries over to others."


def _p_value(found: Changes) -> float:
    """The p-value over seeds: the larger of a t test's and an exact sign-flip test's."""
    means = statistics.by_seed(found)
    if len(set(means)) == 1:
        return statistics.sign_flip_test(means)
    repeats = statistics.grouped((pair.seed, change) for pair, change in found)
    terms = np.array([change / len(group) for group in repeats.values() for change in group])
    return max(statistics.t_test(means), statistics.sign_flip_test(terms))


def _shift(pairs: Sequence[Pair], read: Reader, sign: int, alpha: float) -> Shift | None:
    if not (found := fitness.changes(pairs, read)):
        return None
    before = float(
        statistics.by_seed([(pair, read(pair.before) or 0.0) for pair, _ in found]).mean()
    )
    estimate = statistics.interval(statistics.by_seed(found), alpha)
    return Shift(before=sign * before, after=sign * (before + estimate.gain), estimate=estimate)
