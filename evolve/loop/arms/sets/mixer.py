"""Draws the screen's rollouts: a mix of mutations, and a seed on which it can go either way."""

from collections import Counter

import numpy as np

from evolve.loop.arms.sets.servings import Serving, Servings
from evolve.loop.compatible import Compatible
from evolve.loop.state import ArmState
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.search import culprits, sets
from evolve.search.set_screen import SetScreen

DRAWS_FOR_A_NEW_MIX = 30
# While mutations are suspected and the champion's own rate of failure is unknown, it runs alone.
UNMIXED_SHARE = 0.4
# Cases that the operator has just added get this share of the screen, or less if they are few.
PRIORITY_SHARE, PRIORITY_SHARE_A_SEED = 0.3, 0.08


class Mixer:
    """Serves one pool under one fit of the screen."""

    def __init__(
        self,
        state: ArmState,
        screen: SetScreen,
        rng: np.random.Generator,
        clearing: bool,
        servings: Servings,
    ) -> None:
        self._state, self._screen, self._rng, self._servings = state, screen, rng, servings
        self._urgent = np.isin(screen.seeds, state.setup.priority) if state.setup.priority else None
        self.names = screen.in_order(state.pool.screening)
        self._beliefs, self._odds = screen.beliefs(self.names), screen.champion_odds
        self._compatible = Compatible(state)
        proposals = [state.pool.candidates[name].proposed for name in self.names]
        rivals = Counter(each.mutation.label for each in proposals if not each.added)
        shares = np.array([1 if p.added else 1 / rivals[p.mutation.label] for p in proposals])
        self._chances = sets.chances_on(self._beliefs, shares, self._odds, clearing)

    def order(self) -> Order | None:
        """None if there is no noise, and every mix that comes up has met its seed already."""
        state = self._state
        # After a row of gaps the champion runs alone, to tell a broken audit from a bad mutation.
        alone = len(state.failures.in_a_row) >= state.contract.stop.failures_in_a_row / 2
        while serving := self._servings.next():
            orders = (self._order(serving) for _ in range(DRAWS_FOR_A_NEW_MIX))
            if order := next(filter(None, orders), None):
                return order
        for _ in range(DRAWS_FOR_A_NEW_MIX):
            on = [] if alone or self._needs_contrast() else self._draw_mix()
            mix, lift = tuple(self.names[at] for at in on), float(self._beliefs.mean[on].sum())
            serving = Serving(mix, state.sides(mix)[1], lift, state.generation)
            if order := self._order(serving, even_if_run=alone):
                self._servings.open(serving, order.seed)
                return order
        return None

    def _order(self, serving: Serving, even_if_run: bool = False) -> Order | None:
        """The mix on a seed that is drawn for it, unless that would only repeat a result."""
        chances = sets.seed_chances(self._odds + serving.lift)
        if (urgent := self._urgent) is not None and urgent.any():
            share = min(PRIORITY_SHARE, PRIORITY_SHARE_A_SEED * urgent.sum())
            chances = (1 - share) * chances + share * urgent / urgent.sum()
        sums = chances.cumsum()
        seed = self._screen.seeds[int(sums.searchsorted(sums[-1] * self._rng.random()))]
        policy = serving.policy
        if even_if_run or not self._state.noiseless or self._screen.claim(policy.hash, seed):
            return Order(Variant(policy), "screen", seed, serving.generation, serving.mix)
        return None

    def _needs_contrast(self) -> bool:
        unknown = self._screen.unmixed < culprits.ENOUGH_UNMIXED
        suspected = unknown and self._beliefs.risk.max() > sets.MOST_RISK
        return bool(suspected) and self._rng.random() < UNMIXED_SHARE

    def _draw_mix(self) -> list[int]:
        """Of rivals for a section, the one is on that is best in a draw from the beliefs."""
        drawn = np.flatnonzero(self._rng.random(len(self.names)) < self._chances)
        effects = self._rng.normal(self._beliefs.mean[drawn], self._beliefs.sd[drawn])
        ranked = drawn[np.argsort(-effects)].tolist()
        fitting = set(self._compatible.among(self.names[at] for at in ranked))
        return [at for at in drawn.tolist() if self.names[at] in fitting]
