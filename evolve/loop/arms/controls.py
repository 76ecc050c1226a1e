"""The control arms: `never` changes nothing, and `random` accepts by coin flip."""

import math
from collections.abc import Iterator

from evolve.events.records import Event, SearchEnded
from evolve.loop.arms.base import Arm, ProposingArm
from evolve.loop.arms.single import FUTILITY
from evolve.selection.boundary import Prior
from evolve.selection.rules import COIN, SEQUENTIAL

# Enough tests to show the rate of false KEEPs, without using up a very large budget.
MOST_NULL_TRIALS = 40


class NeverArm(Arm):
    """Sends the unchanged policy through the gate, so that every KEEP is a false one."""

    def search(self) -> Iterator[Event]:
        state, pairs = self.state, self.state.room // 2
        if state.trial or (state.probing and pairs):
            return
        most = min(MOST_NULL_TRIALS, state.contract.budget.candidates or math.inf)
        if state.noiseless:
            yield SearchEnded(reason="Every repeat gave the same scores: the audit has no noise.")
        elif len(state.verdicts) >= most:
            yield SearchEnded(reason=f"The unchanged policy was tested {most:g} times.")
        elif pairs < self.sizes.least_pairs:
            yield self.out_of_budget()
        else:
            gain = state.pool.screen.scale / math.sqrt(2)
            horizon = min(pairs, self.planner.pairs_for(gain))
            yield self.planner.trial(SEQUENTIAL, None, horizon, Prior(gain, gain / 2, FUTILITY))


class RandomArm(ProposingArm):
    """Measures each proposal for its replicates, then lets a coin decide."""

    def proposals_wanted(self) -> int:
        state = self.state
        idle = state.baseline and not state.search_ended and not self.pool.screening
        return int(bool(idle) and state.supplied and state.room >= 2 * self._pairs)

    def search(self) -> Iterator[Event]:
        state = self.state
        if state.trial or (state.probing and state.room > 0):
            return
        yield from self.drop_rivals()
        if state.room < 2 * self._pairs:
            yield from self.end(self.out_of_budget())
        elif self.pool.screening:
            yield self.planner.trial(COIN, self.pool.screening[0], self._pairs)
        elif not state.supplied:
            yield self.out_of_proposals()

    @property
    def _pairs(self) -> int:
        return self.sizes.replicate * self.sizes.replicates
