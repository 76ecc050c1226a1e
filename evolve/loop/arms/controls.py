"""The control arms: `never` changes nothing, and `random` accepts by coin flip."""

import math
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from evolve.events import records
from evolve.events.records import Event, SearchEnded
from evolve.loop.arms.base import Arm
from evolve.loop.arms.search import HOPELESS
from evolve.selection import statistics

# Enough tests to show the rate of false KEEPs, without using up a very large budget.
MOST_NULL_TRIALS = 40


class NeverArm(Arm):
    """Sends the unchanged policy through the gate, so that every KEEP is a false one."""

    def holdout_reserve(self, rollouts: int) -> int:
        return 0

    def search(self) -> Iterator[Event]:
        state, pairs = self.state, self.room() // 2
        if state.trial or (self.probing and pairs):
            return
        most = min(MOST_NULL_TRIALS, self.contract.budget.candidates or math.inf)
        if state.noiseless:
            yield SearchEnded(reason="Every repeat gave the same scores: the audit has no noise.")
        elif len(state.verdicts) >= most:
            yield SearchEnded(reason=f"The unchanged policy was tested {most:g} times.")
        elif pairs < self.sizes.least_pairs:
            yield self.out_of_budget()
        else:
            hope = state.screen.scale / math.sqrt(2)
            yield self.sequential_trial(
                None, min(pairs, self.pairs_for(hope)), hope, hope / 2, HOPELESS
            )

    def summary(self) -> records.ArmFinished:
        state, objective = self.state, self.objective
        values = (
            (r.seed, objective.value(r.scores)) for r in state.baseline_block.results.values()
        )
        early = statistics.grouped((seed, value) for seed, value in values if value is not None)
        moves = [
            fmean(state.later[seed]) - fmean(early[seed]) for seed in early if seed in state.later
        ]
        groups = [
            [objective.sign * value for value in early.get(seed, []) + state.later.get(seed, [])]
            for seed in early | state.later
        ]
        noise = records.Noise(
            trials=len(state.verdicts),
            false_keeps=sum(verdict.decision.keep for verdict in state.verdicts),
            goal=statistics.spread(groups) if groups else None,
            drift=statistics.interval(np.array(moves), self.sizes.alpha) if moves else None,
        )
        return super().summary().model_copy(update={"noise": noise})


class RandomArm(Arm):
    """Measures each proposal for its replicates, then lets a coin decide."""

    def proposals_wanted(self) -> int:
        state = self.state
        idle = state.baseline and not state.search_ended and not state.screening
        return int(bool(idle) and self.supplied and self.room() >= 2 * self._pairs)

    def search(self) -> Iterator[Event]:
        state = self.state
        if state.trial or (self.probing and self.room() > 0):
            return
        yield from self.drop_stale()
        if self.room() < 2 * self._pairs:
            yield from self.end(self.out_of_budget())
        elif state.screening:
            yield self.even_trial(state.screening[0], "coin", self._pairs)
        elif not self.supplied:
            yield self.out_of_proposals()

    @property
    def _pairs(self) -> int:
        return self.sizes.replicate * self.setup.replicate
