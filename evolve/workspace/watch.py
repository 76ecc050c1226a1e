"""Notices when the workspace is edited in the middle of a run."""

import os
import time
from contextlib import suppress
from pathlib import Path

from evolve.common.errors import EvolveError
from evolve.policy import load_policy
from evolve.workspace.loading import Workspace, load_workspace

# Looking takes at most about this share of the run's time, however many seeds there are.
TIME_SHARE = 0.02
UNDO_OR_START_AGAIN = "Undo it to resume this run, or keep it and use `evolve run --new`."

Marks = dict[str, tuple[int, int, int]]


class AuditEdited(EvolveError):
    """A pinned file changed, so rollouts since the last check are void.

    It may be `restored` now.
    """

    def __init__(self, names: str, restored: bool) -> None:
        what = "and was put back. Run again to go on."
        if not restored:
            what = f"and the edit is kept. {UNDO_OR_START_AGAIN}"
        super().__init__(
            f"{names} changed in the middle of the run, {what} Calls that may have used the "
            "edit do not count."
        )
        self.names, self.restored = names, restored


class Watch:
    """Polls the workspace's files for edits. If `strict`, an edit counts even once undone."""

    def __init__(self, workspace: Workspace, strict: bool = True) -> None:
        layout, file = workspace.layout, workspace.contract.mutator.file
        self._root, self._policies = layout.root, str(layout.policies)
        self._hash, self._measure = workspace.hash, (workspace.epoch, workspace.contract.goal)
        self._strict = strict
        self._pinned = tuple(f"{path}{os.sep}" for path in workspace.pinned)
        own = [layout.program, layout.rubric, layout.seeds, layout.policies]
        self._paths = own + workspace.pinned + ([layout.root / file] if file else [])
        self._marks, self._next = self._look(), 0.0

    def check(self, policy: str, *, now: bool = False, in_use: bool = True) -> bool:
        """Halt unless the contract is unchanged and the live policy has this hash.

        False if it is too soon to look again.
        """
        if (began := time.monotonic()) < self._next and not now:
            return False
        marks = self._look()
        self._next = began + (time.monotonic() - began) / TIME_SHARE
        if touched := sorted({path for path, _ in marks.items() ^ self._marks.items()}):
            remedy = self._remedy(touched, policy)
            # The audit reads these while it runs, so an edit counts even if it has been undone.
            pinned = [path for path in touched if f"{path}{os.sep}".startswith(self._pinned)]
            if pinned and in_use and (remedy or self._strict):
                raise AuditEdited(self._names(pinned), restored=remedy is None)
            if remedy:
                raise EvolveError(
                    f"{self._names(touched)} changed in the middle of the run, and the edit is "
                    f"kept. {remedy}"
                )
        self._marks = marks
        return True

    def _names(self, paths: list[str]) -> str:
        return ", ".join(os.path.relpath(path, self._root) for path in paths[:3])

    def _remedy(self, touched: list[str], policy: str) -> str | None:
        """What the user must do about this edit, or None if it is harmless."""
        with suppress(EvolveError, OSError):
            if all(path.startswith(self._policies) for path in touched):
                same = load_policy(Path(self._policies)).hash == policy
                return None if same else UNDO_OR_START_AGAIN
            edited = load_workspace(self._root)
            if (edited.epoch, edited.contract.goal, edited.policy.hash) == (*self._measure, policy):
                return None if edited.hash == self._hash else "Run again to go on with it."
        return UNDO_OR_START_AGAIN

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
