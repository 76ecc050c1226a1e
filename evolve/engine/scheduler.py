"""Keeps the audit's slots and the mutator busy. It decides nothing about any mutation."""

import time
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import NamedTuple

from evolve.common.errors import EvolveError
from evolve.engine.dispatch import Dispatcher, Work
from evolve.engine.experiment import Experiment
from evolve.engine.outages import backoff
from evolve.engine.outages.breaker import BreakerState, CircuitBreaker
from evolve.engine.outages.mutator_watch import MutatorWatch
from evolve.engine.recorder import Recorder
from evolve.events import records
from evolve.events.records import Event, Rollout, Unstarted
from evolve.measuring.measure import Order, RolloutRunner
from evolve.mutators.base import Offer

MOST_IDLE_TURNS = 4
# A wait is cut into naps, between which the workspace is watched.
NAP_SECONDS = 2.0


class Drawn(NamedTuple):
    """`began` is the number of results that had come when it was launched."""

    result: Rollout | Unstarted
    began: int = 0


class Scheduler:
    def __init__(self, experiment: Experiment, recorder: Recorder, runner: RolloutRunner) -> None:
        self._experiment, self._recorder, self._runner = experiment, recorder, runner
        self._dispatcher = Dispatcher[Drawn | Offer](
            experiment.budget, self._receive, recorder.ledger.sync, runner.auditor.inline
        )
        self._breaker, self._mutator = CircuitBreaker(experiment), MutatorWatch(experiment)
        self._check_numbers, self._check_runs = count(), False
        # If a run is resumed with no more budget, its test is decided on the rollouts that it has.
        self._accepts_shortfall = experiment.shortfall() is not None
        self._accepts_objection = experiment.objection() is not None
        self._idle_turns, self._last_row = 0, recorder.seq
        # Set while there are events that the experiment has not decided on. No paid work starts
        # then.
        self._news = True

    def ask_the_mutator(self) -> None:
        proposer, budget = self._experiment.proposer, self._experiment.budget
        if self._news or not proposer or budget.asking is not None:
            return
        if not proposer.wanted:
            self._record(self._mutator.end())
            return
        if self._mutator.seconds_to_wait:
            return
        mutator, brief = proposer.mutator, proposer.brief()
        if not mutator.slow:
            self._receive(mutator.propose(brief))
            self._news, self._idle_turns = True, 0 if mutator.listed else self._idle_turns
            return
        reserve = mutator.worst_usd(brief)
        spare = budget.usd_unreserved - proposer.reserved * budget.rollout_usd
        has_tokens = mutator.max_tokens <= budget.mutator_tokens_left
        if has_tokens and (not reserve or reserve <= spare):
            self._recorder.record(records.Asked(usd=reserve))
            self._dispatcher.start(Work(lambda: [mutator.propose(brief)], rollouts=0))
        elif not self._dispatcher.working:
            limit = "usd" if has_tokens else "mutator_tokens"
            reason = f"`budget.{limit}` cannot cover another call to the mutator."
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
            raise EvolveError(self._experiment.workspace.masker.with_shapes().text(failure))

    def stop(self) -> None:
        """Keep each rollout that has finished, and write off the rest."""
        try:
            self._dispatcher.collect_the_last(wait=self._runner.auditor.stop())
        finally:
            self._record(self._breaker.stop())
        if lost := self._experiment.budget.running:
            self._recorder.record(records.Lost(count=lost))

    def _fill_or_wait(self) -> None:
        dispatcher, breaker, budget = self._dispatcher, self._breaker, self._experiment.budget
        wait = breaker.seconds_to_wait * bool(budget.startable()) or self._mutator.seconds_to_wait
        # Without its mutator, a search would spend its budget on the ideas that it has.
        if wait or self._mutator.outage:
            if not dispatcher.working:
                self._nap(wait)
            return
        if breaker.wants_a_check and not self._check_runs:
            dispatcher.fill(self._check, min(dispatcher.busy + 1, budget.slots))
        if breaker.state is BreakerState.CLOSED:
            dispatcher.fill(self._next_work, breaker.concurrency.slots)
        if not dispatcher.busy and budget.running:
            self._record(breaker.idle(can_check=budget.startable() > 0))

    def _nap(self, seconds: float) -> None:
        began = time.monotonic()
        self._recorder.ledger.sync()
        try:
            backoff.clock.sleep(min(seconds, NAP_SECONDS))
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
                self._breaker.take(result, began) if result.type == "rollout" else [result]
            )
        elif proposer := self._experiment.proposer:
            news = self._mutator.take(received)
            self._record(proposer.events(received, outage=bool(self._mutator.outage)))
            self._record(news)

    def _record(self, events: Iterable[Event]) -> None:
        for event in events:
            self._recorder.record(event)

    def _next_work(self, affordable: int) -> Work[Drawn | Offer] | None:
        batch = self._breaker.concurrency.batch(self._runner.auditor.batch)
        orders = self._experiment.orders(min(batch, affordable))
        return self._work(orders) if orders else None

    def _check(self, affordable: int) -> Work[Drawn | Offer]:
        checks = self._experiment.health_checks(self._breaker.scored_seeds)
        self._check_runs = True
        return self._work([checks[next(self._check_numbers) % len(checks)]])

    def _work(self, orders: list[Order]) -> Work[Drawn | Offer]:
        measure = partial(self._runner.measure, orders, self._experiment.budget.launched)
        began = self._breaker.results
        return Work(
            lambda: (Drawn(result, began) for result in measure()),
            len(orders),
            lambda: (Drawn(order.unstarted()) for order in orders),
        )

    def _failure(self) -> str | None:
        """Why the run must halt: the audit or the mutator keeps failing."""
        experiment = self._experiment
        if halt := self._breaker.halt or self._mutator.halt:
            return halt
        if not self._accepts_shortfall and (halt := experiment.shortfall()):
            return halt
        if not self._accepts_objection and (halt := experiment.objection()):
            return halt
        if experiment.proposer and (halt := experiment.proposer.failure):
            return halt
        idle = self._recorder.seq == self._last_row and not self._dispatcher.working
        self._idle_turns, self._last_row = (self._idle_turns + 1) * idle, self._recorder.seq
        if self._idle_turns > MOST_IDLE_TURNS:
            return "The search has nothing to run, yet has not ended. This is a bug."
        return None
