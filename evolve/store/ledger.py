"""The search's events, as rows of its journals."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from evolve.common.journal import LedgerError, read_journal
from evolve.events.records import Event
from evolve.store.migrations import upgraded
from evolve.workspace.layout import Layout

__all__ = ["LedgerError", "LedgerRow", "read_rows"]

FORMAT, NOTES_FORMAT = 3, 1
ROLLOUT_TYPES = ("launched", "lost", "unstarted", "void", "rollout", "discarded")
CHANGE_TYPES = ("changed", "written", "unsettled", "settled")
MUTATION_TYPES = ("proposed", "refused", "asked", "answered", "screened", *CHANGE_TYPES)
_HEADER = {"type", "run", "arm", "epoch", "seq"}


@dataclass(frozen=True)
class LedgerRow:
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

    @property
    def seq(self) -> int:
        """Its place among the rows of its run."""
        return int(self.data["seq"])

    @property
    def time(self) -> str:
        return str(self.data.get("time", ""))

    @property
    def id(self) -> str:
        """The change that it is about, if any."""
        return str(self.data.get("id", ""))

    @property
    def used(self) -> dict[str, float]:
        """The rollouts, dollars and seconds that its arm had spent."""
        return dict(self.data.get("used", {}))

    @cached_property
    def event(self) -> Event:
        try:
            return _events().validate_python(upgraded(self.data))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"][1:]))
            raise LedgerError(self.where, f"damaged row ({key}: {first['msg']})") from None


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def read_rows(
    path: Path, torn: list[str] | None = None, only: Collection[str] | None = None
) -> Iterator[LedgerRow]:
    """The rows of a file, or those of some types.

    The places of lines that a crash tore are added to `torn`. Any other damage is an error.
    A row that a merge or a cherry-pick has repeated is given once.
    """
    seen: set[int] = set()
    for number, data in read_journal(path, FORMAT, torn, only):
        if data.get("format") not in range(1, FORMAT + 1) or not data.keys() >= _HEADER:
            raise LedgerError(f"{path}:{number}", "damaged row, with parts of its header missing")
        if (not only or str(data["type"]) in only) and (mark := _mark(data)) not in seen:
            seen.add(mark)
            yield LedgerRow(data, path, number)


def _mark(data: Mapping[str, Any]) -> int:
    when = data.get("time") or data.get("used")
    return hash(f"{data['run']} {data['seq']} {data['type']} {when}")


def discarded_among(rows: Iterable[LedgerRow]) -> Callable[[LedgerRow], bool]:
    """Tells whether one of an arm's rollouts may have run on edited code."""
    spans = [(row.data["after"], row.seq) for row in rows if row.type == "discarded"]
    return lambda row: (
        any(first < row.seq < last for first, last in spans) and not row.data.get("reused")
    )


def counted_rollouts(path: Path, torn: list[str] | None = None) -> Iterator[LedgerRow]:
    """The `rollout` rows of a file, less any that were discarded."""
    void = discarded_among(read_rows(path, only=("discarded",)))
    return (row for row in read_rows(path, torn, ("rollout",)) if not void(row))


def with_whole_notes(layout: Layout, run: str, rows: Iterable[LedgerRow]) -> Iterator[LedgerRow]:
    """The rows with long notes restored from `.evolve/`, which a clone does not have."""
    notes: dict[int, str] = {}
    with suppress(LedgerError):
        for _, kept in read_journal(layout.notes(run), NOTES_FORMAT):
            notes[kept["seq"]] = kept["note"]
    for row in rows:
        if "note" in row.data and (whole := notes.get(row.seq)):
            row.data["note"] = whole
        yield row


def file_for(layout: Layout, row: Mapping[str, Any]) -> Path:
    if (kind := row["type"]) in ROLLOUT_TYPES:
        return _path(layout, row["run"], row["arm"])
    name = "mutations" if kind in MUTATION_TYPES else kind if kind == "baseline" else "results"
    return layout.ledger(name)


# Making a path costs as much as writing a row.
_path = lru_cache(Layout.rollouts)
