"""Draws the screen's rollouts: a mix of mutations, and a seed on which it can go either way."""

from collections import Counter

import numpy as np

from evolve.loop.compatible import Compatible
from evolve.loop.state import ArmState
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.selection import culprits, sets
from evolve.selection.set_screen import SetScreen

DRAWS_FOR_A_NEW_MIX = 30
# While mutations are suspected and the champion's own rate of failure is unknown, it runs alone.
UNMIXED_SHARE = 0.4


class Mixer:
    """Serves one pool under one fit of the screen."""

    def __init__(
        self, state: ArmState, screen: SetScreen, rng: np.random.Generator, clearing: bool
    ) -> None:
        self._state, self._screen, self._rng = state, screen, rng
        self.names = screen.in_order(state.pool.screening)
        self._beliefs, self._odds = screen.beliefs(self.names), screen.champion_odds
        self._compatible = Compatible(state)
        proposals = [state.pool.candidates[name].proposed for name in self.names]
        rivals = Counter(each.mutation.label for each in proposals if not each.added)
        shares = np.array([1 if p.added else 1 / rivals[p.mutation.label] for p in proposals])
        self._chances = sets.chances_on(self._beliefs, shares, self._odds, clearing)

    def order(self) -> Order | None:
        """None if there is no noise, and every mix that comes up has met its seed already."""
        state, screen = self._state, self._screen
        # After a row of gaps the champion runs alone, to tell a broken audit from a bad mutation.
        alone = len(state.failures.in_a_row) >= state.contract.stop.failures_in_a_row / 2
        for _ in range(DRAWS_FOR_A_NEW_MIX):
            on = [] if alone or self._needs_contrast() else self._draw_mix()
            chances = sets.seed_chances(self._odds + self._beliefs.mean[on].sum()).cumsum()
            seed = screen.seeds[int(chances.searchsorted(chances[-1] * self._rng.random()))]
            mix = tuple(self.names[at] for at in on)
            policy = state.sides(mix)[1]
            if alone or not state.noiseless or screen.claim(policy.hash, seed):
                return Order(Variant(policy), "screen", seed, state.generation, mix)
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
