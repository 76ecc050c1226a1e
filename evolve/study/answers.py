"""Stored answers to a panel: their rows, and whether each is admitted and right."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from evolve.decide import ChoiceAnswer, Inadmissible
from evolve.decide.admission import admit_choice, admit_number, is_number_within
from evolve.errors import InputError
from evolve.schema import parse, suggest
from evolve.selection.statistics import grouped

Kind = Literal["choice", "noul", "score"]
Split = Literal["selection", "test"]


def _as_text(value: object) -> object:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]


class Row(BaseModel):
    """Other keys are the user's own. What the engine said may be anything: admission decides."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    state: Name
    source: Name
    engine: Name
    label: Name
    probabilities: Any = None
    probability: Any = None
    seconds: float | None = Field(None, ge=0)
    choice: Any = None
    error: Any = None
    kind: Kind | None = None
    split: Split | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The probabilities by option. The options of a Score are its levels."""
        if isinstance(self.probabilities, list):
            return {str(level): p for level, p in enumerate(self.probabilities)}
        return self.probabilities if isinstance(self.probabilities, dict) else {}


@dataclass(frozen=True)
class Judged:
    """An answer against its label. One that was not admitted has a `refusal`, and is not right."""

    state: str
    source: str
    engine: str
    kind: Kind
    label: str
    split: Split | None
    seconds: float | None
    refusal: str | None = None
    choice: str | None = None
    confidence: float = 0.0
    brier: float = 0.0
    levels_off: float | None = None

    @property
    def correct(self) -> bool:
        return self.choice == self.label


def judge_rows(lines: Iterable[tuple[str, Any]], tolerance: float) -> list[Judged]:
    """Every row, given with its place in its file. Rows that contradict each other are an error."""
    shape = TypeAdapter(Row)
    rows = [(where, parse(shape, data, where)) for where, data in lines]
    usual = Counter(frozenset(row.given) for _, row in rows if row.label in row.given)
    judged = []
    for answers in grouped((row.state, (where, row)) for where, row in rows).values():
        _check_one_state(answers)
        kind = _kind_of([row for _, row in answers])
        # No row says what was asked, so the options are those that the file uses most.
        options = max((frozenset(row.given) for _, row in answers), key=lambda keys: usual[keys])
        where, first = answers[0]
        label = first.label
        if kind == "noul":
            label = {"1": "true", "0": "false"}.get(label, label.lower())
            options = frozenset(("true", "false"))
        if label not in options and (usual[options] or kind == "noul"):
            cause = f"`{label:.60}` is none of this state's options"
            raise InputError(where, cause, suggest(label, sorted(options)), "label")
        judged += [_judge(row, kind, label, options, tolerance) for _, row in answers]
    return judged


def _check_one_state(answers: list[tuple[str, Row]]) -> None:
    first_place, first = answers[0]
    places: dict[str, str] = {}
    for where, row in answers:
        if (earlier := places.setdefault(row.engine, where)) != where:
            cause = f"`{row.engine}` has already answered `{row.state:.60}`, at {earlier}"
            raise InputError(where, cause, "Keep one row, or name each state apart.", "state")
        for key in ("source", "label", "split"):
            if getattr(row, key) != getattr(first, key):
                cause = f"`{row.state:.60}` has another {key} at {first_place}"
                raise InputError(where, cause, f"Give a state one {key} in all its rows.", key)


def _kind_of(rows: list[Row]) -> Kind:
    if stated := next((row.kind for row in rows if row.kind), None):
        return stated
    if any(isinstance(row.probabilities, list) for row in rows) and rows[0].label.isdecimal():
        return "score"
    if any(row.given for row in rows):
        return "choice"
    return "noul" if any("probability" in row.model_fields_set for row in rows) else "choice"


def _judge(row: Row, kind: Kind, label: str, options: frozenset[str], tolerance: float) -> Judged:
    known = row.state, row.source, row.engine, kind, label, row.split, row.seconds
    try:
        if row.error:
            raise Inadmissible(str(row.error))
        answer = _noul(row) if kind == "noul" else _choice(row, label, options, tolerance)
    except Inadmissible as refusal:
        return Judged(*known, refusal=str(refusal))
    chances = answer.probabilities
    brier = sum((p - (option == label)) ** 2 for option, p in chances.items())
    off = _levels_off(chances, label) if kind == "score" else None
    return Judged(*known, None, answer.choice, answer.confidence, brier, off)


def _noul(row: Row) -> ChoiceAnswer:
    chance = admit_number(row.probability, "the probability")
    # Rounded, so that 0.07 and 0.93 tie in confidence.
    chances = {"true": chance, "false": round(1 - chance, 15)}
    return ChoiceAnswer("true" if chance >= 0.5 else "false", chances)


def _choice(row: Row, label: str, options: frozenset[str], tolerance: float) -> ChoiceAnswer:
    if not (given := row.given):
        raise Inadmissible("there are no probabilities")
    if label not in options or len(options) < 2:
        raise Inadmissible("the probabilities leave out an option")
    choice = row.choice
    if choice is None and all(is_number_within(p, 0, 1) for p in given.values()):
        choice = max(given, key=given.__getitem__)
    said = {"choice": _as_text(choice), "probabilities": given}
    return admit_choice(sorted(options), said, tolerance)


def _levels_off(chances: Mapping[str, float], label: str) -> float | None:
    if not all(level.isdecimal() for level in chances):
        return None
    return abs(sum(int(level) * p for level, p in chances.items()) - int(label))
