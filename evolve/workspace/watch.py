"""Notices when the workspace is edited in the middle of a run."""

import os
import time
from contextlib import suppress
from pathlib import Path

from evolve.errors import EvolveError
from evolve.policy import load_policy
from evolve.workspace.loading import Workspace, load_workspace

# Looking takes at most about this share of the run's time, however many seeds there are.
TIME_SHARE = 0.02

Marks = dict[str, tuple[int, int, int]]


class Watch:
    def __init__(self, workspace: Workspace) -> None:
        layout, file = workspace.layout, workspace.contract.mutator.file
        self._root, self._policies = layout.root, str(layout.policies)
        self._hash = workspace.hash
        own = [layout.program, layout.rubric, layout.seeds, layout.policies]
        self._paths = own + workspace.pinned + ([layout.root / file] if file else [])
        self._marks, self._next = self._look(), 0.0

    def check(self, policy: str, *, now: bool = False) -> None:
        """Halt unless the contract is unchanged and the live policy has this hash."""
        if (began := time.monotonic()) < self._next and not now:
            return
        marks = self._look()
        self._next = began + (time.monotonic() - began) / TIME_SHARE
        touched = sorted({path for path, _ in marks.items() ^ self._marks.items()})
        if touched and not self._harmless(touched, policy):
            names = ", ".join(os.path.relpath(path, self._root) for path in touched[:3])
            raise EvolveError(
                f"{names} changed in the middle of the run, and the edit is kept. "
                "Undo it to resume this run, or go on from it with `evolve run --new`."
            )
        self._marks = marks

    def _harmless(self, touched: list[str], policy: str) -> bool:
        try:
            if all(path.startswith(self._policies) for path in touched):
                return load_policy(Path(self._policies)).hash == policy
            edited = load_workspace(self._root)
            return (edited.hash, edited.policy.hash) == (self._hash, policy)
        except (EvolveError, OSError):
            return False

    def _look(self) -> Marks:
        marks: Marks = {}
        for top in self._paths:
            for path in _files_under(top):
                with suppress(OSError):
                    status = os.stat(path)  # noqa: PTH116 (a Path costs ten times the call)
                    marks[path] = status.st_mtime_ns, status.st_size, status.st_ino
        return marks


def _files_under(top: Path) -> list[str]:
    found = [] if top.is_dir() else [str(top)]
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        found += [f"{folder}{os.sep}{name}" for name in names if name[0] != "."]
    return found
