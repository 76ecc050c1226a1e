"""Runs paid work side by side within a budget, for a search or a study.

Work happens on other threads. Its results are recorded on the calling thread alone.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from evolve.engine.budget import Budget
from evolve.engine.signals import uninterrupted
from evolve.events.records import Launched
from evolve.measuring.auditors.base import NotStarted

# Rollouts that are quicker than this cost less to repeat after a power cut than to sync.
CHEAP_ROLLOUT_SECONDS = 0.25
WAKE_SECONDS = 0.25
# Work that was told to stop has this long to hand in what it had finished.
LAST_CALL_SECONDS = 2.0
IDLE_THREAD_SECONDS = 2.0


class Work[Result](NamedTuple):
    """`run` gives one result for each rollout. Work with no rollouts takes no slot.

    `unstarted` gives the results that take back its charge.
    """

    run: Callable[[], Iterable[Result]]
    rollouts: int = 1
    unstarted: Callable[[], Iterable[Result]] = tuple


class _Threads:
    """A pool of daemon threads. Unlike `ThreadPoolExecutor`, it never delays the process's exit."""

    def __init__(self) -> None:
        self._tasks, self._idle = SimpleQueue[Callable[[], None]](), threading.Semaphore(0)

    def run(self, task: Callable[[], None]) -> None:
        self._tasks.put(task)
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=IDLE_THREAD_SECONDS)
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                task()
                self._idle.release()


class Dispatcher[Result]:
    """Runs work concurrently within a budget.

    `record` must charge the budget. With `inline`, rollouts run on the calling thread.
    """

    def __init__(
        self,
        budget: Budget,
        record: Callable[[Result | Launched], None],
        sync: Callable[[], None],
        inline: bool = False,
    ) -> None:
        self._budget, self._record, self._sync, self._inline = budget, record, sync, inline
        self._busy, self._threads = 0, _Threads()
        # Charged, and not yet started.
        self._reserved: deque[Work[Result]] = deque()
        # Each has whether it frees a slot. None is the end of work that gave too few results.
        self._inbox: SimpleQueue[tuple[bool, Result | BaseException | None]] = SimpleQueue()
        self._arrived: deque[tuple[bool, Result | BaseException | None]] = deque()

    @property
    def working(self) -> bool:
        return bool(self._busy) or self._budget.asking is not None

    @property
    def busy(self) -> int:
        """The slots that are in use."""
        return self._busy

    def fill(
        self, next_work: Callable[[int], Work[Result] | None], slots: int | None = None
    ) -> None:
        """Fill the free slots. `next_work` is told how many rollouts the budget can still cover."""
        budget, slots = self._budget, self._budget.slots if slots is None else slots
        while self._busy + len(self._reserved) < slots and (affordable := budget.startable()):
            if not (work := next_work(affordable)):
                break
            with uninterrupted:
                self._record(Launched(count=work.rollouts, usd=budget.worst))
                self._reserved.append(work)
        cheap = not budget.worst and 0 < budget.rollout_seconds < CHEAP_ROLLOUT_SECONDS
        if self._reserved and not cheap:
            self._sync()
        while self._reserved:
            self.start(self._reserved.popleft())

    def start(self, work: Work[Result]) -> None:
        def attempt() -> None:
            done, ending = 0, None
            try:
                for done, result in enumerate(work.run(), 1):
                    self._inbox.put((done == work.rollouts, result))
            except BaseException as error:
                ending = error
            if ending or done < work.rollouts:
                self._inbox.put((done < work.rollouts, ending))

        self._busy += bool(work.rollouts)
        if work.rollouts and self._inline:
            attempt()
        else:
            self._threads.run(attempt)

    def collect(self, seconds: float = WAKE_SECONDS) -> None:
        """Wait a moment for one result, and take any others that are ready too."""
        with uninterrupted:
            self._collect(seconds)

    def _collect(self, seconds: float) -> None:
        with suppress(Empty):
            self._arrived.append(self._inbox.get(self.working and not self._arrived, seconds))
            self._arrived += (self._inbox.get() for _ in range(self._inbox.qsize()))
        failure = None
        while self._arrived:
            frees_slot, result = self._arrived.popleft()
            self._busy -= frees_slot
            if isinstance(result, BaseException):
                failure = failure or result
            elif result is not None:
                self._record(result)
        if failure:
            raise failure

    def collect_the_last(self, wait: bool) -> None:
        """At a stop, record what has finished. With `wait`, the work has been told to end."""
        while self._reserved:
            for result in self._reserved.popleft().unstarted():
                self._record(result)
        deadline = time.monotonic() + LAST_CALL_SECONDS * wait
        while True:
            with suppress(NotStarted):
                self.collect(max(deadline - time.monotonic(), 0) if self._busy else 0)
            if not self._busy or time.monotonic() >= deadline:
                return
