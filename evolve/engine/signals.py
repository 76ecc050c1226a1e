"""Defers Ctrl-C and other signals while a result is on its way to the ledger."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Handler = Callable[[int, FrameType | None], object]


class _Shield(threading.local):
    """A signal that comes inside `with` is handled at its end. A second one is handled at once."""

    depth = 0
    _pending: Callable[[], object] | None = None

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth and (pending := self._pending):
            self._pending = None
            pending()

    def handle(self, handler: Handler, number: int, frame: FrameType | None) -> None:
        if self.depth and not self._pending:
            self._pending = partial(handler, number, frame)
        else:
            self._pending = None
            handler(number, frame)


uninterrupted = _Shield()


@contextmanager
def shielding() -> Iterator[None]:
    """`uninterrupted` works inside this. A signal with no handler still ends the process."""
    stops = STOPS if threading.current_thread() is threading.main_thread() else ()
    handlers = {stop: found for stop in stops if callable(found := signal.getsignal(stop))}
    try:
        for stop, handler in handlers.items():
            signal.signal(stop, partial(uninterrupted.handle, handler))
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
