"""What a budget can show, before it is spent. No I/O."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

from evolve.proof.boundary import NORMAL
from evolve.proof.plans import Sizes

POWER = 0.8
# The share of the search that the test of one good change can count on. Screening takes the rest.
TEST_SHARE = {"single": 0.3, "sets": 0.24}
# Looking early and giving up early raise the z that a test needs by about this much.
SEQUENTIAL_TOLL = 0.4
LARGEST_BUDGET = 10**8


@dataclass(frozen=True)
class Reach:
    """Gains, in units of the goal, that are met with a chance of POWER."""

    keep: float
    confirm: float


def reach(sizes: Sizes, sd: float, margin: float) -> Reach:
    """For one change that helps every seed alike, among others that do nothing.

    `sd` is between repeats of one seed. `keep` passes the gate; `confirm` the holdout too.
    """
    held = sizes.holdout_pairs(sizes.rollouts)
    searched = sizes.rollouts - sizes.baseline - 2 * held
    tested = max(
        sizes.least_pairs, int(searched * TEST_SHARE["sets" if sizes.sets else "single"] / 2)
    )
    pair_sd, level = sd * math.sqrt(2), NORMAL.inv_cdf(1 - sizes.alpha)
    freedom = max(min(sizes.holdout_seeds, held) - 1, 1)
    # Student's quantile and the noncentral t, each by its first correction to the normal.
    t_level = level + (level**3 + level) / (4 * freedom)
    widening = math.sqrt(1 + t_level**2 / (2 * freedom))

    def kept(gain: float) -> float:
        return NORMAL.cdf((gain - margin) / pair_sd * math.sqrt(tested) - level - SEQUENTIAL_TOLL)

    def confirmed(gain: float) -> float:
        return kept(gain) * NORMAL.cdf((gain / pair_sd * math.sqrt(held) - t_level) / widening)

    if not sd:
        return Reach(margin, margin)
    return Reach(*(_smallest(chance, margin + 100 * sd) for chance in (kept, confirmed)))


def rollouts_for(gain: float, sizes: Sizes, sd: float, margin: float) -> int | None:
    """The smallest budget that confirms this gain, or None if no budget would."""

    def enough(rollouts: int) -> bool:
        return reach(replace(sizes, rollouts=rollouts), sd, margin).confirm <= gain

    fewest = sizes.fewest_rollouts(noiseless=not sd)
    found = bisect_left(range(LARGEST_BUDGET), True, lo=fewest, key=enough)
    return found if found < LARGEST_BUDGET else None


def _smallest(chance: Callable[[float], float], high: float) -> float:
    from scipy.optimize import brentq

    return (
        float(brentq(lambda gain: chance(gain) - POWER, 0, high)) if chance(high) > POWER else high
    )
