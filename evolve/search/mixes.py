"""Draws the pooled screen's rollouts: a mix of edits, and a seed on which it can go either way."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from evolve.proof.fitness import Floats
from evolve.search import sets
from evolve.search.edits import Mix
from evolve.search.screen import Probe, SearchState

DRAWS_FOR_A_NEW_MIX = 30
# Seeds that the user has just added get this share of the screen, or less if they are few.
URGENT_SHARE, URGENT_SHARE_A_SEED = 0.3, 0.08


@dataclass
class _Repeat:
    """A mix that has seeds `left` to run on. `lift` is its effect as believed when it was drawn."""

    mix: Mix
    lift: float
    first_seed: int
    left: int


class Mixes:
    """Samples mixes. Each runs on `seeds_per_mix` seeds, so that a server can cache its prompt."""

    def __init__(self, ground: SearchState) -> None:
        self._ground, self._table, self._rng = ground, ground.table, ground.rng
        self._urgent = np.isin(ground.table.seeds, list(ground.urgent))
        self._repeats: list[_Repeat] = []
        self.names: Mix = ()

    def follow(self, names: Mix, beliefs: sets.Beliefs, seed_odds: Floats, clearing: bool) -> None:
        """Draw from these edits, under these beliefs, from now on."""
        self.names, self._beliefs, self._odds = names, beliefs, seed_odds
        edits = [self._table.edits[name] for name in names]
        rivals = Counter(edit.section for edit in edits if edit.sets)
        shares = np.array([1 / rivals[edit.section] if edit.sets else 1 for edit in edits])
        self._chances = sets.chances_on(beliefs, shares, seed_odds, clearing)

    def probe(self) -> Probe | None:
        """None if scores repeat, and every mix that comes up has met its seed already."""
        while repeat := self._next_repeat():
            probes = (self._on_a_seed(repeat.mix, repeat.lift) for _ in range(DRAWS_FOR_A_NEW_MIX))
            if probe := next(filter(None, probes), None):
                return probe
        for _ in range(DRAWS_FOR_A_NEW_MIX):
            on = self._draw()
            mix, lift = tuple(self.names[at] for at in on), float(self._beliefs.mean[on].sum())
            if probe := self._on_a_seed(mix, lift):
                left, seed = self._ground.seeds_per_mix - 1, self._table.index[probe.seed]
                kept = self._repeats[-2 * self._ground.slots :]
                self._repeats = [*kept, _Repeat(mix, lift, seed, left)] if left else []
                return probe
        return None

    def _next_repeat(self) -> _Repeat | None:
        """The oldest whose first rollout has scored. Calls that start together all miss a cache."""
        ground = self._ground
        self._repeats = [
            each
            for each in self._repeats
            if each.left and all(n in ground.alive or n in ground.set_aside for n in each.mix)
        ]
        warm = (each for each in self._repeats if self._table.has_scored(each.mix, each.first_seed))
        if repeat := next(warm, None):
            repeat.left -= 1
        return repeat

    def _on_a_seed(self, mix: Mix, lift: float) -> Probe | None:
        chances, urgent = sets.seed_chances(self._odds + lift), self._urgent
        if self._ground.urgent and urgent.any():
            share = min(URGENT_SHARE, URGENT_SHARE_A_SEED * urgent.sum())
            chances = (1 - share) * chances + share * urgent / urgent.sum()
        sums = (chances * self._table.scorable + 1e-12).cumsum()
        seed = int(sums.searchsorted(sums[-1] * self._rng.random()))
        return Probe(mix, self._table.seeds[seed]) if self._table.claim(mix, seed) else None

    def _draw(self) -> list[int]:
        """Draw a mix. Among rivals for a section, Thompson sampling picks the one that is on."""
        drawn = np.flatnonzero(self._rng.random(len(self.names)) < self._chances)
        effects = self._rng.normal(self._beliefs.mean[drawn], self._beliefs.sd[drawn])
        ranked = drawn[np.argsort(-effects)].tolist()
        fitting = set(self._table.edits.fitting(self.names[at] for at in ranked))
        return [at for at in drawn.tolist() if self.names[at] in fitting]
