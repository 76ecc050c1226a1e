"""Keeps the audit's slots and the mutator busy. It decides nothing about any mutation."""

import math
import time
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import NamedTuple

from evolve.errors import EvolveError
from evolve.events import records
from evolve.events.records import Event, Rollout, Unstarted, Void
from evolve.loop.arms.base import Arm
from evolve.loop.dispatch import Dispatcher, Work
from evolve.loop.intake import Intake
from evolve.loop.outages import waiting
from evolve.loop.outages.lookout import Lookout
from evolve.loop.outages.mutator_watch import MutatorWatch
from evolve.loop.outages.shortfall import shortfall
from evolve.loop.recorder import Recorder
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Instrument, Order
from evolve.mutators.base import Offer

# An open test gets this share of the slots. The screen gets the rest, if it wants them.
TRIAL_SHARE_OF_SLOTS = 0.75
MOST_IDLE_TURNS = 4
# A wait is cut into naps, between which the workspace is watched.
NAP_SECONDS = 2.0


class Drawn(NamedTuple):
    """`began` is the number of results that had come when it was launched."""

    result: Rollout | Unstarted
    began: int = 0


class Scheduler:
    def __init__(
        self, arm: Arm, recorder: Recorder, instrument: Instrument, intake: Intake | None
    ) -> None:
        self._arm, self._state, self._recorder = arm, arm.state, recorder
        self._instrument, self._intake = instrument, intake
        self._dispatcher = Dispatcher[Drawn | Offer](
            arm.state.budget, self._receive, recorder.ledger.sync, instrument.auditor.inline
        )
        self._lookout, self._mutator = Lookout(arm.state), MutatorWatch(arm.state)
        self._probes = arm.state.seen.purposes["probe"]
        self._rechecked: set[str] = set()
        self._check_numbers, self._check_runs = count(), False
        # To run again with the same budget is to say that it must do.
        self._makes_do = shortfall(arm.state) is not None
        self._idle_turns, self._last_row = 0, recorder.seq
        # Nothing is paid for while the state holds news that the loop's steps have not seen.
        self._news = True

    def propose(self) -> None:
        intake, state, budget = self._intake, self._state, self._state.budget
        if self._news or not intake or budget.asking is not None:
            return
        mutator, wanted = intake.mutator, self._arm.proposals_wanted()
        if not wanted or (wanted < mutator.fewest // 2 and state.pool.screening):
            self._record(self._mutator.end())
            return
        if self._mutator.seconds_to_wait:
            return
        brief = intake.brief(int(min(max(wanted, mutator.fewest), budget.candidates_left)))
        if not mutator.slow:
            self._receive(mutator.propose(brief))
            self._news, self._idle_turns = True, 0 if mutator.listed else self._idle_turns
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
            self._fill_or_wait()
            self._dispatcher.collect()
            self._recorder.check_for_edits()
        self._news = False
        self._recorder.tick()
        if failure := self._failure():
            # Work that is under way is paid for, so it is recorded before the halt.
            while self._dispatcher.working:
                self._dispatcher.collect()
            raise EvolveError(self._state.setup.workspace.masker.with_shapes().text(failure))

    def stop(self) -> None:
        """Keep each rollout that has finished, and write off the rest."""
        try:
            self._dispatcher.collect_the_last(wait=self._instrument.auditor.stop())
        finally:
            self._record(self._lookout.stop())
        if lost := self._state.budget.running:
            self._recorder.record(records.Lost(count=lost))

    def _fill_or_wait(self) -> None:
        dispatcher, lookout, budget = self._dispatcher, self._lookout, self._state.budget
        wait = lookout.seconds_to_wait * bool(budget.startable()) or self._mutator.seconds_to_wait
        # Without its mutator, a search would spend its budget on the ideas that it has.
        if wait or self._mutator.outage:
            if not dispatcher.working:
                self._nap(wait)
            return
        if lookout.wants_a_check and not self._check_runs:
            dispatcher.fill(self._check, min(dispatcher.busy + 1, budget.slots))
        if not lookout.checking:
            dispatcher.fill(self._next_work, lookout.pace.slots)
        if not dispatcher.busy and budget.running:
            self._record(lookout.idle(can_check=budget.startable() > 0))

    def _nap(self, seconds: float) -> None:
        began = time.monotonic()
        self._recorder.ledger.sync()
        try:
            waiting.clock.sleep(min(seconds, NAP_SECONDS))
        finally:
            self._recorder.leave_out(time.monotonic() - began)
        self._idle_turns = 0

    def _receive(self, received: Drawn | records.Launched | Offer) -> None:
        if isinstance(received, records.Launched):
            self._recorder.record(received)
        elif isinstance(received, Drawn):
            result, began = received
            self._check_runs &= result.purpose != "check"
            self._record(
                self._lookout.take(result, began) if result.type == "rollout" else [result]
            )
        elif self._intake:
            news = self._mutator.take(received)
            self._record(self._intake.events(received, outage=bool(self._mutator.outage)))
            self._record(news)

    def _record(self, events: Iterable[Event]) -> None:
        for event in events:
            self._recorder.record(event)
            if isinstance(event, Void | Unstarted) and event.purpose == "probe":
                self._probes -= not self._state.search_ended
                self._rechecked.discard(event.seed)

    def _next_work(self, affordable: int) -> Work[Drawn | Offer] | None:
        batch = self._lookout.pace.batch(self._instrument.auditor.batch)
        orders = self._orders(min(batch, affordable))
        return self._work(orders) if orders else None

    def _check(self, affordable: int) -> Work[Drawn | Offer]:
        """The policy that others are measured against, on a seed where it has scored."""
        state, scored = self._state, self._lookout.scored_seeds
        pairs = state.holdout or (state.trial and state.trial.pairs)
        variant = pairs.control if pairs else Variant(state.champion)
        at_hand = list(dict.fromkeys(pairs.seeds)) if pairs else state.setup.panel
        seeds = [seed for seed in at_hand if seed in scored] or at_hand[::-1]
        self._check_runs = True
        return self._work([Order(variant, "check", seeds[next(self._check_numbers) % len(seeds)])])

    def _work(self, orders: list[Order]) -> Work[Drawn | Offer]:
        measure = partial(self._instrument.measure, orders, self._state.budget.launched)
        began = self._lookout.seen
        return Work(
            lambda: (Drawn(result, began) for result in measure()),
            len(orders),
            lambda: (Drawn(order.unstarted()) for order in orders),
        )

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
        if halt := self._lookout.halt or self._mutator.halt:
            return halt
        if not self._makes_do and (halt := shortfall(state)):
            return halt
        errors = state.pool.mutator_errors
        nothing_came = not state.pool.candidates and state.budget.candidates_left <= 0
        if len(errors) >= (1 if nothing_came else most):
            return f"The mutator failed {len(errors)} times in a row. Last: {errors[-1]}"
        idle = self._recorder.seq == self._last_row and not self._dispatcher.working
        self._idle_turns, self._last_row = (self._idle_turns + 1) * idle, self._recorder.seq
        if self._idle_turns > MOST_IDLE_TURNS:
            return "The search has nothing to run, yet has not ended. This is a bug."
        return None
