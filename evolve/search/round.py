"""One round: a parent, the edits that are tried on top of it, and their rollouts."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evolve.proof.fitness import Flags, Floats
from evolve.search.appraisal import Appraisal
from evolve.search.edits import Mix
from evolve.search.flips import EASE_SHARES, FAILS, PASSES, Flips, Memory
from evolve.search.table import RolloutTable

# A seed has flipped once its score has moved by this share of the range that scores have shown.
A_FLIP = 0.2
TAIL = 0.03
SURE_MEND = 0.7
# After so many new rollouts, as on resuming, the last fit is a poor start and one is not enough.
A_LEAP = 60


class Step(NamedTuple):
    """An edit that the parent took, as its round saw it. `mended` is by seed."""

    mends: float
    breaks: float
    helps: float
    mended: Floats


class Round:
    """The data and posterior of one round.

    Flips are measured from `anchors`, the parent's scores.
    """

    def __init__(self, table: RolloutTable, parent: Mix, memory: Memory, anchors: Floats) -> None:
        self._table, self._edits, self.parent, self.anchors = table, table.edits, parent, anchors
        self.flips = Flips(len(table.seeds), memory)
        self.began, self.fresh = len(table), 0
        self._rows, self._on = list[int](), list[list[int]]()
        self._rivals = np.zeros((0, 0), dtype=bool)
        self._prices: list[float] = []
        self.flip_size = 0.0

    @property
    def names(self) -> list[str]:
        return self.flips.names

    @property
    def share_varying(self) -> float:
        """Of the seeds that it has run, those that have both passed and failed."""
        tries, passes = np.bincount(self._seeds), np.bincount(self._seeds, self._passed)
        return float(((passes > 0) & (passes < tries)).sum() / ((tries > 0).sum() + 2))

    @property
    def failures(self) -> float:
        """The expected number of seeds that have been run, and that the parent fails."""
        return float(self.flips.steady[FAILS].sum(0)[~np.isnan(self.anchors)].sum())

    def add(self, name: str) -> None:
        edits = self._edits
        self.flips.add(name, np.array([s in edits[name].written_from for s in self._table.seeds]))
        self._prices.append(edits.price(name, self.parent))
        self._rivals = np.pad(self._rivals, (0, 1))
        self._rivals[-1] = self._rivals[:, -1] = [edits.are_rivals(name, n) for n in self.names]
        self.fresh += 1

    def take(self, row: int) -> bool:
        """Counts that rollout of the table, if it is of the parent with edits of this round."""
        mix = self._table.mixes[row]
        extra = [name for name in mix if name not in self.parent]
        if not set(extra) <= set(self.names) or self._edits.on_top(self.parent, extra) != mix:
            return False
        self._rows.append(row)
        self._on.append([self.names.index(name) for name in extra])
        self.fresh += 1
        return True

    def fit(self) -> None:
        mixes = np.zeros((len(self._rows), len(self.names)))
        for at, on in enumerate(self._on):
            mixes[at, on] = 1
        every = self._table.values()
        values, seeds = every[self._rows], self._table.seed_of()[self._rows]
        scored = ~np.isnan(values)
        mixes, self._values, self._seeds = mixes[scored], values[scored], seeds[scored]
        unanchored = np.flatnonzero(np.isnan(self.anchors[self._seeds]))[::-1]
        self.anchors[self._seeds[unanchored]] = self._values[unanchored]
        self._passed = self._as_pass_or_fail(every[~np.isnan(every)])
        for _ in range(1 + min(self.fresh // A_LEAP, 2)):
            self.flips.fit(mixes, self._seeds, self._passed)
        self.fresh = 0
        self._guess_sources()

    def _guess_sources(self) -> None:
        """An edit that names no failure is taken to come from the first one that it mends."""
        flips, edits = self.flips, self._edits
        reflective = np.array([edits[name].from_failures for name in self.names], dtype=bool)
        unnamed = np.flatnonzero(~flips.own.any(0) & reflective)
        if len(unnamed):
            mends = (flips.steady[FAILS][..., None] * flips.flips[FAILS]).sum(0)[:, unnamed]
            flips.own[mends.argmax(0), unnamed] = mends.max(0) > SURE_MEND

    def appraise(self, barred: Collection[str]) -> Appraisal:
        flags = np.array([name in barred for name in self.names], dtype=bool)
        return Appraisal(self.flips, self._rivals, flags, np.array(self._prices))

    def memory_for(self, parent: Mix, dropped: Iterable[Step]) -> tuple[Memory, Floats]:
        """What the next round starts from, and its anchors."""
        taken = [at for at, name in enumerate(self.names) if name in parent]
        replacing = {self.names[at] for at in np.flatnonzero(self._rivals[taken].any(0))}
        memory = self.flips.after(taken, replacing)
        steady, anchors = np.array(memory.steady), self.anchors.copy()
        for step in dropped:
            _turn_to_failures(steady, step.mended)
        # A seed that has risen, and is still short of the top, can be mended again.
        risen = np.full(len(anchors), np.nan)
        risen[self._seeds[self._passed]] = self._values[self._passed]
        again = (steady[PASSES].sum(0) > 0.5) & (risen < self._near_the_top) & (risen > anchors)
        _turn_to_failures(steady, again.astype(float))
        anchors[again] = risen[again]
        return replace(memory, steady=steady), anchors

    def _as_pass_or_fail(self, every: Floats) -> Flags:
        """A seed near the top passes until it falls. Any other fails until it rises."""
        low, high = np.quantile(every, [TAIL, 1 - TAIL]) if len(every) else (0.0, 0.0)
        if low == high and len(every):
            low, high = every.min(), every.max()
        step = A_FLIP * (high - low)
        self._near_the_top = high - step
        if not step:
            return self._values >= self._table.objective.best
        anchors = self.anchors[self._seeds].clip(low, high)
        moves, at_the_top = self._values.clip(low, high) - anchors, anchors >= self._near_the_top
        passed: Flags = np.where(at_the_top, moves > -step, moves >= step)
        flipped = np.abs(moves[passed != at_the_top])
        self.flip_size = float(flipped.mean() if len(flipped) else high - low)
        return passed


def _turn_to_failures(steady: Floats, chances: Floats) -> None:
    leaving = steady[PASSES] * chances
    steady[PASSES] -= leaving
    steady[FAILS] += leaving.sum(0) * EASE_SHARES[FAILS][:, None]
