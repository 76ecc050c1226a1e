"""The search's events, as rows of its journals."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from evolve.events.records import Event
from evolve.journal import Journal, LedgerError, read_journal
from evolve.masking import Masker
from evolve.workspace.layout import Layout

__all__ = ["Ledger", "LedgerError", "Row", "read_rows"]

FORMAT = 2
ROLLOUT_TYPES = ("launched", "lost", "unstarted", "void", "rollout", "discarded")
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
_HEADER = {"type", "run", "arm", "epoch", "seq"}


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
    path: Path, torn: list[str] | None = None, only: Collection[str] | None = None
) -> Iterator[Row]:
    """The rows of a file, or those of some types.

    The places of lines that a crash tore are added to `torn`. Any other damage is an error.
    """
    for number, data in read_journal(path, FORMAT, torn, only):
        if data.get("format") not in range(1, FORMAT + 1) or not data.keys() >= _HEADER:
            raise LedgerError(f"{path}:{number}", "damaged row, with parts of its header missing")
        if not only or str(data["type"]) in only:
            yield Row(data, path, number)


def discarded_among(rows: Iterable[Row]) -> Callable[[Row], bool]:
    """Tells whether one of an arm's rollouts may have run on edited code."""
    spans = [(row.data["after"], row.data["seq"]) for row in rows if row.type == "discarded"]
    return lambda row: (
        any(first < row.data["seq"] < last for first, last in spans) and not row.data.get("reused")
    )


def counted_rollouts(path: Path, torn: list[str] | None = None) -> Iterator[Row]:
    """The `rollout` rows of a file, less any that were discarded."""
    void = discarded_among(read_rows(path, only=("discarded",)))
    return (row for row in read_rows(path, torn, ("rollout",)) if not void(row))


class Ledger:
    """The writer. A row survives a kill once appended, and a power cut once synced."""

    def __init__(self, layout: Layout, masker: Masker) -> None:
        self._layout = layout
        # A mutation is read back and applied, so a guess must not alter it.
        self._maskers = dict.fromkeys(_FREE_TEXT, masker.with_shapes()) | {"mutation": masker}
        self._open: dict[str, Journal] = {}

    def append(self, header: Mapping[str, Any], event: Event) -> None:
        compact = event.type in ROLLOUT_TYPES
        body = event.model_dump(mode="json", exclude_defaults=compact)
        body |= {
            key: masker.data(body[key]) for key, masker in self._maskers.items() if key in body
        }
        journal = self._journal(event.type, header["run"], header["arm"])
        journal.append(event.type, {**header, **body})

    def sync(self) -> None:
        for journal in self._open.values():
            journal.sync()

    def close(self) -> None:
        try:
            self.sync()
        finally:
            while self._open:
                self._open.popitem()[1].close()

    def _journal(self, kind: str, run: str, arm: str) -> Journal:
        name = "mutations" if kind in MUTATION_TYPES else kind if kind == "baseline" else "results"
        key = f"{run} {arm}" if kind in ROLLOUT_TYPES else name
        if key not in self._open:
            path = (
                self._layout.rollouts(run, arm)
                if kind in ROLLOUT_TYPES
                else self._layout.ledger(name)
            )
            self._open[key] = Journal(path, FORMAT)
        return self._open[key]
