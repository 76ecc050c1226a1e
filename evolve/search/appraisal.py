"""From the flips of a round: which edits to take, and which rollout would tell most.

Gains are shares of all seeds that go from failing to passing.
"""

import numpy as np

from evolve.proof.fitness import Flags, Floats
from evolve.search.flips import FAILS, FLIP, PASSES, Flips
from evolve.search.tuning import TUNING

# A seed that a taken edit mends is thought to be of the middle kind.
_USUAL = np.array([0, 1, 0])


class Appraisal:
    """The expected gain and value of information of each edit in a round.

    `taken` are the edits to add to the parent, found greedily. `rivals` is edit by edit. `gains` is
    what each edit adds to the other taken ones, so two that mend the same seeds are not both paid
    for it. `doubt` is what knowing an edit's rates exactly would be worth: the expected value of
    perfect information. `new_gain` and `new_doubt` are those of one more proposal. Each edit must
    pay the price of its length, which is below 0 for one that shortens the policy.
    """

    def __init__(self, flips: Flips, rivals: Flags, barred: Flags, prices: Floats) -> None:
        self._flips, self._rivals, self.chances = flips, rivals, flips.flip_chances()
        self._prices = prices
        self._sides = flips.steady.sum(1) + 1e-12
        self.taken: list[int] = []
        self._weigh()
        while more := self._worth_taking(barred):
            self.taken += more
            self._weigh()
        while self.taken and self._surplus[self.taken].min() < 0:
            del self.taken[int(self._surplus[self.taken].argmin())]
            self._weigh()
        self._weigh_the_doubt(barred)

    @property
    def mendable(self) -> Floats:
        """By seed, the chance that it fails with the taken edits on, and is not hopeless."""
        return np.asarray(self._still_failing[1:].sum(0))

    def worth_of_rollouts(self, mixes: Floats, rewrites: Flags) -> Floats:
        """The expected information gain of a rollout, by mix and seed, weighted by its value.

        A bit is worth more if it could change whether an edit is taken. Counting bits, and not the
        variance that one rollout removes, makes it pay to try many edits at once and halve on a
        flip.
        """
        flips, sides = self._flips, self._sides[..., None]
        chances, noise = self.chances.clip(1e-9, 1 - 1e-6), flips.noise
        flipping = 1 - noise - (1 - 2 * noise) * np.exp(np.log1p(-chances) @ mixes.T)
        usual, price = self._price_of_a_bit(rewrites)
        odds = chances / (1 - chances)
        mean_price = (odds * price) @ mixes.T / (odds @ mixes.T + 1e-12)
        unsure = _entropy(flipping)
        of_edits = (sides * (unsure - _entropy(np.array(noise))) * mean_price).sum(0)
        erratic = flips.erratic[:, None]
        passing = sides[FAILS] * flipping[FAILS] + sides[PASSES] * (1 - flipping[PASSES])
        of_the_seed = (
            _entropy(passing + erratic / 2) - (sides * unsure).sum(0) - erratic * np.log(2)
        )
        credit_at_stake = (price * np.maximum(chances - usual, 0) * sides).sum((0, 2))
        a_failure = np.quantile(price[FAILS].max(1, initial=0), 0.8)
        seed_price = TUNING.erratic_seeds * credit_at_stake + (
            TUNING.new_failures * a_failure * np.minimum(2 * self._sides[FAILS], 1)
        )
        # A rollout says little of the edits until it is known what the parent does there.
        return np.asarray((of_edits * (1 - sides.min(0)) + of_the_seed * seed_price[:, None]).T)

    def _worth_taking(self, barred: Flags) -> list[int]:
        """The best that is left, or a few of them where many are being taken."""
        free = ~barred & ~self._rivals[self.taken].any(0) & (self._surplus > 0)
        free[self.taken] = False
        more: list[int] = []
        for at in np.argsort(self._prices - self.gains).tolist():
            if free[at] and len(more) <= len(self.taken) // 3:
                more.append(at)
                free &= ~self._rivals[at]
        return more

    def _weigh(self) -> None:
        """Each edit's rates, from the seeds that the other taken edits do not mend already."""
        flips, count = self._flips, len(self._rivals)
        beside = (~self._rivals & ~np.eye(count, dtype=bool))[self.taken]
        self._left = np.exp(np.log1p(-self.chances[FAILS][:, self.taken]) @ beside)
        mends = np.einsum("ser,se->er", flips.log_factors[FAILS], self._left)
        logs = np.array([mends, flips.log_factors[PASSES].sum(0)])
        beliefs = np.exp(logs - logs.max(2, keepdims=True, initial=-np.inf)) * flips.shape[:, None]
        self._beliefs = beliefs / beliefs.sum(2, keepdims=True)
        shares = ~flips.own / np.maximum((~flips.own).sum(0), 1)
        failing = (flips.steady[FAILS] @ (self._left * shares)).T
        mended = self._sides[FAILS] @ ((1 - self._left) * shares)
        passing = flips.steady[PASSES].mean(1) + np.outer(mended, _USUAL)
        self._moved = np.array([failing, passing]) @ FLIP * (1 - 2 * flips.noise)
        self.mends, self.breaks = (self._beliefs * self._moved).sum(2)
        self.gains: Floats = self.mends - self.breaks
        # Saving length ranks an edit above its rivals, but is no reason to take it.
        self._surplus = self.gains - self._prices.clip(min=TUNING.price_of_a_change)

    def _weigh_the_doubt(self, barred: Flags) -> None:
        flips, price = self._flips, TUNING.price_of_a_change
        best_rival = np.where(self._rivals & ~barred, self.gains, 0).max(1, initial=price)
        values = self._moved[FAILS][:, :, None] - self._moved[PASSES][:, None, :]
        weights = self._beliefs[FAILS][:, :, None] * self._beliefs[PASSES][:, None, :]
        self.helps = (weights * (values > 0)).sum((1, 2))
        self.doubt = _value_of_knowing(values - best_rival[:, None, None], weights) * ~barred
        self._still_failing = flips.steady[FAILS] * (1 - self.chances[FAILS][:, self.taken]).prod(1)
        failing = self._still_failing.mean(1)
        passing = flips.steady[PASSES].mean(1) + _USUAL * (
            self._sides[FAILS].mean() - failing.sum()
        )
        values = ((failing @ FLIP[FAILS])[:, None] - passing @ FLIP[PASSES]) * (1 - 2 * flips.noise)
        weights = np.outer(*flips.shape)
        self.new_gain = float((values * weights).sum())
        self.new_doubt = float(_value_of_knowing(values - price, weights))

    def _price_of_a_bit(self, rewrites: Flags) -> tuple[Floats, Floats]:
        """By side, seed and edit: the chance of a flip before any rollout, and a bit's worth."""
        flips, beliefs = self._flips, self._beliefs.transpose(0, 2, 1)
        by_rate = (flips.steady / self._sides[:, None]).transpose(0, 2, 1) @ FLIP
        usual = (by_rate @ beliefs).clip(1e-4, 0.95)
        explained = np.maximum(by_rate**2 @ beliefs - usual**2, 0) / (usual * (1 - usual))
        variances = (self._beliefs * self._moved**2).sum(2) - np.array(
            [self.mends, self.breaks]
        ) ** 2
        at_stake = self.doubt * variances / (variances.sum(0) + 1e-12)
        price = at_stake[:, None] * explained / _entropy(usual)
        price[FAILS] *= self._left * ~flips.own
        price[PASSES] *= np.where(
            rewrites, TUNING.breaks_of_a_rewrite, TUNING.breaks_of_an_addition
        )
        return usual, price


def _value_of_knowing(values: Floats, weights: Floats) -> Floats:
    """The expected value of perfect information about an edit, for the choice to take it or not."""
    spread, mean = (weights * abs(values)).sum((-2, -1)), (weights * values).sum((-2, -1))
    return np.asarray(spread - abs(mean)) / 2


def _entropy(chance: Floats) -> Floats:
    chance = chance.clip(1e-9, 1 - 1e-9)
    return -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)
