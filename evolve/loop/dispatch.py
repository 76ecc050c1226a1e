"""Runs paid work side by side within a budget, for a search or a study.

Work happens on other threads. Its results are recorded on the calling thread alone.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from evolve.events.records import Launched
from evolve.loop.budget import Budget

# Rollouts that are quicker than this cost less to repeat after a power cut than to sync.
CHEAP_ROLLOUT_SECONDS = 0.25
WAKE_SECONDS = 0.5


class Work[Result](NamedTuple):
    """`run` gives one result for each rollout. Work with no rollouts takes no slot."""

    run: Callable[[], Iterable[Result]]
    rollouts: int = 1


class Dispatcher[Result]:
    """`record` must charge the budget. With `inline`, rollouts run on the calling thread."""

    def __init__(
        self,
        budget: Budget,
        record: Callable[[Result | Launched], None],
        sync: Callable[[], None],
        inline: bool = False,
    ) -> None:
        self._budget, self._record, self._sync, self._inline = budget, record, sync, inline
        self._busy = 0
        self._inbox: SimpleQueue[tuple[bool, Result | BaseException]] = SimpleQueue()

    @property
    def working(self) -> bool:
        return bool(self._busy) or self._budget.asking is not None

    def fill(self, next_work: Callable[[int], Work[Result] | None]) -> None:
        """Fill the free slots. `next_work` is told how many rollouts the budget can still cover."""
        budget, reserved = self._budget, list[Work[Result]]()
        while self._busy + len(reserved) < budget.slots and (affordable := budget.startable()):
            if not (work := next_work(affordable)):
                break
            reserved.append(work)
            self._record(Launched(count=work.rollouts, usd=budget.worst))
        if reserved and (budget.worst or not 0 < budget.rollout_seconds < CHEAP_ROLLOUT_SECONDS):
            self._sync()
        for work in reserved:
            self.start(work)

    def start(self, work: Work[Result]) -> None:
        def attempt() -> None:
            try:
                for done, result in enumerate(work.run(), 1):
                    self._inbox.put((done == work.rollouts, result))
            except BaseException as error:
                self._inbox.put((bool(work.rollouts), error))

        self._busy += bool(work.rollouts)
        if work.rollouts and self._inline:
            attempt()
        else:
            threading.Thread(target=attempt, daemon=True).start()

    def collect(self) -> None:
        """Wait a moment for one result, and take any others that are ready too."""
        arrived = []
        with suppress(Empty):
            arrived.append(self._inbox.get(self.working, WAKE_SECONDS))
            arrived += [self._inbox.get() for _ in range(self._inbox.qsize())]
        for frees_slot, result in sorted(arrived, key=lambda r: isinstance(r[1], BaseException)):
            self._busy -= frees_slot
            if isinstance(result, BaseException):
                raise result
            self._record(result)
