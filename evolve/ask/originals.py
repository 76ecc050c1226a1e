"""Copies of the files that a session overwrites, as they were before it."""

import shutil
from collections.abc import Callable
from pathlib import Path


class Originals:
    """Keeps them in `folder`, and calls `announce` when it first holds one."""

    def __init__(self, folder: Path, announce: Callable[[], None]) -> None:
        self._folder, self._announce = folder, announce
        self._seen: set[Path] = set()
        self._announced = False

    def keep(self, file: Path, name: Path) -> None:
        """Call it before each write. A file that the session itself made has no original."""
        copy = self._folder / name
        # Where file names ignore case, a name that is not yet seen may have its copy already.
        if name not in self._seen and file.exists() and not copy.exists():
            _copy_whole(file, copy)
            if not self._announced:
                self._announced = True
                self._announce()
        self._seen.add(name)


def _copy_whole(file: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(file, copy)
    except BaseException:
        copy.unlink(missing_ok=True)
        raise
