"""The control arms: `never` changes nothing, and `random` accepts by coin flip."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

import numpy as np

from evolve.events import records
from evolve.events.records import Event, Member, Rollout, Screened, SearchEnded
from evolve.experiments.base import PairedExperiment
from evolve.experiments.proposing import ProposingExperiment
from evolve.experiments.setup import ExperimentSetup
from evolve.policy import Policy
from evolve.proof import statistics
from evolve.proof.final_test import FINAL
from evolve.proof.rules import COIN
from evolve.search.edits import TOO_LARGE, Edits

# Enough tests to show the rate of false passes, without using up a very large budget.
MOST_NULL_TRIALS, NULL_PAIRS = 40, 48
# With no budget of candidates to spread over its tests, the random arm's sets are of this size.
USUAL_SET = 8


class Never(PairedExperiment):
    """Sends the unchanged policy through the search's test, so that every pass is a false one."""

    def _next_steps(self) -> Iterator[Event]:
        pairs, least = self.room // 2, self.sizes.least_pairs
        if not self.baseline or self.search_ended or self.trial or (self.probing and pairs):
            return
        most = min(MOST_NULL_TRIALS, self.contract.budget.candidates or math.inf)
        if self.noiseless:
            yield SearchEnded(
                reason="Every repeat gave the same scores, so there is no noise to measure."
            )
        elif len(self.verdicts) >= most:
            yield SearchEnded(reason=f"The unchanged policy was tested {most:g} times.")
        elif pairs < least:
            yield self._out_of_budget()
        else:
            horizon = min(pairs, max(NULL_PAIRS, 2 * least))
            yield self.opening(FINAL, self.question([], self.setup.search, horizon), [])

    def _summary(self) -> records.ArmFinished:
        tested = (r for test in self.tests for pair in test.measured for r in pair)
        early, later = map(self._by_seed, (self.baseline_block.results.values(), tested))
        moves = [fmean(later[seed]) - fmean(early[seed]) for seed in early if seed in later]
        groups = [
            [self.objective.sign * value for value in early.get(seed, []) + later.get(seed, [])]
            for seed in early | later
        ]
        noise = records.Noise(
            trials=len(self.verdicts),
            false_keeps=sum(verdict.decision.keep for verdict in self.verdicts),
            goal=statistics.spread(groups) if groups else None,
            drift=statistics.interval(np.array(moves), self.sizes.alpha) if moves else None,
        )
        return super()._summary().model_copy(update={"noise": noise})

    def _by_seed(self, rollouts: Iterable[Rollout]) -> dict[str, list[float]]:
        values = ((r.seed, self.objective.value(r.scores)) for r in rollouts)
        return statistics.grouped((seed, value) for seed, value in values if value is not None)


class Random(ProposingExperiment):
    """Measures each proposal, or each set of them as they come, then lets a coin decide."""

    def __init__(self, setup: ExperimentSetup) -> None:
        super().__init__(setup)
        self._latest = defaultdict[str, dict[str, Rollout]](dict)
        self._pairs = self.sizes.replicate * self.sizes.replicates

    def apply(self, event: Event) -> None:
        super().apply(event)
        scored = isinstance(event, Rollout) and self.objective.value(event.scores) is not None
        if isinstance(event, Rollout) and scored and event.purpose != "holdout":
            self._latest[event.policy][event.seed] = event

    @property
    def parent(self) -> Policy:
        return self.champion

    @property
    def reserved(self) -> int:
        return self._set_aside()

    def shown_rollouts(self) -> list[Rollout]:
        return list(self._latest[self.champion.hash].values())

    def proposals_wanted(self) -> int:
        idle = self.baseline and not self.search_ended and not self.trial
        affordable = idle and self.supplied and self.room >= 2 * self._pairs
        return max(self._set_size - len(self.proposals.having("screening")), 0) if affordable else 0

    def _next_steps(self) -> Iterator[Event]:
        if self.baseline and not self.search_ended and not self.trial:
            yield from self._toss_or_end()
        if self.search_ended and not self.holdout and self.champion.hash != self.setup.start.hash:
            yield self.last_look()

    def _toss_or_end(self) -> Iterator[Event]:
        waiting = self.proposals.having("screening")
        if (self.probing and self.room > 0) or self.budget.asking is not None:
            return
        if self.room < 2 * self._pairs:
            for name in waiting:
                reason = "The search ended before it was tested."
                yield Screened(id=name, status="undecided", reason=reason)
            yield self._out_of_budget()
        elif waiting and not (self.proposer and self.proposer.wanted):
            edits = Edits(self.champion, self.contract.caps)
            for name in waiting:
                edits.add(self.proposals.by_id[name])
            if members := [Member(id=name) for name in edits.fitting(waiting)[: self._set_size]]:
                question = self.question(members, self.setup.search, self._pairs)
                yield self.opening(COIN, question, members)
            else:
                yield Screened(id=waiting[0], status="dropped", reason=TOO_LARGE)
        elif not self.supplied:
            yield self._out_of_proposals()

    def _set_aside(self) -> int:
        whole = self.budget.rollouts + self.budget.remaining()[0]
        return 2 * self.sizes.holdout_pairs(whole, self.noiseless)

    @property
    def _set_size(self) -> int:
        """Large enough for the arm to get through as many proposals as the search may."""
        if self.setup.keep == "single":
            return 1
        candidates = self.contract.budget.candidates
        tests = max((self.sizes.rollouts - self.sizes.baseline) // (2 * self._pairs) - 1, 1)
        return math.ceil(candidates / tests) if candidates else USUAL_SET
