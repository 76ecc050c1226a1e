"""The goal under each champion of an arm, from the baseline and the tests that it was in.

Adding up the gains of the KEEPs would add up their biases too, and can leave the goal's range.
"""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from evolve.events.records import Estimate
from evolve.proof.boundary import NORMAL
from evolve.report.arms import ArmStory
from evolve.report.tally import Tally


class Level(NamedTuple):
    """The goal in its own units, with half of its interval's width. `size` is its KEEP's."""

    rollouts: int
    mean: float
    half: float
    size: int = 0


@dataclass
class _Reign:
    """`values` are (weight, value). The weights undo each seed's chance of being drawn."""

    since: int
    values: list[tuple[float, float]] = field(default_factory=list)
    rivals: list[tuple[int, Estimate]] = field(default_factory=list)
    noisy: bool = False
    size: int = 0


def levels(arm: ArmStory, tally: Tally) -> tuple[list[Level], list[Level]]:
    """Each champion from the time of its KEEP, and each rejected candidate at its verdict."""
    sign, z = arm.run.objective.sign, NORMAL.inv_cdf(1 - arm.run.alpha)
    champions, rivals = [], []
    for reign in (reign for reign in _reigns(arm, tally) if reign.values):
        weights, values = zip(*reign.values, strict=True)
        mean = fmean(values, weights)
        error = math.hypot(*(w * (value - mean) for w, value in reign.values)) / sum(weights)
        # Results that were all alike still leave room for the next to differ.
        error = error if len(set(values)) > 1 else arm.run.objective.span / len(values)
        champions.append(Level(reign.since, sign * mean, z * error * reign.noisy, reign.size))
        rivals += [
            Level(
                at, sign * (mean + found.gain), 0 if found.low is None else found.gain - found.low
            )
            for at, found in reign.rivals
        ]
    return champions, rivals


def _reigns(arm: ArmStory, tally: Tally) -> list[_Reign]:
    """In `never` each test counts as a reign of its own, so that the path shows drift."""
    reigns = [_Reign(0, [(1.0, value) for value in tally.baseline if arm.verdicts])]
    for trial, decision in arm.verdicts:
        weights, slots = trial.plan.weights[: decision.pairs], tally.trials.get(trial.number, {})
        before, after = (
            [
                (w, slots[at][1])
                for pair, w in enumerate(weights)
                if (at := 2 * pair + side) in slots
            ]
            for side in (0, 1)
        )
        reign, noisy = reigns[-1], trial.plan.rule != "exact"
        reign.values += before
        reign.noisy |= noisy
        if arm.name == "never":
            reign.values += after
            reigns.append(_Reign(trial.rollouts))
        elif decision.keep:
            # A test on the holdout gives the step, and the search seeds the level.
            if trial.plan.holdout_pairs and decision.estimate:
                after = [(weight, value + decision.estimate.gain) for weight, value in reign.values]
            reigns.append(_Reign(trial.rollouts, after, noisy=noisy, size=len(trial.members)))
        elif decision.estimate:
            reign.rivals.append((trial.rollouts, decision.estimate))
    return reigns
