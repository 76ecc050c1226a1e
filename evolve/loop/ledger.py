"""Append-only JSON Lines files that survive a kill at any instant."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from evolve.errors import EvolveError
from evolve.files import sync_folder
from evolve.loop.layout import Layout
from evolve.loop.records import Event
from evolve.masking import Masker

FORMAT = 1
ROLLOUT_TYPES = ("launched", "lost", "rollout")
CHANGE_TYPES = ("changed", "written", "unsettled", "settled")
MUTATION_TYPES = ("proposed", "refused", "asked", "answered", "screened", *CHANGE_TYPES)
# Ids and hashes are left alone: masking one would cut the links between rows.
_FREE_TEXT = (
    "note",
    "reason",
    "proposal",
    "error",
    "prose",
    "settings",
    "decision",
    "mutation",
    "hypothesis",
)
_ROW_START = b'{"format":%d,"type":"' % FORMAT


class LedgerError(EvolveError):
    def __init__(self, where: str, cause: str) -> None:
        super().__init__(
            f"{where}: {cause}. Nothing was changed. Restore the line from git or a backup, "
            "or move the ledger files aside to start a new history."
        )


@dataclass(frozen=True)
class Row:
    """A line of the ledger. Its event is validated only when it is asked for."""

    data: dict[str, Any]
    path: Path
    line: int

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def type(self) -> str:
        return str(self.data["type"])

    @property
    def run(self) -> str:
        return str(self.data["run"])

    @property
    def arm(self) -> str:
        return str(self.data["arm"])

    @cached_property
    def event(self) -> Event:
        try:
            return _events().validate_python(self.data)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"][1:]))
            raise LedgerError(self.where, f"damaged row ({key}: {first['msg']})") from None


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def read_rows(
    path: Path, torn: list[str] | None = None, only: Collection[str] | None = None, tail: int = 0
) -> Iterator[Row]:
    """The rows of a file, or those of some types, or those in its last `tail` bytes.

    The places of lines that a crash tore are added to `torn`. Any other damage is an error.
    """
    if not path.exists():
        return
    wanted = tuple(_ROW_START + name.encode() + b'"' for name in (*(only or ()), "torn"))
    unreadable: list[int] = []
    line = b"\n"
    with path.open("rb") as file:
        skipped = _skip_to_tail(file, path.stat().st_size - tail) if tail else 0
        for number, line in enumerate(file, skipped + 1):
            whole = line.startswith(_ROW_START) and line.endswith(b"}\n")
            if only and whole and not unreadable and not line.startswith(wanted):
                continue
            if not (text := line.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            if (data := _parse(text)) is None:
                unreadable.append(number)
            elif data.get("type") == "torn":
                if torn is not None:
                    torn += [f"{path}:{at}" for at in unreadable]
                unreadable = []
            elif unreadable:
                break
            elif (row := _row(data, path, number)) and (not only or row.type in only):
                yield row
        else:
            if not line.endswith(b"\n") and torn is not None:
                torn += [f"{path}:{at}" for at in unreadable]
            unreadable = unreadable if line.endswith(b"\n") else []
    if unreadable:
        raise LedgerError(f"{path}:{unreadable[0]}", "damaged line, not a JSON object")


def _skip_to_tail(file: BinaryIO, offset: int) -> int:
    """Move to the first whole line after `offset`, and count the lines before it."""
    lines = 0
    while file.tell() < offset:
        lines += (file.read(min(1 << 22, offset - file.tell())) + file.readline()).count(b"\n")
    return lines


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        data = from_json(line)
    except ValueError:
        return None
    return data if isinstance(data, dict) else None


def _row(data: dict[str, Any], path: Path, number: int) -> Row:
    version = data.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise EvolveError(
            f"{path}:{number}: format {version} is newer than this evolve. Upgrade it."
        )
    if version != FORMAT or not {"type", "run", "arm", "epoch", "seq"} <= data.keys():
        raise LedgerError(f"{path}:{number}", "damaged row, with parts of its header missing")
    return Row(data, path, number)


class Ledger:
    """The writer. A row survives a kill once appended, and a power cut once synced."""

    def __init__(self, layout: Layout, masker: Masker) -> None:
        self._layout, self._masker = layout, masker
        self._open: dict[str, tuple[Path, int]] = {}
        self._unsynced: dict[int, Path] = {}

    def append(self, header: Mapping[str, Any], event: Event) -> None:
        compact = event.type in ROLLOUT_TYPES
        body = event.model_dump(mode="json", exclude_defaults=compact)
        body |= {key: self._masker.data(body[key]) for key in _FREE_TEXT if key in body}
        path, descriptor = self._file(event.type, header["run"], header["arm"])
        self._write(
            path, descriptor, _line({"format": FORMAT, "type": event.type, **header, **body})
        )

    def sync(self) -> None:
        while self._unsynced:
            descriptor, path = self._unsynced.popitem()
            with _explained(path):
                os.fsync(descriptor)

    def close(self) -> None:
        try:
            self.sync()
        finally:
            while self._open:
                os.close(self._open.popitem()[1][1])

    def _file(self, kind: str, run: str, arm: str) -> tuple[Path, int]:
        name = "mutations" if kind in MUTATION_TYPES else kind if kind == "baseline" else "results"
        key = f"{run} {arm}" if kind in ROLLOUT_TYPES else name
        if key not in self._open:
            path = (
                self._layout.rollouts(run, arm)
                if kind in ROLLOUT_TYPES
                else self._layout.ledger(name)
            )
            with _explained(path):
                path.parent.mkdir(exist_ok=True)
                descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
                self._open[key] = path, descriptor
                sync_folder(path.parent)
                size = os.fstat(descriptor).st_size
            # The torn bytes stay, since the file is append-only. A marker tells them from damage.
            if size and os.pread(descriptor, 1, size - 1) != b"\n":
                self._write(path, descriptor, b"\n" + _line({"format": FORMAT, "type": "torn"}))
        return self._open[key]

    def _write(self, path: Path, descriptor: int, data: bytes) -> None:
        self._unsynced[descriptor] = path
        written = 0
        with _explained(path):
            try:
                while written < len(data):
                    written += os.write(descriptor, data[written:])
            except OSError:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
                raise


def _line(row: Mapping[str, Any]) -> bytes:
    return json.dumps(row, separators=(",", ":"), allow_nan=False).encode() + b"\n"


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EvolveError(
            f"{path}: cannot write: {error.strerror}. Free some disk space, or mend the folder."
        ) from None
