"""A non-inferiority test for two judges on the same cases, where the cases come in clusters.

The interval is Tango's score interval for paired proportions, which stays wide when the judges
seldom disagree. Clustering widens it by the design effect, and Student's t on the number of
clusters stands in for the normal quantile.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field
from scipy.optimize import brentq
from scipy.special import stdtrit

from evolve.common.schema import Strict, invalid
from evolve.proof.fitness import Floats, standard_error
from evolve.proof.statistics import grouped

POWER = 0.8
# No sample size settles a difference equal to the margin, so planning assumes this distance.
NEAREST_TO_MARGIN = 0.01


def _a_loss(margin: float) -> float:
    if not -1 < margin < 0:
        remedy = "Write the loss that you accept as a negative fraction: -0.05 is 5 points."
        raise invalid(f"{margin:g} is not between -1 and 0", remedy)
    return margin


class Criterion(Strict):
    """`alpha` is the error rate in each tail, so 0.025 gives a 95% interval."""

    margin: Annotated[float, AfterValidator(_a_loss)] = -0.05
    alpha: float = Field(0.025, ge=1e-6, le=0.25)


@dataclass(frozen=True)
class _Rates:
    """The shares of cases that only the candidate, and only the baseline, got right."""

    won: float
    lost: float

    def variance_at(self, difference: float) -> float:
        """The variance of one case's difference, at the likeliest rates with this difference."""
        b = (2 - self.won + self.lost) * difference - self.won - self.lost
        c = self.lost * difference * (1 - difference)
        lost = (math.sqrt(max(0.0, b * b + 8 * c)) - b) / 4
        return max(0.0, 2 * lost + difference * (1 - difference))

    def bound(self, end: int, reach: float) -> float:
        """The furthest difference towards `end` that is within `reach` SDs of the observed one."""
        seen = self.won - self.lost
        if seen == end:
            return float(end)

        def excess(difference: float) -> float:
            return abs(difference - seen) - reach * math.sqrt(self.variance_at(difference))

        # With no disagreement the observed difference is itself a root.
        start = seen + end * 1e-12
        return float(brentq(excess, start, end)) if excess(start) < 0 else seen


def compare(pairs: Iterable[tuple[str, bool, bool]], criterion: Criterion) -> dict[str, Any] | None:
    """Candidate less baseline, from (cluster, baseline right, candidate right). None if empty."""
    clusters = list(grouped((source, new - old) for source, old, new in pairs).values())
    if not clusters:
        return None
    sizes = np.array([len(cluster) for cluster in clusters], dtype=float)
    sums = np.array([sum(cluster) for cluster in clusters], dtype=float)
    n, count = int(sizes.sum()), len(clusters)
    won, lost = (sum(cluster.count(sign) for cluster in clusters) for sign in (1, -1))
    rates, difference = _Rates(won / n, lost / n), (won - lost) / n
    effect = _design_effect(sums, sizes, (won + lost) / n - difference**2)
    low = high = None
    verdict = "inconclusive"
    if count > 1:
        reach = float(stdtrit(count - 1, 1 - criterion.alpha)) * math.sqrt(effect / n)
        low, high = rates.bound(-1, reach), rates.bound(1, reach)
        if low > criterion.margin:
            verdict = "non-inferior"
        elif high < criterion.margin:
            verdict = "inferior"
    needed = None
    if verdict == "inconclusive":
        needed = _sources_needed(rates, n / count / effect, count, criterion)
    return {
        "n": n,
        "sources": count,
        "candidate_only": won,
        "baseline_only": lost,
        "sources_that_differ": sum(any(cluster) for cluster in clusters),
        "difference": difference,
        "low": low,
        "high": high,
        "level": 1 - 2 * criterion.alpha,
        "design_effect": effect,
        "margin": criterion.margin,
        "verdict": verdict,
        "n_needed": needed and math.ceil(needed * n / count),
        "sources_needed": needed,
    }


def _design_effect(sums: Floats, sizes: Floats, variance: float) -> float:
    """The jackknife variance over clusters, against that of independent cases. Never under 1."""
    if len(sizes) < 2 or variance < 1e-12:
        return 1.0
    without_each = (sums.sum() - sums) / (sizes.sum() - sizes)
    error = (len(sizes) - 1) * standard_error(without_each)
    return max(1.0, error**2 * float(sizes.sum()) / variance)


def _sources_needed(rates: _Rates, worth: float, have: int, criterion: Criterion) -> int:
    """The clusters needed for a verdict with `POWER`. Each is `worth` so many independent cases."""
    seen = rates.won - rates.lost
    distance = max(abs(seen - criterion.margin), NEAREST_TO_MARGIN)
    at_margin, at_seen = (math.sqrt(rates.variance_at(each)) for each in (criterion.margin, seen))

    def enough(count: int) -> bool:
        sure, likely = stdtrit(count - 1, [1 - criterion.alpha, POWER])
        return bool(sure * at_margin + likely * at_seen <= distance * math.sqrt(count * worth))

    return bisect_left(range(10**9), True, lo=have + 1, key=enough)
