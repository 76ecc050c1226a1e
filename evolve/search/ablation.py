"""What each section of a prompt is worth, from rollouts that each leave out several. No I/O.

Like any screen it only chooses what to test, so its mistakes cost budget and never validity.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evolve.events.records import Estimate
from evolve.proof.boundary import NORMAL
from evolve.proof.fitness import Floats
from evolve.search.culprits import losses
from evolve.search.effects import rank_scaled
from evolve.search.table import RolloutTable

# A section that surely matters is seldom left out, so the rest are weighed in a prompt that works.
SURE_Z, SURE_SHARE_OUT, CRASHER_SHARE_OUT = 3.0, 0.12, 0.03
# A section stays at a z between these: the lower where a real loss could hide in the noise.
STAYING_Z = (1.1, 1.65)
# The share of idle sections that each kind of dimension may hold back by luck.
FALSE_HARM = {"critical": 0.03, "auxiliary": 0.01}
CRASHING_Z = 3.0
# Beyond one for each seed and section, so many are needed to estimate the noise.
SPARE_ROLLOUTS = 8
# A loss under this share of the tolerance is rounding.
NEGLIGIBLE = 0.02


class Weight(NamedTuple):
    """What a section adds to the goal, and the dimension that would suffer without it, if any."""

    effect: float
    error: float
    z: float
    guards: str
    crashes: bool

    def estimate(self, alpha: float) -> Estimate:
        half = NORMAL.inv_cdf(1 - alpha) * self.error
        return Estimate(gain=self.effect, low=self.effect - half, high=self.effect + half)

    def helps(self, tolerance: float) -> bool:
        bar = np.clip(0.75 * tolerance / max(self.error, 1e-12) - 1, *STAYING_Z)
        return bool(self.z >= bar and self.effect > NEGLIGIBLE * tolerance)


class Ablation:
    """Estimates each section's effect by regression on random ablations.

    A rollout's `on` names the sections that it left out. Each is out `share` of the time.
    """

    def __init__(self, names: Sequence[str], table: RolloutTable, share: float = 0.5) -> None:
        self.names, self.table, self._share = list(names), table, share
        self._columns = table.columns(names)
        self._weights: dict[str, Weight] = {}
        self._fitted = 0

    def mixes(self, rng: random.Random) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """An antithetic pair of mixes for one seed, so that the seed's difficulty cancels out."""
        if len(self.table) >= 1.15 * self._fitted + 12:
            self.weights()
        draws = [(name, rng.random(), self._share_out(name)) for name in self.names]
        return (
            tuple(name for name, draw, share in draws if draw < share),
            tuple(name for name, draw, share in draws if 1 - draw < share),
        )

    def weights(self) -> dict[str, Weight]:
        """Of each section that the scored rollouts have had both in and out."""
        if self._fitted != len(self.table):
            self._fitted, self._weights = len(self.table), self._fit()
        return self._weights

    @property
    def error(self) -> float | None:
        """The standard error of a usual section's effect, as of the last fit."""
        errors = [weight.error for weight in self._weights.values()]
        return float(np.median(errors)) if errors else None

    @property
    def pair_variance(self) -> float:
        """Of the goal's difference between two rollouts of a seed, which that error implies."""
        return (self.error or 0.0) ** 2 * self._fitted / 2

    def _share_out(self, name: str) -> float:
        if not (weight := self._weights.get(name)):
            return self._share
        if weight.crashes:
            return CRASHER_SHARE_OUT
        return SURE_SHARE_OUT if weight.z >= SURE_Z else self._share

    def _fit(self) -> dict[str, Weight]:
        table, objective = self.table, self.table.objective
        out, seeds = table.design()[:, self._columns], table.seed_of()

        def lost(values: Floats) -> tuple[Floats, Floats]:
            known = ~np.isnan(values)
            own = np.unique(seeds[known], return_inverse=True)[1]
            if known.sum() - own.max(initial=0) - len(self.names) < SPARE_ROLLOUTS:
                return np.zeros(len(self.names)), np.zeros(len(self.names))
            return losses(out[known], own, values[known])

        goal = table.values()
        scored = ~np.isnan(goal)
        effects, z = lost(goal)
        errors = np.divide(effects, z, out=np.zeros_like(z), where=z != 0)
        # A long tail of scores blurs the means, and leaves the ranks sharp.
        goal[scored] = rank_scaled(goal[scored])
        z = np.maximum(z, lost(goal)[1])
        incomplete = np.isnan([goal, *map(table.values, objective.critical)]).any(0)
        crashing = lost(np.where(incomplete, 0.0, 1.0))[1]
        guards = [""] * len(self.names)
        for names in (objective.auxiliary, objective.critical):
            for name in names:
                dimension = objective.rubric[name]
                harm, sure = lost(table.values(name))
                bar = NORMAL.inv_cdf(1 - FALSE_HARM[dimension.tier] / len(names))
                for at in np.flatnonzero((sure >= bar) & (harm > dimension.tolerance / 2 + 1e-9)):
                    guards[at] = name
        counts = out[scored].sum(0)
        enough = scored.sum() - len(set(seeds[scored])) - len(guards) > SPARE_ROLLOUTS
        return {
            name: Weight(
                float(effects[at]),
                float(errors[at]),
                float(z[at]),
                guards[at],
                bool(crashing[at] >= CRASHING_Z),
            )
            for at, name in enumerate(self.names)
            if crashing[at] >= CRASHING_Z or (enough and 0 < counts[at] < scored.sum())
        }
