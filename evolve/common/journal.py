"""Append-only JSON Lines files that survive a kill at any instant.

Each row starts with its `format` and its `type`.
"""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from evolve.common.errors import EvolveError
from evolve.common.files import sync_folder

TAIL_BYTES = 1 << 18
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)
_CONFLICT_MARKS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")
RESTORE = "Restore the line from git or a backup."
KEEP_BOTH = (
    "Both sides record runs that were paid for, so keep both: delete only the lines that "
    "start with <<<<<<<, |||||||, ======= or >>>>>>>, and then `git add` the file."
)


class LedgerError(EvolveError):
    def __init__(self, where: str, cause: str, remedy: str = RESTORE) -> None:
        super().__init__(f"{where}: {cause}. Nothing was changed. {remedy}")


def read_journal(
    path: Path,
    version: int,
    torn: list[str] | None = None,
    only: Collection[str] | None = None,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line number.

    Rows whose type is plainly not in `only` are skipped unparsed. The places of lines that a crash
    tore are added to `torn`. Any other damage is an error, and so is a format above `version`.
    """
    if not path.exists():
        return
    starts = tuple(b'{"format":%d,"type":"' % known for known in range(1, version + 1))
    wanted = tuple(s + name.encode() + b'"' for s in starts for name in (*(only or ()), "torn"))
    unreadable: list[int] = []
    line = b"\n"
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            whole = line.startswith(starts) and line.endswith(b"}\n")
            if only and whole and not unreadable and not line.startswith(wanted):
                continue
            if not (text := line.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            if text.startswith(_CONFLICT_MARKS):
                raise LedgerError(f"{path}:{number}", "git has marked a conflict here", KEEP_BOTH)
            if (data := _parse(text)) is None:
                unreadable.append(number)
            elif data.get("type") == "torn":
                if torn is not None:
                    torn += [f"{path}:{at}" for at in unreadable]
                unreadable = []
            elif unreadable:
                break
            elif isinstance(found := data.get("format"), int) and found > version:
                raise EvolveError(
                    f"{path}:{number}: format {found} is newer than this evolve. Upgrade it."
                )
            else:
                yield number, data
        else:
            if not line.endswith(b"\n") and torn is not None:
                torn += [f"{path}:{at}" for at in unreadable]
            unreadable = unreadable if line.endswith(b"\n") else []
    if unreadable:
        raise LedgerError(f"{path}:{unreadable[0]}", "damaged line, not a JSON object")


def last_row(path: Path) -> dict[str, Any] | None:
    """The last readable row, found without reading the whole file."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        rows = (_parse(line) for line in reversed(file.readlines()))
        return next((row for row in rows if row and row.get("type") != "torn"), None)


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        data = from_json(line)
    except ValueError:
        return None
    return data if isinstance(data, dict) else None


class Journal:
    """The writer of one file. A row survives a kill once appended, and a power cut once synced."""

    def __init__(self, path: Path, version: int) -> None:
        self._path, self._version, self._unsynced = path, version, False
        with _explained(path):
            path.parent.mkdir(exist_ok=True)
            self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            with _explained(path):
                sync_folder(path.parent)
                status = os.fstat(self._descriptor)
                self._inode, self._size = status.st_ino, (size := status.st_size)
            # The torn bytes stay, since the file is append-only. A marker tells them from damage.
            if size and os.pread(self._descriptor, 1, size - 1) != b"\n":
                self._write(b"\n" + self._line("torn", {}))
        except BaseException:
            self.close()
            raise

    @property
    def replaced(self) -> bool:
        """Whether the path has stopped being the file that is written here."""
        try:
            status = self._path.stat()
        except OSError:
            return True
        return (status.st_ino, status.st_size) != (self._inode, self._size)

    def rows(self) -> list[dict[str, Any]]:
        """Those that are readable, even if the file has been deleted."""
        found = map(_parse, os.pread(self._descriptor, self._size, 0).splitlines())
        return [row for row in found if row and row.get("type") != "torn"]

    def append(self, kind: str, row: Mapping[str, Any]) -> None:
        self._write(self._line(kind, row))

    def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            with _explained(self._path):
                os.fsync(self._descriptor)

    def close(self) -> None:
        """Does not sync."""
        os.close(self._descriptor)

    def _line(self, kind: str, row: Mapping[str, Any]) -> bytes:
        whole = {"format": self._version, "type": kind, **row}
        line = _ENCODER.encode(whole)
        if "\\ud" in line:  # half an emoji can be written as JSON, but not read back
            line = _ENCODER.encode(
                json.loads(json.dumps(whole, ensure_ascii=False).encode(errors="replace"))
            )
        return line.encode() + b"\n"

    def _write(self, data: bytes) -> None:
        self._unsynced = True
        written = 0
        with _explained(self._path):
            try:
                while written < len(data):
                    written += os.write(self._descriptor, data[written:])
            except OSError:
                os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - written)
                raise
        self._size += written


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EvolveError(
            f"{path}: cannot write: {error.strerror}. Free some disk space, or make the "
            "folder writable."
        ) from None
