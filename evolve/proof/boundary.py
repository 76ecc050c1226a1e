"""Stopping boundaries of the sequential test, computed for its looks and its alpha."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from evolve.events.records import Look

NORMAL = NormalDist()
MOST_LOOKS = 24
FEWEST_PAIRS_BETWEEN_LOOKS = 6
# The boundary is exact for normal scores. The rest of alpha is left for scores that are not.
SHARE_OF_ALPHA = 0.97
# Its height is rounded up to this grid, so that every computer stores the same plan.
GRID = 2.5 / 512
# An early look needs this much more z than a single look would (Haybittle and Peto's boundary).
# A clear gain still ends the test, and nearly all of alpha is left for a small one at the end.
EARLY_SURCHARGE = 1.4


class Prior(NamedTuple):
    """The gain that is expected and its SD, both in SDs of one pair.

    A test gives up when they and its pairs put the chance of passing below `futility`. All three
    affect power and cost, but never the error rate.
    """

    gain: float = 0.2
    sd: float = 0.1
    futility: float = 0.01


def plan_looks(least: int, horizon: int, alpha: float, prior: Prior) -> list[Look]:
    """Looks from which a no-better candidate passes at most `alpha` of the time."""
    from scipy.optimize import brentq

    step = max(FEWEST_PAIRS_BETWEEN_LOOKS, math.ceil(horizon / MOST_LOOKS))
    early = range(least - step, step, -step)
    counts = sorted({*early, *range(least, horizon - step // 2, step), least, horizon})
    level = NORMAL.inv_cdf(1 - alpha)
    quits = [_quit_line(n, horizon, level, prior) for n in counts]
    before_the_end = [level + EARLY_SURCHARGE if n >= least else math.inf for n in counts[:-1]]

    def excess(last: float) -> float:
        return crossing_chance(counts, [*before_the_end, last], quits) - alpha * SHARE_OF_ALPHA

    low, high = level - 0.5, level + 2.0
    root = (
        low
        if excess(low) <= 0
        else high
        if excess(high) > 0
        else brentq(excess, low, high, xtol=1e-6)
    )
    keeps = [*before_the_end, max(low + GRID * math.ceil((root - low) / GRID), level)]
    return [
        Look(pairs=n, keep=round(keep, 3) if n >= least else None, quit=round(quit, 3))
        for n, keep, quit in zip(counts, keeps, quits, strict=True)
    ]


def crossing_chance(
    counts: Sequence[int], keeps: Sequence[float], quits: Sequence[float], effect: float = 0.0
) -> float:
    """The chance that a normal random walk reaches a `keep` line before a `quit` line.

    Its density is carried from look to look on a grid (Armitage's recursion). `effect` is the
    mean of a step, whose SD is 1.
    """
    from scipy.special import ndtr

    points, mass, done, crossed = np.zeros(1), np.ones(1), 0, 0.0
    for count, keep, quit in zip(counts, keeps, quits, strict=True):
        spread, root = math.sqrt(count - done), math.sqrt(count)
        centres = points + effect * (count - done)
        crossed += float(mass @ ndtr((centres - keep * root) / spread))
        top = min(keep * root, max(effect, 0) * count + 5 * root)
        bottom = max(quit, -5) * root
        if top <= bottom:
            break
        edges = np.linspace(bottom, top, 41)
        mass = np.diff(ndtr((edges[:, None] - centres) / spread) @ mass)
        points, done = (edges[1:] + edges[:-1]) / 2, count
    return crossed


def _quit_line(count: int, horizon: int, goal: float, prior: Prior) -> float:
    """The z below which reaching `goal` at the horizon has become futile."""
    left, precision = horizon - count, prior.sd**-2 + count
    spread = math.sqrt(left + left**2 / precision)
    needed = goal * math.sqrt(horizon) + NORMAL.inv_cdf(prior.futility) * spread
    total = (needed - left * prior.gain / prior.sd**2 / precision) / (1 + left / precision)
    return min(total / math.sqrt(count), goal - 0.6)
