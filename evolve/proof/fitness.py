"""What a change gains on the goal, and what it costs on the other dimensions. No I/O."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evolve.workspace.rubric import Objective, Reader, Scores

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]


class Pair(NamedTuple):
    """Champion and candidate on one seed. `weight` undoes the seed's chance of being drawn.

    Seeds of one group are not independent, so `seed` is then the group's name.
    """

    seed: str
    weight: float
    before: Scores | None
    after: Scores | None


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
    """The self-normalised sum: the sum over the root of the sum of squares.

    No outlier adds over 1.
    """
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
    pairs: Sequence[Pair], objective: Objective, allowance: float
) -> dict[str, float]:
    """The auxiliary regressions that neither noise nor the tolerance explains."""
    losses = {}
    for name in objective.auxiliary:
        terms = weighted(charged_changes(pairs, objective.reader(name)))
        if len(terms):
            slack = allowance * standard_error(terms) + objective.rubric[name].tolerance
            losses[name] = -float(terms.mean()) - slack
    return {name: loss for name, loss in losses.items() if loss > 0}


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
