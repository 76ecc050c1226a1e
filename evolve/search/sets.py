"""From the screen's beliefs to the next mix, and to the set that is worth a test. No I/O."""

from collections.abc import Callable

import numpy as np

from evolve.proof.fitness import Floats
from evolve.search.effects import expit
from evolve.search.set_screen import Beliefs

# The pool holds this much doubt when proposals are as likely to help as to harm. It holds less if
# they tend to harm, since mixes of many would then fail on every seed.
POOL, SMALLEST_POOL = 28, 7
CROWDING = 1.2
# A mutation stays while its upside is this share of a new proposal's, or less if none will come.
STAY_BAR, LOWEST_BAR = 0.8, 0.45
# A mutation is on as often as it seems to help, within these bounds, so that both sides are seen.
RAREST_ON, COMMONEST_ON = 0.33, 0.8
# One that leans this far toward helping always has a place in the pool.
LIKELY = 0.6
# Mixes shrink until this share of the seeds could still go either way.
SEEDS_IN_PLAY = 0.15
# They also shrink until a mix holds this many culprits on average, which tells culprits apart.
CULPRITS_IN_A_MIX = 0.6
# The places then go to the likeliest keeps, by this power of their promise.
FOCUS = 3
CLEARED = 0.015
# Seeds are drawn by this power of their variance. A share goes to all seeds alike.
VARIANCE_POWER = 1.5
SEEDS_EVENLY = 0.06
# A set holds this share of the gain that is predicted for all that seems to help.
MOST_OF_THE_GAIN = 0.97
# Real effects overlap, so a set reaches the best score later than their sum says.
ADDS_UP = 0.55
# It gives up some of that for fewer useless members: this much gain for each share beyond a few.
PRICE_OF_USELESS = 2.0
FEW_USELESS, SMALL_SET = 0.13, 2
# The z that a set's test is planned for.
TEST_Z = 2.7
# Below this one, a set is worth enlarging with members that are less sure.
WEAK_Z = 2.1
# The expected number of culprits that a set may hold, and that a weak one may. The gate looks too.
MOST_RISK, MOST_RISK_IF_WEAK = 0.12, 0.6


def leaning(beliefs: Beliefs) -> Floats:
    """The chance of helping, where doing nothing counts half."""
    return (1 + beliefs.helps - beliefs.harms) / 2


def doubt(beliefs: Beliefs) -> Floats:
    """How much of the screen's attention a mutation takes: none once it is sure to help."""
    chance = leaning(beliefs)
    return np.where(chance > 0.5, 4 * chance * (1 - chance), 1.0)


def pool_room(new: Beliefs) -> float:
    """The doubt that the pool can hold, given what is believed of a new proposal."""
    return POOL * float(2 * leaning(new)[0]) ** 2 + SMALLEST_POOL


def standing_in_pool(beliefs: Beliefs, new: Beliefs, competition: float) -> Floats:
    """By how many of its SDs each mutation beats a new proposal, and those that the pool omits."""
    bar = max(competition * STAY_BAR, LOWEST_BAR) * float(new.upside[0])
    ranked = np.argsort(-beliefs.upside)
    crowded_out = ranked[np.cumsum(doubt(beliefs)[ranked]) > CROWDING * pool_room(new)]
    bar = max(bar, float(beliefs.upside[crowded_out[0]])) if len(crowded_out) else bar
    return np.maximum((beliefs.upside - bar) / beliefs.sd, 2 * (leaning(beliefs) - LIKELY))


def chances_on(beliefs: Beliefs, shares: Floats, seed_odds: Floats, clearing: bool) -> Floats:
    """`shares` is each mutation's part of a section that its rivals want too.

    While `clearing`, mixes are small enough to tell which of the likely keeps are safe.
    """
    chances: Floats = leaning(beliefs).clip(RAREST_ON, COMMONEST_ON)
    present = np.minimum(chances, shares)
    lift = float(beliefs.mean @ present)
    hard, easy = np.quantile(seed_odds, [SEEDS_IN_PLAY, 1 - SEEDS_IN_PLAY])
    room = max(-hard, 1.0) if lift > 0 else max(easy, 0.5)
    # A small pool cannot spoil the scores for long, and needs its members seen.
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
    return np.minimum(chances * CULPRITS_IN_A_MIX / expected, COMMONEST_ON).clip(
        max=np.where(risk > CLEARED, 1, chances)
    )


def seed_chances(odds: Floats, evenly: float = SEEDS_EVENLY) -> Floats:
    """Mostly the seeds on which a mix with these log-odds can go either way."""
    chance = expit(0.8 * odds)
    weights = (chance * (1 - chance) + 1e-3) ** VARIANCE_POWER
    return (1 - evenly) * weights / float(weights.sum()) + evenly / len(weights)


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
    gained = gains(ADDS_UP * np.cumsum(beliefs.mean[ranked]))
    share = gained / max(float(gained[-1]), 1e-300)
    size = 1 + int(np.argmax(share >= MOST_OF_THE_GAIN))
    sizes = np.arange(1, size + 1)
    useless = np.cumsum(1 - beliefs.helps[ranked[:size]])
    excess = np.maximum(useless - FEW_USELESS * np.maximum(sizes - SMALL_SET, 0), 0) / sizes
    return ranked[: 1 + int(np.argmax(share[:size] - price * excess))]
