"""An arm is a strategy: it chooses what to screen, what to test, and when to stop."""

import math
import random
from collections.abc import Iterator
from typing import cast

from evolve.events import changes, records
from evolve.events.records import Event, Member, SearchEnded, TrialOpened
from evolve.loop.planner import Planner
from evolve.loop.state import ArmState
from evolve.measuring.measure import Order
from evolve.proof.boundary import Prior
from evolve.proof.rules import SEQUENTIAL
from evolve.search.single_screen import SingleScreen


class Arm:
    def __init__(self, state: ArmState) -> None:
        self.state, self.sizes = state, state.setup.sizes
        self.rng = random.Random(f"{state.setup.rng} {state.budget.rollouts}")
        self.planner = Planner(state, self.rng)

    def choose_next(self) -> Iterator[Event]:
        if self.state.baseline and not self.state.search_ended:
            yield from self.search()

    def search(self) -> Iterator[Event]:
        """Open the next test, or end the search."""
        raise NotImplementedError

    def proposals_wanted(self) -> int:
        return 0

    def screening_order(self) -> Order | None:
        return None

    def out_of_budget(self) -> SearchEnded:
        binding = self.state.budget.outlook()[1]
        return SearchEnded(reason=f"The budget of {binding} has no room for another test.")


class LoneArm(Arm):
    """One that tests at most one mutation at a time, on the seeds that vary most."""

    def __init__(self, state: ArmState) -> None:
        super().__init__(state)
        self.screen = cast(SingleScreen, state.pool.screen)

    def sequential(
        self, members: list[Member], horizon: int, prior: Prior, retries: int = 0
    ) -> TrialOpened:
        chances = self.screen.stats.testing_chances(self.state.setup.search)
        return self.planner.trial(SEQUENTIAL, members, horizon, prior, chances, retries)


class ProposingArm(Arm):
    """One that has a mutator, and so a pool to look after."""

    # Whether a new champion would bring better proposals. It does not when they come from a list.
    mutator_adapts = True

    def __init__(self, state: ArmState) -> None:
        super().__init__(state)
        self.pool, self._swept = state.pool, 0

    @property
    def informed(self) -> bool:
        """Whether enough of the baseline is in to show the mutator what fails."""
        baseline = self.state.baseline_block
        return len(baseline.results) >= self.sizes.panel * (1 if baseline.unstarted else 0.5)

    def out_of_proposals(self) -> SearchEnded:
        pool = self.pool
        if self.state.budget.candidates_left <= 0:
            reason = "The budget of candidates is used."
        else:
            streak = f"The last {pool.refused_in_a_row} proposals were refused."
            reason = pool.exhausted or f"{streak} {pool.refusals[-1].reason}"
        return SearchEnded(reason=f"{reason} Nothing left is worth a test.")

    def nothing_to_seek(self) -> SearchEnded | None:
        state, stop, objective = self.state, self.state.contract.stop, self.state.objective
        measured = state.baseline.dimensions if state.baseline else {}
        if measured and (unmeasured := [n for n in objective.critical if n not in measured]):
            return SearchEnded(
                reason=f"The critical {unmeasured[0]} is unmeasured: no KEEP is safe."
            )
        wanted = math.inf if stop.goal is None else objective.sign * stop.goal
        if state.seen.level is not None and state.seen.level >= wanted:
            return SearchEnded(
                reason=f"{objective.goal} reached {stop.goal:g} on the search seeds."
            )
        return None

    def out_of_patience(self) -> SearchEnded | None:
        if self.pool.lost_since_keep >= (
            self.state.contract.stop.candidates_without_keep or math.inf
        ):
            return SearchEnded(
                reason=f"{self.pool.lost_since_keep} candidates in a row brought no KEEP."
            )
        return None

    def end(self, ended: SearchEnded) -> Iterator[Event]:
        for name in [*self.pool.waiting, *self.pool.screening]:
            yield self.moved(name, "undecided", "The search ended before it was tested.")
        yield ended

    def moved(self, name: str, status: records.Move, reason: str) -> records.Screened:
        gain, rollouts = self.pool.screen.estimate(name)
        return records.Screened(id=name, status=status, reason=reason, rollouts=rollouts, gain=gain)

    def drop_rivals(self) -> Iterator[Event]:
        """Those that wanted a section which a KEEP took. Additions to a list stay."""
        state, pool = self.state, self.pool
        fresh, self._swept = state.changes[self._swept :], len(state.changes)
        for last in fresh:
            for name in [*pool.waiting, *pool.screening, *pool.set_aside]:
                candidate = pool.candidates[name]
                proposed, stale = (
                    candidate.proposed,
                    candidate.generation <= state.changes.index(last),
                )
                if not stale or proposed.mutation.change[:2] != last.place:
                    continue
                if not proposed.added or changes.rebased(proposed, state.champion)[2] == last.value:
                    yield self.moved(name, "dropped", f"{last.id} was kept in the same section.")
