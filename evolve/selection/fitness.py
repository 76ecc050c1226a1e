"""Scores as one number to raise, and what a change costs on the other dimensions. No I/O."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evolve.workspace.rubric import FITNESS, Rubric

Scores = Mapping[str, float]
Floats = NDArray[np.float64]
Reader = Callable[[Scores | None], float | None]

# An auxiliary loss counts double, once it stands this many standard errors clear of noise.
LOSS_AVERSION = 2.0
NOISE_ALLOWANCE = 2.0


class Pair(NamedTuple):
    """Champion and candidate on one seed. `weight` undoes the seed's chance of being drawn."""

    seed: str
    weight: float
    before: Scores | None
    after: Scores | None


@dataclass(frozen=True)
class Objective:
    """Values are in the goal's own units, signed so that higher is better."""

    goal: str
    rubric: Rubric

    @cached_property
    def sign(self) -> int:
        return 1 if self.goal == FITNESS else self.rubric[self.goal].sign

    @cached_property
    def critical(self) -> list[str]:
        return [name for name, dimension in self.rubric.items() if dimension.tier == "critical"]

    @cached_property
    def auxiliary(self) -> list[str]:
        """Those that can cost something. Under `fitness` they are part of the goal already."""
        weighed = [n for n, d in self.rubric.items() if d.tier == "auxiliary" and d.weight]
        return [name for name in weighed if name != self.goal]

    @cached_property
    def best(self) -> float:
        return 1.0 if self.goal == FITNESS else self.sign * self.rubric[self.goal].best

    def value(self, scores: Scores | None) -> float | None:
        if scores is None:
            return None
        if self.goal != FITNESS:
            return self.sign * scores[self.goal] if self.goal in scores else None
        weighed = {n: d for n, d in self.rubric.items() if d.tier != "info" and d.weight}
        if not weighed.keys() <= scores.keys():
            return None
        total = sum(d.weight * abs(scores[n] - d.worst) / d.span for n, d in weighed.items())
        return total / sum(d.weight for d in weighed.values())

    def reader(self, name: str) -> Reader:
        sign = self.rubric[name].sign
        return lambda scores: sign * scores[name] if scores and name in scores else None

    def complete(self, scores: Scores | None) -> bool:
        """Whether the goal and every critical dimension were measured."""
        return self.value(scores) is not None and all(n in (scores or ()) for n in self.critical)

    def exchange_rate(self, name: str) -> float:
        """Units of the goal that a unit of this dimension is worth."""
        if self.goal == FITNESS:
            return 0.0
        goal, other = self.rubric[self.goal], self.rubric[name]
        return (other.weight / other.span) / ((goal.weight or 1.0) / goal.span)


def changes(pairs: Sequence[Pair], read: Reader) -> list[tuple[Pair, float]]:
    """After minus before, for the pairs in which both were measured."""
    values = ((pair, read(pair.before), read(pair.after)) for pair in pairs)
    return [(p, new - old) for p, old, new in values if old is not None and new is not None]


def charged_changes(pairs: Sequence[Pair], read: Reader) -> list[tuple[Pair, float]]:
    """`changes`, and a loss for each gap that the candidate has beyond the champion's number.

    The loss is the fall to the worst value seen, so that hiding a failure cannot pay.
    """
    values = [(pair, read(pair.before), read(pair.after)) for pair in pairs]
    seen = [value for _, *both in values for value in both if value is not None]
    worst = min(seen, default=0.0)
    own = [(pair, worst - old) for pair, old, new in values if new is None and old is not None]
    excess = len(own) - sum(old is None and new is not None for _, old, new in values)
    heaviest = sorted(own, key=lambda item: item[0].weight * item[1])[: max(excess, 0)]
    return changes(pairs, read) + heaviest


def weighted(found: Sequence[tuple[Pair, float]]) -> Floats:
    """Terms whose mean estimates the change over all seeds alike."""
    return np.array([pair.weight * change for pair, change in found], dtype=float)


def standard_error(terms: Floats) -> float:
    return float(terms.std(ddof=1)) / math.sqrt(len(terms)) if len(terms) > 1 else 0.0


def z_score(terms: Floats) -> float:
    """The sum over the root of the sum of squares. No outlier adds more than 1 to it."""
    norm = float(np.linalg.norm(terms))
    return float(terms.sum()) / norm if norm else 0.0


def critical_regressions(pairs: Sequence[Pair], objective: Objective) -> dict[str, Floats]:
    """For each critical dimension, how far each pair got worse, less the tolerance."""
    return {
        name: np.array([-change for _, change in changes(pairs, objective.reader(name))])
        - objective.rubric[name].tolerance
        for name in objective.critical
    }


def auxiliary_losses(
    pairs: Sequence[Pair], objective: Objective, allowance: float = NOISE_ALLOWANCE
) -> dict[str, float]:
    """The auxiliary regressions that neither noise nor the tolerance explains."""
    losses = {}
    for name in objective.auxiliary:
        terms = weighted(charged_changes(pairs, objective.reader(name)))
        if len(terms):
            slack = allowance * standard_error(terms) + objective.rubric[name].tolerance
            losses[name] = -float(terms.mean()) - slack
    return {name: loss for name, loss in losses.items() if loss > 0}


def penalty(losses: Mapping[str, float], objective: Objective) -> float:
    """What auxiliary losses cost, in units of the goal."""
    return LOSS_AVERSION * sum(objective.exchange_rate(n) * loss for n, loss in losses.items())


def collapsed(
    pairs: Sequence[Pair], losses: Mapping[str, float], objective: Objective
) -> list[str]:
    """Dimensions that lost over half of what they had to lose. No gain pays for that."""
    found = []
    for name, loss in losses.items():
        before = [(p.weight, p.before[name]) for p in pairs if p.before and name in p.before]
        mean = sum(weight * score for weight, score in before) / sum(w for w, _ in before)
        if loss > abs(mean - objective.rubric[name].worst) / 2:
            found.append(name)
    return found
