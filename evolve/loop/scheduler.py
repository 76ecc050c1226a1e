"""Keeps the audit's slots and the mutator busy. It decides nothing about any mutation."""

import math
from functools import partial

from evolve.errors import EvolveError
from evolve.events import records
from evolve.loop.arms.base import Arm
from evolve.loop.dispatch import Dispatcher, Work
from evolve.loop.intake import Intake
from evolve.loop.recorder import Recorder
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Instrument, Order
from evolve.mutators.base import Offer

# An open test gets this share of the slots. The screen gets the rest, if it wants them.
TRIAL_SHARE_OF_SLOTS = 0.75
MOST_IDLE_TURNS = 4

Result = records.Rollout | records.Unstarted | Offer


class Scheduler:
    def __init__(
        self, arm: Arm, recorder: Recorder, instrument: Instrument, intake: Intake | None
    ) -> None:
        self._arm, self._state, self._recorder = arm, arm.state, recorder
        self._instrument, self._intake = instrument, intake
        self._dispatcher = Dispatcher[Result](
            arm.state.budget, self._receive, recorder.ledger.sync, instrument.auditor.inline
        )
        self._probes = arm.state.seen.purposes["probe"]
        self._rechecked: set[str] = set()
        self._idle_turns, self._last_row = 0, recorder.seq
        # Nothing is paid for while the state holds news that the loop's steps have not seen.
        self._news = True

    def propose(self) -> None:
        intake, state, budget = self._intake, self._state, self._state.budget
        if self._news or not intake or budget.asking is not None:
            return
        mutator, wanted = intake.mutator, self._arm.proposals_wanted()
        if not wanted or (wanted < mutator.fewest // 2 and state.pool.screening):
            return
        brief = intake.brief(int(min(max(wanted, mutator.fewest), budget.candidates_left)))
        if not mutator.slow:
            self._receive(mutator.propose(brief))
            self._news = True
            return
        reserve, holdout = mutator.worst_usd(brief), budget.outlook()[0] - state.room
        if not reserve or reserve <= budget.usd_unreserved - holdout * budget.rollout_usd:
            self._recorder.record(records.Asked(usd=reserve))
            self._dispatcher.start(Work(lambda: [mutator.propose(brief)], rollouts=0))
        elif not self._dispatcher.working:
            reason = "The budget of usd cannot cover another call to the mutator."
            self._recorder.record(records.Answered(exhausted=reason))
            self._news = True

    def run_rollouts(self) -> None:
        """Fill the free slots, and wait for a result."""
        if not self._news:
            self._dispatcher.fill(self._next_work)
            self._dispatcher.collect()
            self._recorder.check_for_edits()
        self._news = False
        self._recorder.tick()
        if failure := self._failure():
            # Work that is under way is paid for, so it is recorded before the halt.
            while self._dispatcher.working:
                self._dispatcher.collect()
            raise EvolveError(failure)

    def stop(self) -> None:
        """Keep each rollout that has finished, and write off the rest."""
        self._dispatcher.collect_the_last(wait=self._instrument.auditor.stop())
        if lost := self._state.budget.running:
            self._recorder.record(records.Lost(count=lost))

    def _receive(self, result: Result | records.Launched) -> None:
        if not isinstance(result, Offer):
            self._recorder.record(result)
        elif self._intake:
            self._recorder.record_all(self._intake.events(result))

    def _next_work(self, affordable: int) -> Work[Result] | None:
        orders = self._orders(min(self._instrument.auditor.batch, affordable))
        if not orders:
            return None
        measure = partial(self._instrument.measure, orders, self._state.budget.launched)
        return Work(measure, len(orders), lambda: map(Order.unstarted, orders))

    def _orders(self, most: int) -> list[Order]:
        """Up to `most` rollouts of one variant to start now."""
        state, panel, champion = self._state, self._state.setup.panel, Variant(self._state.champion)
        if state.search_ended and not state.holdout:
            seeds = [seed for seed in state.unchecked if seed not in self._rechecked][:most]
            self._rechecked.update(seeds)
            return [Order(champion, "probe", seed, state.generation) for seed in seeds]
        if state.search_ended:
            return state.holdout.orders(most) if state.holdout else []
        if not state.baseline and (slots := state.baseline_block.take(most)):
            return [Order(champion, "baseline", panel[s % len(panel)], slot=s) for s in slots]
        if state.probing and self._probes < state.setup.sizes.probes:
            self._probes += 1
            return [Order(champion, "probe", panel[self._probes % len(panel)], state.generation)]
        pairs = state.trial.pairs if state.trial and not state.overdrawn else None
        share = math.ceil(state.budget.slots * TRIAL_SHARE_OF_SLOTS) * most
        if pairs and pairs.running < share and (orders := pairs.orders(most)):
            return orders
        if order := self._arm.screening_order():
            return [order]
        return pairs.orders(most) if pairs else []

    def _failure(self) -> str | None:
        """Why the run must halt: the audit or the mutator keeps failing."""
        state, most = self._state, self._state.contract.stop.failures_in_a_row
        failed = state.failures.in_a_row
        # Mutations may be to blame, until the champion fails alone or has had time to run.
        enough = most + 2 * state.budget.slots * all(rollout.on for rollout in failed)
        if len(failed) >= enough:
            last = failed[-1]
            cause = (
                f"{last.gap}: {last.note}" if last.gap else f"no score for {state.objective.goal}"
            )
            return f"{most} rollouts in a row failed. The last was {cause}"
        errors = state.pool.mutator_errors
        nothing_came = not state.pool.candidates and state.budget.candidates_left <= 0
        if len(errors) >= (1 if nothing_came else most):
            return f"The mutator failed {len(errors)} times in a row. Last: {errors[-1]}"
        idle = self._recorder.seq == self._last_row and not self._dispatcher.working
        self._idle_turns, self._last_row = (self._idle_turns + 1) * idle, self._recorder.seq
        if self._idle_turns > MOST_IDLE_TURNS:
            return "The search has nothing to run, yet has not ended. This is a bug."
        return None
