"""Chooses a round's rollouts: rewrites are tried one at a time, additions by adaptive group
testing.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from evolve.proof.fitness import Floats
from evolve.search.appraisal import Appraisal
from evolve.search.flips import PASSES
from evolve.search.round import Round
from evolve.search.screen import Probe, SearchState
from evolve.search.tuning import TUNING

# The shares of the additions that are on in the mixes from which a batch is chosen.
DENSITIES = np.resize([0.8, 0.5, 0.5, 0.25, 0.12], 30)
# An edit with less than this share of the mean value of information is seldom on.
DECIDED = 0.2
# A seed whose rollout is still under way is worth this much of another.
UNDER_WAY = 0.3
FEWEST_FOR_CANARIES = 3


class Race:
    def __init__(self, ground: SearchState, round_: Round) -> None:
        self._ground, self._round, self._table = ground, round_, ground.table
        self._under_way = deque[int](maxlen=ground.slots - 1)
        self._surveyed = np.zeros(len(ground.table.seeds), dtype=bool)
        self._first_worth: float | None = None
        self._begun = False

    @property
    def can_survey(self) -> bool:
        return bool((np.isnan(self._round.anchors) & ~self._surveyed & self._table.scorable).any())

    def survey(self) -> Probe | None:
        """The parent alone, on the seed where it is least known what the parent does."""
        known = self._round.flips.steady.sum(1).max(0) + np.isfinite(self._round.anchors)
        for seed in np.argsort(known, kind="stable").tolist():
            if not self._surveyed[seed]:
                self._surveyed[seed] = True
                if self._table.claim(self._round.parent, seed):
                    return Probe(self._round.parent, self._table.seeds[seed])
        return None

    def refresh(self, seeds: Sequence[str]) -> Probe | None:
        """The parent alone, on one of these that it has not been sent to yet."""
        for at in (
            at for at in map(self._table.index.__getitem__, seeds) if not self._surveyed[at]
        ):
            self._surveyed[at] = True
            return Probe(self._round.parent, self._table.seeds[at])
        return None

    def batch(self, found: Appraisal, size: int) -> list[Probe]:
        """The rollouts that would tell most, each on a seed of its own."""
        now, edits = self._round, self._table.edits
        if not now.names:
            return []
        rewrites = np.array([edits.rewrites(name, now.parent) for name in now.names])
        alive = np.array([name in self._ground.alive for name in now.names])
        if not self._begun:
            self._begun = True
            if canaries := self._canaries(~rewrites & alive):
                return canaries
        mixes = self._mixes(found, rewrites, alive)
        worth = found.worth_of_rollouts(mixes, rewrites)
        # Suspects go in small mixes, which tells the culprit from the rest.
        worth *= np.exp(mixes @ np.log(1.001 - self._ground.harm.risk(now.names)))[:, None]
        worth[:, list(self._under_way)] *= UNDER_WAY
        worth *= self._table.scorable
        self._first_worth = self._first_worth or float(worth.max())
        probes = list[Probe]()
        while len(probes) < size and worth.max() > TUNING.nothing_to_learn * self._first_worth:
            mix, seed = map(int, np.unravel_index(worth.argmax(), worth.shape))
            worth[mix, seed] = 0
            if probe := self._probe(mixes[mix], seed):
                probes.append(probe)
                worth[:, seed] = 0
                worth[mix] *= TUNING.rival_discount if mixes[mix] @ rewrites else 1
        return probes

    def _canaries(self, additions: np.ndarray) -> list[Probe]:
        """All of them at once, on seeds that surely pass. That shows how much such edits break."""
        passing = self._round.flips.steady[PASSES].sum(0)
        seeds = [at for at in np.argsort(-passing)[: TUNING.canaries].tolist() if passing[at] > 0.6]
        if additions.sum() < FEWEST_FOR_CANARIES:
            return []
        return [probe for seed in seeds if (probe := self._probe(additions, seed))]

    def _mixes(self, found: Appraisal, rewrites: np.ndarray, alive: np.ndarray) -> Floats:
        """The parent, each edit alone, and random parts of the additions that are in doubt."""
        rng, count = self._ground.rng, len(rewrites)
        rows = [np.zeros((1, count)), np.eye(count)[alive]]
        if (additions := ~rewrites & alive).sum() > 1:
            doubtful = found.doubt > DECIDED * found.doubt.mean()
            safe = 1 - self._ground.harm.risk(self._round.names)
            chances = np.where(doubtful, 1, DECIDED) * additions
            rows.append(rng.random((len(DENSITIES), count)) < np.outer(DENSITIES, chances))
            rows.append(rng.random((1, count)) < doubtful * additions * safe)
        return np.vstack(rows)

    def _probe(self, on: np.ndarray, seed: int) -> Probe | None:
        now, edits = self._round, self._table.edits
        wanted = [now.names[at] for at in self._ground.rng.permutation(np.flatnonzero(on))]
        mix = edits.on_top(now.parent, edits.fitting(wanted, now.parent))
        if not self._table.claim(mix, seed):
            return None
        self._under_way.append(seed)
        return Probe(mix, self._table.seeds[seed])
