"""Whether a shorter candidate does as well as another, on the seeds where it could do worse.

This is weak evidence, like all of the search's. The test still has to prove the one that wins.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from evolve.search.edits import Mix
from evolve.search.round import A_FLIP
from evolve.search.screen import Probe
from evolve.search.table import RolloutTable
from evolve.search.tuning import TUNING

# Every so many seeds, one that no candidate has moved, since a new wording can break those too.
STEADY_EVERY = 4
# A loss of so many standard errors ends a duel early.
CLEAR_LOSS = 2.0
# One that the budget cut short counts if it has this share of its pairs.
ENOUGH = 0.6


class Duels:
    """All duels run on the same seeds, so a candidate's rollouts serve in each of its duels."""

    def __init__(self, table: RolloutTable, began: int, pairs: int) -> None:
        self._table, self._read = table, began
        values, seeds = table.values()[:began], table.seed_of()[:began]
        low, high = np.full((2, len(table.seeds)), np.nan)
        np.fmin.at(low, seeds, values)
        np.fmax.at(high, seeds, values)
        self._stakes, self._worst = np.nan_to_num(high - low), np.nanmin(low, initial=math.inf)
        moved = self._stakes > A_FLIP * self._stakes.max()
        order = np.random.default_rng(0).permutation(len(moved))
        steady = order[(~moved & (high > self._worst))[order]].tolist()
        ranked = order[moved[order]].tolist()
        for at, seed in enumerate(steady, 1):
            ranked.insert(at * STEADY_EVERY - 1, seed)
        self._seeds = ranked[:pairs] if table.repeats else list(islice(cycle(ranked), pairs))
        self._values = defaultdict[tuple[Mix, int], list[float]](list)
        self._ordered = Counter[tuple[Mix, int]]()

    def probe(self, holder: Mix, challenger: Mix) -> Probe | None:
        for seed, turn in self._turns():
            for mix in (challenger, holder):
                if max(self._ordered[mix, seed], len(self._values[mix, seed])) <= turn:
                    self._ordered[mix, seed] = turn + 1
                    return Probe(mix, self._table.seeds[seed])
        return None

    def does_as_well(self, holder: Mix, challenger: Mix, last_call: bool) -> bool | None:
        """None while it is undecided. A gap of the challenger's counts as the worst score."""
        self._take_new_rows()
        pairs = [
            (self._values[holder, seed][turn], self._values[challenger, seed][turn])
            for seed, turn in self._turns()
            if turn < min(len(self._values[holder, seed]), len(self._values[challenger, seed]))
        ]
        losses = np.array([a - np.fmax(b, self._worst) for a, b in pairs if not math.isnan(a)])
        loss, error = losses.sum(), math.sqrt((losses**2).sum())
        if loss > 0 and loss >= CLEAR_LOSS * error:
            return False
        if len(pairs) < len(self._seeds) and not last_call:
            return None
        at_stake = self._stakes[self._seeds[: len(pairs)]].sum()
        allowed = min(TUNING.tidy_errors * error, TUNING.tidy_loss * at_stake)
        return bool(len(losses) >= max(ENOUGH * len(self._seeds), 1) and loss <= allowed)

    def _turns(self) -> Iterator[tuple[int, int]]:
        """Each pair's seed, and how often that has come up before."""
        met = Counter[int]()
        for seed in self._seeds:
            yield seed, met[seed]
            met[seed] += 1

    def _take_new_rows(self) -> None:
        table, first = self._table, self._read
        rows = zip(
            table.mixes[first:], table.seed_of()[first:], table.values()[first:], strict=True
        )
        for mix, seed, value in rows:
            self._values[mix, int(seed)].append(float(value))
        self._read = len(table)
