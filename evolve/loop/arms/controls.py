"""The control arms: `never` changes nothing, and `random` accepts by coin flip."""

import math
from collections.abc import Iterator

from evolve.events.records import Event, Member, SearchEnded
from evolve.loop.arms.base import LoneArm, ProposingArm
from evolve.loop.arms.single import FUTILITY
from evolve.loop.compatible import TOO_LARGE, Compatible
from evolve.proof.boundary import Prior
from evolve.proof.rules import COIN

# Enough tests to show the rate of false KEEPs, without using up a very large budget.
MOST_NULL_TRIALS = 40
# With no budget of candidates to spread over its tests, the random arm's sets are of this size.
USUAL_SET = 8


class NeverArm(LoneArm):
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
            gain = self.screen.scale / math.sqrt(2)
            horizon = min(pairs, self.planner.pairs_for(gain))
            yield self.sequential([], horizon, Prior(gain, gain / 2, FUTILITY))


class RandomArm(ProposingArm):
    """Measures each proposal, or each set of them as they come, then lets a coin decide."""

    def proposals_wanted(self) -> int:
        state = self.state
        idle = state.baseline and not state.search_ended
        affordable = idle and state.supplied and state.room >= 2 * self._pairs
        return max(self._set_size - len(self.pool.screening), 0) if affordable else 0

    def search(self) -> Iterator[Event]:
        state = self.state
        if state.trial or (state.probing and state.room > 0):
            return
        yield from self.drop_rivals()
        if state.room < 2 * self._pairs:
            yield from self.end(self.out_of_budget())
        elif self.pool.screening and not self.proposals_wanted():
            fitting = Compatible(state).among(self.pool.screening)[: self._set_size]
            if fitting:
                yield self.planner.trial(COIN, [Member(id=n) for n in fitting], self._pairs)
            else:
                yield self.moved(self.pool.screening[0], "dropped", TOO_LARGE)
        elif not state.supplied:
            yield self.out_of_proposals()

    @property
    def _set_size(self) -> int:
        """Large enough for the arm to get through as many proposals as the gate may."""
        state, candidates = self.state, self.state.contract.budget.candidates
        if state.setup.keep == "single":
            return 1
        tests = max((self.sizes.rollouts - self.sizes.baseline) // (2 * self._pairs) - 1, 1)
        return math.ceil(candidates / tests) if candidates else USUAL_SET

    @property
    def _pairs(self) -> int:
        return self.sizes.replicate * self.sizes.replicates
