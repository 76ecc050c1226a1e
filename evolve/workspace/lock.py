"""One writer to a workspace. The system frees the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from evolve.errors import EvolveError
from evolve.workspace.layout import Layout

# Long enough to outlast a reader that is only looking at the lock.
PATIENCE_SECONDS = 0.5


@contextmanager
def sole_writer(layout: Layout) -> Iterator[None]:
    lock = FileLock(layout.local("") / "lock", timeout=PATIENCE_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        raise EvolveError(
            f"Another evolve process is writing to {layout.root} and holds its lock. "
            "Wait for it, or stop it. `evolve status` shows how far it is."
        ) from None
    try:
        yield
    finally:
        lock.release()


def has_writer(layout: Layout) -> bool:
    if not (path := layout.root / ".evolve" / "lock").exists():
        return False
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
    except PermissionError:
        return False
