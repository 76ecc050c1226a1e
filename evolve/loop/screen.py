"""Estimates the effects of many mutations at once, from rollouts that each mix several. No I/O.

The model is a regression, `goal = level + seed + the effects that are on + noise`, updated a
rollout at a time by a Kalman filter. Its variances are multiples of the noise's, which is
estimated alongside, so it needs no scale. It only chooses what to test: it proves nothing.
"""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from evolve.loop.fitness import Objective, Scores
from evolve.loop.seed_stats import SeedStats

SEED_VARIANCE = 2.0
DRIFT_PER_ROLLOUT = 1e-4
# After a KEEP, the other effects may overlap with it, and every seed may have moved.
CARRY_OVER = 0.9
SEED_UPSET = 0.05
REFRESH_EVERY = 8
ON = 0.5
LOADING = 0.5
HETERO = 0.5
CLIP = 2.0
PRIOR_MEAN = 0.0


@dataclass
class Effect:
    """A belief about one mutation. `mean` is in units of the goal, `variance` of the noise's."""

    mean: float
    variance: float
    rollouts: int = 0
    harm: dict[str, float] = field(default_factory=dict)
    harm_squares: dict[str, float] = field(default_factory=dict)

    @property
    def alarm(self) -> tuple[float, str]:
        """The highest z for harm to a critical dimension, and that dimension."""
        scores = [(self.harm[n] / math.sqrt(sq), n) for n, sq in self.harm_squares.items() if sq]
        return max(scores, default=(0.0, ""))


class Screen:
    def __init__(self, seeds: Sequence[str], objective: Objective, size: int, prior: float) -> None:
        """`size` mutations can be alive at once. `prior` is the SD of effects, in noise SDs."""
        self.stats, self.prior, self.size = SeedStats(seeds), prior, size
        self._objective = objective
        self._effects: dict[str, Effect] = {}
        self._columns: dict[str, int] = {}
        self._first_column = 1 + len(seeds)
        self._mean = np.zeros(self._first_column + size)
        self._covariance = np.diag([1.0] + [SEED_VARIANCE] * len(seeds) + [0.0] * size)
        self._squares, self._count = 0.0, 0
        self._critical = {name: objective.reader(name) for name in objective.critical}
        self._usual: dict[str, tuple[float, int]] = {}
        self._refresh()

    @property
    def alive(self) -> Collection[str]:
        return self._columns.keys()

    @property
    def noise(self) -> float:
        """The SD of a rollout about what the model predicts."""
        return math.sqrt(self._squares / self._count) if self._count else 0.0

    def effect(self, name: str) -> Effect:
        effect = self._effects.setdefault(name, Effect(0.0, self.prior**2))
        if (column := self._columns.get(name)) is not None:
            effect.mean = float(self._mean[column])
            effect.variance = float(self._covariance[column, column])
        return effect

    def belief(self, name: str) -> tuple[float, float]:
        """The mean and SD of a mutation's effect, in noise SDs."""
        effect, noise = self.effect(name), self.noise
        return effect.mean / noise if noise else 0.0, math.sqrt(effect.variance)

    def admit(self, name: str) -> None:
        effect, taken = self.effect(name), self._columns.values()
        column = next(c for c in range(self._first_column, len(self._mean)) if c not in taken)
        self._columns[name] = column
        self._mean[column], self._covariance[column, column] = effect.mean, effect.variance

    def retire(self, name: str) -> None:
        self.effect(name)
        if (column := self._columns.pop(name, None)) is not None:
            self._mean[column] = self._covariance[column] = self._covariance[:, column] = 0.0

    def absorb(self, name: str) -> None:
        """The mutation has joined the champion, so its effect is now part of each seed's level."""
        if (column := self._columns.get(name)) is not None:
            move, seeds = np.eye(len(self._mean)), np.arange(1, self._first_column)
            move[seeds, column] = self._loadings
            self.effect(name)
            others = list(self._columns.values())
            move[others, others] = CARRY_OVER
            self._mean, self._covariance = move @ self._mean, move @ self._covariance @ move.T
            self._covariance[others, others] += (1 - CARRY_OVER**2) * self.prior**2 / 2
            self._covariance[seeds, seeds] += SEED_UPSET
        self.retire(name)
        self.stats.fade()

    def draw(self, groups: Sequence[Sequence[str]], rng: random.Random) -> tuple[str, list[str]]:
        """A seed, and the mutations to turn on: at most one of each group."""
        seed = rng.choices(self.stats.seeds, cum_weights=self._chances)[0]
        on = [
            rng.choice(g) for g in groups if rng.random() < 1 - (1 - ON) / (1 + ON * (len(g) - 1))
        ]
        return seed, on

    def observe(self, seed: str, on: Sequence[str], scores: Scores | None, mixed: bool) -> None:
        """Learn from a rollout of the champion with `on` added. `mixed` if `on` was drawn here."""
        value = self._objective.value(scores)
        if value is not None:
            self.stats.observe(seed, value)
        self._watch_critical(on, scores, mixed)
        if (i := self.stats.index.get(seed)) is None or (value is None and not on):
            return
        if not self._count and value is not None:
            self._mean[0] = value
        design = np.zeros(len(self._mean))
        design[0] = design[1 + i] = 1.0
        known, loading = 0.0, self._loadings[i]
        for name in on:
            if name in self._columns:
                design[self._columns[name]] = loading
                self._effects[name].rollouts += 1
            else:
                known += loading * self.effect(name).mean
        shared = self._covariance @ design
        variance = float(design @ shared) + self._noises[i]
        usual = self.noise * math.sqrt(variance)
        # A gap counts against whatever was on, since it may hide a failure.
        surprise = -usual if value is None else value - known - float(design @ self._mean)
        self._squares += surprise**2 / variance
        self._count += 1
        limit = CLIP * self.noise * math.sqrt(variance)
        self._mean += shared * (max(-limit, min(limit, surprise)) / variance)
        self._covariance -= np.outer(shared, shared / variance)
        self._covariance[0, 0] += DRIFT_PER_ROLLOUT
        if self._count % REFRESH_EVERY == 0:
            self._refresh()

    def _watch_critical(self, on: Sequence[str], scores: Scores | None, mixed: bool) -> None:
        for name, read in self._critical.items():
            if (value := read(scores)) is None:
                continue
            total, count = self._usual.get(name, (0.0, 0))
            self._usual[name] = total + value, count + 1
            if not mixed or not count or not (harm := total / count - value):
                continue
            share = len(on) / max(len(self._columns), 1) if len(self._columns) > 1 else ON
            for mutation in self._columns:
                effect = self._effects[mutation]
                term = harm * ((mutation in on) - share)
                effect.harm[name] = effect.harm.get(name, 0.0) + term
                effect.harm_squares[name] = effect.harm_squares.get(name, 0.0) + term**2

    def _refresh(self) -> None:
        variances = np.maximum(self.stats.variances(), 0.1)
        self._loadings = (variances**LOADING).tolist()
        self._noises = (variances**HETERO).tolist()
        self._chances = list(accumulate(self.stats.screening_chances().tolist()))
