"""How often each critical dimension failed, before and after a change."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evolve.diagnosis.labels import moves_in
from evolve.proof.statistics import sign_flip_test
from evolve.store.arm import Pair
from evolve.workspace.rubric import Dimension, Objective

# A rise in failures is worth an alarm at this p-value, long before it is proof.
ALARM = 0.25


class SafetyResult(NamedTuple):
    """`before` and `after` count failures in so many `pairs`. On a scale, `means` has both sides'.

    It is `tolerated` if any rise is within the dimension's tolerance, and `faint` if a rise that
    raised the alarm could well be luck.
    """

    name: str
    pairs: int
    cases: int
    before: int
    after: int
    means: tuple[float, float] | None
    alarm: bool
    tolerated: bool
    faint: bool


def safety_result(
    name: str, pairs: Sequence[Pair], objective: Objective, alpha: float
) -> SafetyResult | None:
    """None if no pair has both scores."""
    if not (moves := moves_in(pairs, objective.reader(name))):
        return None
    dimension = objective.rubric[name]
    old = [dimension.sign * move.before for move in moves]
    new = [dimension.sign * move.after for move in moves]
    was, now = failures(old, dimension), failures(new, dimension)
    harms = np.array([move.before - move.after for move in moves])
    chance = sign_flip_test(harms - dimension.tolerance)
    rose = now > was and harms.mean() > dimension.tolerance
    return SafetyResult(
        name,
        len(moves),
        len({move.case for move in moves}),
        was,
        now,
        None if {*old, *new} <= set(dimension.range) else (fmean(old), fmean(new)),
        alarm=bool(chance <= alpha or (rose and (not was or chance <= ALARM))),
        tolerated=bool(0 < harms.mean() <= dimension.tolerance),
        faint=chance >= ALARM,
    )


def failures(scores: Iterable[float], dimension: Dimension) -> int:
    """On a graded scale, a failure is a score in the worse half."""
    return sum(abs(score - dimension.best) >= dimension.span / 2 for score in scores)
