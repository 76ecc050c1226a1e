"""From the pooled screen's beliefs to the next mix, and to the set that is worth a test."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evolve.proof.fitness import Floats
from evolve.search.effects import expit
from evolve.search.tuning import TUNING

# Edits are set aside once the pool's load is this many times its capacity.
CROWDING = 1.2
# An edit with this probability of helping always stays in the pool.
LIKELY = 0.6
# Mixes shrink until this share of the seeds could still go either way.
SEEDS_IN_PLAY = 0.15
# They also shrink until a mix holds this many culprits on average, which tells culprits apart.
CULPRITS_IN_A_MIX = 0.6
# The places in a mix then go to the most promising edits, by this power of their expected gain.
FOCUS = 3
CLEARED = 0.015
# Seeds are drawn by this power of their variance. A share goes to all seeds alike.
VARIANCE_POWER = 1.5
SEEDS_EVENLY = 0.06
SMALL_SET = 2


class Beliefs(NamedTuple):
    """Posteriors by edit: its effect on the champion in log-odds, and its chances of helping or
    harming.
    """

    mean: Floats
    sd: Floats
    helps: Floats
    harms: Floats
    upside: Floats
    risk: Floats
    gap_risk: Floats
    rollouts: Floats


def leaning(beliefs: Beliefs) -> Floats:
    """The chance of helping, where doing nothing counts half."""
    return (1 + beliefs.helps - beliefs.harms) / 2


def doubt(beliefs: Beliefs) -> Floats:
    """Each edit's load on the pool: 1 while it is uncertain, and 0 once it is sure to help."""
    chance = leaning(beliefs)
    return np.where(chance > 0.5, 4 * chance * (1 - chance), 1.0)


def pool_capacity(new: Beliefs) -> float:
    """The pool's capacity in uncertain edits.

    It grows with the chance that a new proposal helps.
    """
    return TUNING.pool * float(2 * leaning(new)[0]) ** 2 + TUNING.smallest_pool


def pool_margin(beliefs: Beliefs, new: Beliefs, competition: float) -> Floats:
    """How far each edit is above the bar for staying in the pool, in its own posterior SDs."""
    bar = max(competition * TUNING.stay_bar, TUNING.lowest_bar) * float(new.upside[0])
    ranked = np.argsort(-beliefs.upside)
    crowded_out = ranked[np.cumsum(doubt(beliefs)[ranked]) > CROWDING * pool_capacity(new)]
    bar = max(bar, float(beliefs.upside[crowded_out[0]])) if len(crowded_out) else bar
    return np.maximum((beliefs.upside - bar) / beliefs.sd, 2 * (leaning(beliefs) - LIKELY))


def chances_on(beliefs: Beliefs, shares: Floats, seed_odds: Floats, clearing: bool) -> Floats:
    """Each edit's probability of being on. `shares` is its part of a section that has rivals.

    While `clearing`, mixes are small enough to tell which of the likely keeps are safe.
    """
    chances: Floats = leaning(beliefs).clip(TUNING.rarest_on, TUNING.commonest_on)
    present = np.minimum(chances, shares)
    lift = float(beliefs.mean @ present)
    hard, easy = np.quantile(seed_odds, [SEEDS_IN_PLAY, 1 - SEEDS_IN_PLAY])
    room = max(-hard, 1.0) if lift > 0 else max(easy, 0.5)
    # A small pool is never thinned below about 1.5 edits a mix, or its edits would go untried.
    least = min(1.0, 1.5 / max(float(present.sum()), 1e-9))
    chances *= max(room / max(abs(lift), room), least)
    # A gap teaches nothing about the goal, so those that may cause one are always held back.
    risk = beliefs.risk if clearing else beliefs.gap_risk
    if risk @ np.minimum(chances, shares) <= CULPRITS_IN_A_MIX:
        return chances
    worth = np.maximum(beliefs.mean, 0) * beliefs.helps * (1 - risk) * (risk > CLEARED)
    if clearing and worth.any():
        chances = np.where(risk > CLEARED, (worth / worth.max()) ** FOCUS, chances * beliefs.helps)
    expected = float(risk @ np.minimum(chances, shares))
    return np.minimum(chances * CULPRITS_IN_A_MIX / expected, TUNING.commonest_on).clip(
        max=np.where(risk > CLEARED, 1, chances)
    )


def seed_chances(odds: Floats) -> Floats:
    """Sampling weights for seeds, highest where a mix with these log-odds can go either way."""
    chance = expit(0.8 * odds)
    weights = (chance * (1 - chance) + 1e-3) ** VARIANCE_POWER
    return (1 - SEEDS_EVENLY) * weights / float(weights.sum()) + SEEDS_EVENLY / len(weights)


def within_risk(ranked: list[int], beliefs: Beliefs, most: float) -> list[int]:
    """Leaves out those that bring the most risk for their gain, until the rest are safe enough."""
    by_price = sorted(ranked, key=lambda at: beliefs.risk[at] / beliefs.mean[at])
    safe = np.array(by_price, dtype=int)[np.cumsum(beliefs.risk[by_price]) <= most]
    allowed = set(safe.tolist())
    return [at for at in ranked if at in allowed]


def smallest_set(
    ranked: list[int], beliefs: Beliefs, gains: Callable[[Floats], Floats], price: float
) -> list[int]:
    """The first of `ranked` that hold most of the gain, or fewer if they are much surer."""
    if not ranked:
        return []
    gained = gains(TUNING.adds_up * np.cumsum(beliefs.mean[ranked]))
    share = gained / max(float(gained[-1]), 1e-300)
    size = 1 + int(np.argmax(share >= TUNING.most_of_the_gain))
    sizes = np.arange(1, size + 1)
    useless = np.cumsum(1 - beliefs.helps[ranked[:size]])
    excess = np.maximum(useless - TUNING.few_useless * np.maximum(sizes - SMALL_SET, 0), 0) / sizes
    return ranked[: 1 + int(np.argmax(share[:size] - price * excess))]
