"""One writer to a workspace. The system frees the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from evolve.common.errors import EvolveError
from evolve.workspace.layout import Layout

# Long enough to outlast a reader that is only looking at the lock.
PATIENCE_SECONDS = 0.5


@contextmanager
def locked(path: Path, patience: float, refusal: str) -> Iterator[None]:
    try:
        held = FileLock(path, timeout=patience).acquire()
    except Timeout:
        raise EvolveError(refusal) from None
    with held:
        yield


def sole_writer(layout: Layout) -> AbstractContextManager[None]:
    refusal = (
        f"Another evolve process is writing to {layout.root} and holds its lock. "
        "Wait for it, or stop it. `evolve status` shows how far it is."
    )
    return locked(layout.local("") / "lock", PATIENCE_SECONDS, refusal)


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
