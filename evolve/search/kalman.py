"""`value = level + seed + the effects that are on + noise`, updated a rollout at a time. No I/O.

A Kalman filter whose variances are multiples of the noise's, which is estimated alongside, so
it needs no scale. Whether effects and seeds are small or large beside the noise is not known
either, so a filter runs for each guess, and the one that has predicted best is believed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evolve.proof.fitness import Floats

# For each guess: the SD of effects as a multiple of the prior, and the variance between seeds.
WIDTHS = np.array([1.0, 1.0, 4.0, 16.0])
SEED_VARIANCES = np.array([1.5, 50.0, 50.0, 500.0])
# The log-likelihood by which each guess must beat the first.
HANDICAPS = np.array([0.0, 2.0, 4.0, 4.0])
# A surprise counts for at most this many SDs, so that one wild score decides nothing.
CLIP = 1.6
DRIFT_PER_ROLLOUT = 1e-4
# After a KEEP, the other effects may overlap with it, and every seed may have moved.
CARRY_OVER = 0.95
SEED_UPSET = 0.05


class Belief(NamedTuple):
    """An effect under each guess: its mean, and its variance as a multiple of the noise's."""

    means: Floats
    variances: Floats


class KalmanFilter:
    """Column 0 is the level, then come the seeds, then the `size` places for effects."""

    def __init__(self, seeds: int, size: int, prior: float) -> None:
        self.unknown = Belief(np.zeros(len(WIDTHS)), (prior * WIDTHS) ** 2)
        self.best, self.noise = 0, 0.0
        self._first = 1 + seeds
        self._mean = np.zeros((len(WIDTHS), self._first + size))
        self._covariance = np.array(
            [np.diag([v] * self._first + [0.0] * size) for v in SEED_VARIANCES]
        )
        self._squares, self._log_variances = np.zeros((2, len(WIDTHS)))
        self._count = 0

    @property
    def width(self) -> float:
        return float(WIDTHS[self.best])

    def effect(self, place: int) -> tuple[float, float]:
        """Mean and variance under the best guess."""
        at = self._first + place
        return self._mean.item(self.best, at), self._covariance.item(self.best, at, at)

    def put(self, place: int, belief: Belief) -> None:
        at = self._first + place
        self._mean[:, at], self._covariance[:, at, at] = belief

    def take(self, place: int) -> Belief:
        at = self._first + place
        belief = Belief(self._mean[:, at].copy(), self._covariance[:, at, at].copy())
        self._mean[:, at] = self._covariance[:, at] = self._covariance[:, :, at] = 0.0
        return belief

    def absorb(self, place: int, others: Sequence[int]) -> None:
        """This effect is on from now on, so it is added to the level."""
        at, rest = self._first + place, self._first + np.array(others, dtype=int)
        self._mean[:, 0] += self._mean[:, at]
        self._covariance[:, 0] += self._covariance[:, at]
        self._covariance[:, :, 0] += self._covariance[:, :, at]
        self._mean[:, rest] *= CARRY_OVER
        self._covariance[:, rest] *= CARRY_OVER
        self._covariance[:, :, rest] *= CARRY_OVER
        self._covariance[:, rest, rest] += (1 - CARRY_OVER**2) * self.unknown.variances[:, None] / 2
        seeds = np.arange(1, self._first)
        self._covariance[:, seeds, seeds] += SEED_UPSET * WIDTHS[:, None] ** 2

    def update(self, seed: int, places: Sequence[int], value: float | None) -> None:
        """A value of None is a gap. It counts against what was on, since it may hide a failure."""
        if not self._count and value is not None:
            self._mean[:, 0] = value
        design = np.zeros(self._mean.shape[1])
        design[[0, 1 + seed, *(self._first + place for place in places)]] = 1.0
        shared = self._covariance @ design
        variance = shared @ design + 1
        surprise = (
            np.full_like(variance, -self.noise) if value is None else value - self._mean @ design
        )
        self._count += 1
        self._squares += surprise * surprise / variance
        self._log_variances += np.log(variance)
        noises = self._squares / self._count
        limit = CLIP * np.sqrt(noises * variance)
        gain = shared / variance[:, None]
        self._mean += gain * np.maximum(np.minimum(surprise, limit), -limit)[:, None]
        self._covariance -= shared[:, :, None] * gain[:, None, :]
        self._covariance[:, 0, 0] += DRIFT_PER_ROLLOUT
        if noises.all():
            self.best = int(
                (self._count * np.log(noises) + self._log_variances + 2 * HANDICAPS).argmin()
            )
        self.noise = noises.item(self.best) ** 0.5
