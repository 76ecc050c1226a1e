"""Power analysis: the smallest gain that a budget can confirm. No I/O."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

from evolve.proof.boundary import NORMAL
from evolve.proof.fitness import Floats
from evolve.proof.plans import TEST_SHARE, Sizes

POWER = 0.8
LARGEST_BUDGET = 10**8


@dataclass(frozen=True)
class Reach:
    """Gains, in units of the goal, that are met with a chance of POWER."""

    keep: float
    confirm: float


def reach(sizes: Sizes, sd: float, margin: float, step: float = 0.0) -> Reach:
    """The minimum detectable gain, for one change that helps every seed alike.

    `sd` is between repeats of one seed. `keep` passes the test, and `confirm` does so seed by seed.
    Where a repeat scores the same, `sd` is between policies, and a seed moves by `step` or not.
    """
    longest = sizes.most_pairs(sizes.holdout_seeds, one_pass=bool(step))
    held = min(max(sizes.least_pairs, int(sizes.rollouts * TEST_SHARE / 2)), longest)
    pair_sd, level = sd * math.sqrt(2), NORMAL.inv_cdf(1 - sizes.alpha)
    freedom = max(min(sizes.holdout_seeds, held) - 1, 1)
    # Student's quantile and the noncentral t, each by its first correction to the normal.
    t_level = level + (level**3 + level) / (4 * freedom)
    widening = math.sqrt(1 + t_level**2 / (2 * freedom))

    def kept(gain: float) -> float:
        return NORMAL.cdf((gain - margin) / pair_sd * math.sqrt(held) - level)

    def confirmed(gain: float) -> float:
        by_seed = NORMAL.cdf((gain / pair_sd * math.sqrt(held) - t_level) / widening)
        return min(kept(gain), by_seed)

    least = margin + (step * _share_that_must_move(held, sizes.alpha) if step else 0.0)
    if not sd:
        return Reach(least, least)
    keep, confirm = (_smallest(chance, margin + 100 * sd) for chance in (kept, confirmed))
    return Reach(max(keep, least), max(confirm, least))


def _share_that_must_move(seeds: int, alpha: float) -> float:
    """Even if none gets worse, a sign test needs so many seeds to get better."""
    from scipy.special import betaincinv

    fewest = math.ceil(-math.log2(alpha))
    return float(betaincinv(fewest, seeds - fewest + 1, POWER)) if seeds >= fewest else 1.0


def rollouts_for(gain: float, sizes: Sizes, sd: float, margin: float, step: float) -> int | None:
    """The smallest budget that confirms this gain, or None if no budget would."""

    def enough(rollouts: int) -> bool:
        return reach(replace(sizes, rollouts=rollouts), sd, margin, step).confirm <= gain

    fewest = sizes.fewest_rollouts(noiseless=bool(step))
    found = bisect_left(range(LARGEST_BUDGET), True, lo=fewest, key=enough)
    return found if found < LARGEST_BUDGET else None


def pairs_to_settle(gains: Floats, alpha: float) -> int | None:
    """The pairs in which a gain like that of these is kept with a chance of POWER."""
    if not len(gains) or gains.mean() <= 0:
        return None
    z = NORMAL.inv_cdf(1 - alpha) + NORMAL.inv_cdf(POWER)
    return math.ceil(z**2 * float((gains**2).mean() / gains.mean() ** 2))


def _smallest(chance: Callable[[float], float], high: float) -> float:
    from scipy.optimize import brentq

    return (
        float(brentq(lambda gain: chance(gain) - POWER, 0, high)) if chance(high) > POWER else high
    )
