"""An arm is a strategy: it chooses what to screen, what to test, and when to stop."""

import random
from collections.abc import Iterator

from evolve.events import changes, records
from evolve.events.records import Event, SearchEnded
from evolve.loop.planner import Planner
from evolve.loop.state import ArmState
from evolve.measuring.measure import Order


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


class ProposingArm(Arm):
    """One that has a mutator, and so a pool to look after."""

    def __init__(self, state: ArmState) -> None:
        super().__init__(state)
        self.pool, self._swept = state.pool, 0

    def out_of_proposals(self) -> SearchEnded:
        pool = self.pool
        if self.state.budget.candidates_left <= 0:
            reason = "The budget of candidates is used."
        else:
            streak = f"The last {pool.refused_in_a_row} proposals were refused."
            reason = pool.exhausted or f"{streak} {pool.refusals[-1].reason}"
        return SearchEnded(reason=f"{reason} Nothing left is worth a test.")

    def end(self, ended: SearchEnded) -> Iterator[Event]:
        for name in [*self.pool.waiting, *self.pool.screening]:
            yield self.moved(name, "undecided", "The search ended before it was tested.")
        yield ended

    def moved(self, name: str, status: records.Move, reason: str) -> records.Screened:
        rollouts = self.pool.screen.effect(name).rollouts
        gain = self.pool.screen.gain(name) if rollouts else None
        return records.Screened(id=name, status=status, reason=reason, rollouts=rollouts, gain=gain)

    def drop_rivals(self) -> Iterator[Event]:
        """Those of the last KEEP, for its section. Additions to a list are rebased instead."""
        state, pool = self.state, self.pool
        if not state.changes or self._swept == state.generation:
            return
        last, self._swept = state.changes[-1], state.generation
        for name in [*pool.waiting, *pool.screening, *pool.set_aside]:
            candidate = pool.candidates[name]
            proposed, stale = candidate.proposed, candidate.generation < state.generation
            if not stale or proposed.mutation.change[:2] != (last.surface, last.section):
                continue
            if not proposed.added or changes.rebased(proposed, state.champion)[2] == last.value:
                yield self.moved(name, "dropped", f"{last.id} was kept in the same section.")
