"""What the rollouts so far say about each seed: how noisy it is, and how far it can move."""

import math
from collections.abc import Sequence

import numpy as np

from evolve.proof.fitness import Floats

# A seed's own variance is blended with this many rollouts' worth of what its mean implies.
PRIOR_ROLLOUTS = 8.0
# What is left of the past when the champion changes.
MEMORY = 0.5
# Most of the screen goes where scores vary and have room to improve, by these powers. A share
# follows room alone, since a seed that always fails may be the very one that a change mends.
VARIANCE_POWER = 2.4
ROOM_POWER = 1.5
SCREEN_BY_ROOM = 0.08
# Shares of the screen's and of a test's rollouts that are spread over all seeds alike.
SCREEN_EVENLY = 0.03
TEST_EVENLY = 0.12


class SeedStats:
    """Running moments of the goal, signed so that higher is better."""

    def __init__(self, seeds: Sequence[str]) -> None:
        self.seeds = list(seeds)
        self.index = {seed: i for i, seed in enumerate(seeds)}
        self._count, self._mean, self._squares = np.zeros((3, len(seeds)))
        self.lowest, self.highest = math.inf, -math.inf

    def observe(self, seed: str, value: float) -> None:
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        if (i := self.index.get(seed)) is not None:
            self._count[i] += 1
            surprise = value - self._mean[i]
            self._mean[i] += surprise / self._count[i]
            self._squares[i] += surprise * (value - self._mean[i])

    def fade(self) -> None:
        kept = np.minimum(self._count, np.maximum(self._count * MEMORY, 1))
        self._squares *= np.maximum(kept - 1, 0) / np.maximum(self._count - 1, 1e-9)
        self._count = kept

    def variances(self) -> Floats:
        """Each seed's variance, relative to the mean of them all."""
        freedom = np.maximum(self._count - 1, 0)
        if self.highest <= self.lowest or not self._squares.any():
            return np.ones(len(self.seeds))
        # Bounded scores cannot vary much when their mean lies near a bound.
        room = self._room()
        shape = room * (1 - room)
        implied = shape * self._squares.sum() / (freedom @ shape)
        blended: Floats = (self._squares + PRIOR_ROLLOUTS * implied) / (freedom + PRIOR_ROLLOUTS)
        return blended / float(blended.mean())

    def screening_chances(self, noiseless: bool) -> Floats:
        room = self._room()
        promise = self.variances() ** VARIANCE_POWER * room**ROOM_POWER
        by_room = 1.0 if noiseless else SCREEN_BY_ROOM
        return _mixed(
            (1 - by_room) * promise / promise.sum() + by_room * room / room.sum(), SCREEN_EVENLY
        )

    def testing_chances(self, seeds: Sequence[str]) -> Floats:
        """Neyman's allocation: the least variance for an estimate that weighs all seeds alike."""
        known = np.sqrt(self.variances())
        typical = float(known.mean())
        deviations = [known[self.index[s]] if s in self.index else typical for s in seeds]
        return _mixed(np.array(deviations), TEST_EVENLY)

    def _room(self) -> Floats:
        """How far each seed's mean lies below the best score seen, from 0 to 1."""
        if self.highest <= self.lowest or not self._count.any():
            return np.full(len(self.seeds), 0.5)
        overall = self._mean[self._count > 0].mean()
        means = (self._count * self._mean + overall) / (self._count + 1)
        return np.clip((self.highest - means) / (self.highest - self.lowest), 0.005, 0.995)


def _mixed(weights: Floats, evenly: float) -> Floats:
    return (1 - evenly) * weights / float(weights.sum()) + evenly / len(weights)
