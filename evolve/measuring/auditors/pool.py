"""A pool of long-lived workers, each with several job slots.

They start on demand, and are replaced.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from evolve.common.errors import EvolveError

# After a start has failed, none is tried for this long.
RETRY_SECONDS = 2.0


class PoolMember(Protocol):
    @property
    def seats(self) -> int:
        """The jobs that it can hold at once. None, once it has died or hung."""

    def end(self) -> None: ...


class NoSeat(EvolveError):
    """No worker is left, and none could start. `symptoms.py` matches this message as an outage."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"No worker could take the job. {cause}")


class Pool[M: PoolMember]:
    """Gives each job the first free slot. With no live worker, a job waits `patience` seconds.

    The `fewest` members that could fill the slots start together, and more follow on demand.
    """

    def __init__(self, start: Callable[[], M], fewest: int, patience: float = math.inf) -> None:
        self._start, self._patience, self._seats = start, patience, 1
        self._taken, self._changed = dict[M, int](), threading.Condition()
        self._starting = self._waiting = 0
        self._failure: Exception | None = None
        self._retry_at, self._closed = 0.0, False
        with self._changed:
            for _ in range(fewest):
                self._start_another()
            self._changed.wait_for(lambda: self._taken or self._failure)
            # Whatever keeps the first from starting is raised here, before anything is spent.
            if self._failure and not self._taken:
                raise self._failure

    @contextmanager
    def seat(self) -> Iterator[M]:
        with self._changed:
            self._waiting += 1
            try:
                member = self._await_seat()
            finally:
                self._waiting -= 1
            self._taken[member] += 1
        try:
            yield member
        finally:
            with self._changed:
                self._taken[member] -= 1
                spent = [each for each, jobs in self._taken.items() if not (jobs or each.seats)]
                for each in spent:
                    del self._taken[each]
                self._changed.notify()
            for each in spent:
                each.end()

    def close(self) -> list[M]:
        """Starts no more, and gives those that are left."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            return list(self._taken)

    def _await_seat(self) -> M:
        alone_since = time.monotonic()
        while not self._closed:
            free = {member: member.seats - jobs for member, jobs in self._taken.items()}
            if free and free[emptiest := max(free, key=free.__getitem__)] > 0:
                return emptiest
            now, alone = time.monotonic(), not any(member.seats for member in self._taken)
            if now < self._retry_at:
                if alone and not self._starting:
                    raise NoSeat(str(self._failure))
            elif self._waiting > self._starting * self._seats:
                self._start_another()
            if not alone:
                alone_since = now
            elif now - alone_since > self._patience:
                raise NoSeat(f"None was free for {self._patience:g} s.")
            self._changed.wait(RETRY_SECONDS)
        raise NoSeat("The run has stopped.")

    def _start_another(self) -> None:
        self._starting += 1
        threading.Thread(target=self._add, daemon=True).start()

    def _add(self) -> None:
        member, failure = None, None
        try:
            member = self._start()
        except Exception as error:
            failure = error
        with self._changed:
            self._starting -= 1
            if member:
                self._taken[member], self._seats = 0, max(member.seats, 1)
                self._changed.notify(self._seats)
            else:
                self._failure, self._retry_at = failure, time.monotonic() + RETRY_SECONDS
                self._changed.notify_all()
