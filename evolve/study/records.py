"""A study's ledger: its registration, then every attempt. One file a study."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from evolve.common.errors import InputError
from evolve.common.journal import LedgerError, read_journal
from evolve.common.schema import suggest
from evolve.events.records import Launched, Lost, Record
from evolve.study.answers import Kind, Split
from evolve.study.paired import Criterion
from evolve.study.settings import StudyLayout

FORMAT = 1
NAME = re.compile(r"(panel|runs)-(\d+)")

StudyKind = Literal["panel", "runs"]


class Registered(Record):
    """The first row, on disk before any call. `arms` are engines or routes, the baseline first."""

    type: Literal["registered"] = "registered"
    kind: StudyKind
    id: str
    label: str
    criterion: Criterion
    arms: list[str] = Field(min_length=2)
    models: dict[str, str]
    planned: int
    tolerance: float | None
    """None allows for the rounding of the numbers that an engine gave."""
    threshold: float | None = None
    settings: dict[str, Any]
    cases: list[dict[str, Any]]
    name: str = ""
    time: str = ""
    version: str = ""


class Attempt(Record):
    """What one job cost. `clock` is the study's running time when it ended."""

    job: int = 0
    usd: float = 0.0
    unpriced: bool = False
    clock: float = 0.0


class FailedAttempt(Attempt):
    """An attempt that gave no result, through no fault of a judge. The job is tried again."""

    type: Literal["gap"] = "gap"
    arm: str
    gap: str
    note: str


class Answer(Attempt):
    """One engine's answer, as `evolve study score` reads it. `raw` is the unvalidated reply."""

    type: Literal["answer"] = "answer"
    state: str
    source: str
    engine: str
    kind: Kind
    split: Split
    label: bool | int | str
    probabilities: dict[str, float] | list[float] | None = None
    probability: float | None = None
    choice: str | None = None
    error: str | None = None
    seconds: float
    raw: str
    question_name: str | None = None
    pool: str | None = None


class Answers(Attempt):
    """One call that was asked several questions. The cost is recorded here, not on the parts."""

    type: Literal["answers"] = "answers"
    parts: list[Answer]


class Judgement(Record):
    """One verdict on one candidate. `fallback` says why the LLM was asked after the candidate."""

    candidate: str
    passed: bool = False
    misses: list[str] = Field(default_factory=list)
    error: str | None = None
    confidence: float | None = None
    fallback: Literal["below_threshold", "unadmitted"] | None = None
    seconds: float = 0.0


class Episode(Attempt):
    type: Literal["episode"] = "episode"
    task: str
    route: str
    repeat: int
    correct: bool
    delivery: Literal["completed", "pending_review", "stopped"]
    cause: str | None
    repairs: int
    judgements: list[Judgement]
    seconds: float
    note: str


Result = Answer | Answers | Episode
Event = Annotated[
    Registered | Launched | Lost | FailedAttempt | Result, Field(discriminator="type")
]


@dataclass(frozen=True)
class Study:
    path: Path
    registered: Registered
    events: list[Event] = field(default_factory=list)

    def of[T](self, kind: type[T]) -> list[T]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def answers(self) -> list[Answer]:
        grouped = (part for event in self.of(Answers) for part in event.parts)
        return [*self.of(Answer), *grouped]

    @property
    def done(self) -> set[int]:
        return {event.job for event in self.events if isinstance(event, Result)}

    @property
    def is_complete(self) -> bool:
        return len(self.done) >= self.registered.planned


def read_study(path: Path) -> Study | None:
    """The study in a ledger. None if a crash came before its first row was written."""
    shape: TypeAdapter[Event] = TypeAdapter(Event)
    events = []
    for number, data in read_journal(path, FORMAT):
        try:
            events.append(shape.validate_python(data))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"damaged row ({'.'.join(map(str, first['loc'][1:]))}: {first['msg']})"
            raise LedgerError(f"{path}:{number}", cause) from None
    if not events:
        return None
    if not isinstance(events[0], Registered):
        raise LedgerError(f"{path}:1", "the registration is missing")
    return Study(path, events[0], events[1:])


def ledger_files(layout: StudyLayout, kind: StudyKind | None = None) -> dict[Path, int]:
    """Each ledger with its number, the oldest of a kind first."""
    named = ((path, NAME.fullmatch(path.stem)) for path in layout.studies.glob("*.jsonl"))
    found = sorted((m[1], int(m[2]), path) for path, m in named if m and kind in (None, m[1]))
    return {path: number for _, number, path in found}


def stored_studies(layout: StudyLayout, name: str | None = None) -> list[Study]:
    """All of a folder's studies, or the one that is named. Finding none is an error."""
    paths = {path.stem: path for path in ledger_files(layout)}
    if name is not None and name not in paths:
        raise InputError(layout.studies, f"there is no study `{name}`", suggest(name, paths))
    studies = [study for key in paths if name in (None, key) and (study := read_study(paths[key]))]
    if not studies:
        remedy = "Run `evolve study panel` or `evolve study runs` first."
        raise InputError(layout.studies, "no study is stored here", remedy)
    return studies
