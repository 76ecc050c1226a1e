"""The loop: decide, propose, launch rollouts, record what comes back."""

import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from evolve.errors import EvolveError
from evolve.events import records
from evolve.events.records import Event, Rollout
from evolve.loop.arms.base import Arm
from evolve.loop.intake import Intake
from evolve.loop.recorder import Recorder
from evolve.loop.state import ArmState
from evolve.measuring.measure import Instrument
from evolve.protocol import Job
from evolve.selection.blocks import Order
from evolve.workspace.loading import Workspace
from evolve.workspace.watch import Watch

Observer = Callable[[ArmState, Event], None]
Work = Callable[[], Iterable[Event]]

# Rollouts that are quicker than this cost less to repeat after a power cut than to sync.
CHEAP_ROLLOUT_SECONDS = 0.25
WAKE_SECONDS = 0.5
_WEIGHTY = (records.TrialClosed, records.Changed, records.HoldoutOpened, records.ArmFinished)


class Engine:
    """Runs one arm. Work happens on other threads, but only this one records or decides."""

    def __init__(
        self,
        workspace: Workspace,
        arm: Arm,
        recorder: Recorder,
        instrument: Instrument,
        intake: Intake | None,
        watch: Watch,
        observer: Observer,
    ) -> None:
        self._arm, self._state, self._recorder = arm, arm.state, recorder
        self._instrument, self._intake, self._watch, self._observer = (
            instrument,
            intake,
            watch,
            observer,
        )
        self._seeds = {seed.id: seed for seed in workspace.seeds}
        self._slots = workspace.contract.audit.concurrency
        self._busy = 0
        self._inbox: SimpleQueue[tuple[int, Iterable[Event] | BaseException]] = SimpleQueue()

    def run(self) -> None:
        state, idle = self._state, 0
        while not state.finished:
            recorded = self._recorder.seq
            self._recorder.tick()
            if failure := self._arm.failure():
                self._drain()
                raise EvolveError(failure)
            self._record(self._arm.decisions())
            if not self._propose():
                self._launch()
                self._collect()
            idle = idle + 1 if self._recorder.seq == recorded and not self._working else 0
            if idle > 3:
                raise EvolveError(
                    "The search has nothing to run, yet has not ended. This is a bug."
                )

    @property
    def _working(self) -> bool:
        return bool(self._busy) or self._state.budget.asking is not None

    def _record(self, events: Iterable[Event]) -> None:
        for event in events:
            if weighty := isinstance(event, _WEIGHTY):
                self._check_for_edits(now=True)
                self._recorder.ledger.sync()
            self._recorder.record(event)
            if weighty or isinstance(event, records.TrialOpened):
                self._recorder.ledger.sync()
            self._observer(self._state, event)

    def _propose(self) -> bool:
        """Ask the mutator, if the arm wants more. True if that has changed the state already."""
        intake, budget = self._intake, self._state.budget
        if not intake or budget.asking is not None or not (wanted := self._arm.proposals_wanted()):
            return False
        mutator = intake.mutator
        if wanted < mutator.fewest // 2 and self._state.screening:
            return False
        brief = intake.brief(int(min(max(wanted, mutator.fewest), budget.candidates_left)))
        if not mutator.slow:
            self._record(intake.events(mutator.propose(brief), brief.champion))
            return True
        reserve = mutator.worst_usd(brief)
        holdout = 2 * self._arm.holdout_reserve(budget.rollouts + budget.outlook()[0])
        if reserve > budget.usd_unreserved - holdout * budget.rollout_usd and reserve:
            if not self._busy:
                reason = "The budget of usd cannot cover another call to the mutator."
                self._record([records.Answered(exhausted=reason)])
            return not self._busy
        self._record([records.Asked(usd=reserve)])
        self._recorder.ledger.sync()
        self._start(lambda: intake.events(mutator.propose(brief), brief.champion), slots=0)
        return False

    def _launch(self) -> None:
        budget = self._state.budget
        launched: list[Work] = []
        while self._busy + len(launched) < self._slots and (affordable := budget.startable()):
            if not (orders := self._arm.orders(min(self._instrument.batch, affordable))):
                break
            launched.append(self._work(orders, first=budget.rollouts))
            self._record([records.Launched(count=len(orders), usd=budget.worst)])
        if launched and (budget.worst or not 0 < budget.rollout_seconds < CHEAP_ROLLOUT_SECONDS):
            self._recorder.ledger.sync()
        for work in launched:
            self._start(work, slots=1)

    def _work(self, orders: list[Order], first: int) -> Work:
        setup, policy = self._state.setup, self._arm.policy_for(orders[0])
        shared: dict[str, Any] = {
            "policy": policy.hash,
            "epoch": setup.epoch,
            "generation": self._state.generation,
        }
        jobs = [self._job(order, first + offset) for offset, order in enumerate(orders)]
        return lambda: [
            Rollout(
                purpose=o.purpose,
                seed=o.seed,
                on=o.on,
                trial=o.trial,
                slot=o.slot,
                **shared,
                **measured,
            )
            for o, measured in zip(orders, self._instrument.measure(policy, jobs), strict=True)
        ]

    def _job(self, order: Order, number: int) -> Job:
        seed, rng = (
            self._seeds[order.seed],
            zlib.crc32(f"{self._state.setup.rng} {number}".encode()),
        )
        name = f"{self._recorder.run}-{self._recorder.arm}-{number}"
        return Job(id=name, seed=seed.id, text=seed.text, metadata=seed.metadata, rng=rng)

    def _start(self, work: Work, slots: int) -> None:
        def attempt() -> None:
            try:
                self._inbox.put((slots, work()))
            except BaseException as error:
                self._inbox.put((slots, error))

        self._busy += slots
        if slots and self._instrument.inline:
            attempt()
        else:
            threading.Thread(target=attempt, daemon=True).start()

    def _collect(self) -> None:
        """Wait for one piece of work, and take any others that are ready too."""
        with suppress(Empty):
            arrived = [self._inbox.get(self._working, WAKE_SECONDS)]
            arrived += [self._inbox.get() for _ in range(self._inbox.qsize())]
            self._recorder.tick()
            for slots, events in sorted(
                arrived, key=lambda item: isinstance(item[1], BaseException)
            ):
                self._busy -= slots
                if isinstance(events, BaseException):
                    raise events
                self._record(events)
        self._check_for_edits(now=False)

    def _drain(self) -> None:
        """Work that is under way is paid for, so it is recorded before a halt."""
        while self._working:
            self._collect()

    def _check_for_edits(self, now: bool) -> None:
        live = self._state.champion if self._arm.live else self._state.setup.start
        self._watch.check(live.hash, now=now)
