"""Stored answers to a panel: their rows, and whether each is admitted and right."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from evolve.common.errors import InputError
from evolve.common.schema import parse, suggest
from evolve.decide import ChoiceAnswer, Inadmissible
from evolve.decide.admission import admit_choice, admit_number, is_number_within
from evolve.proof.statistics import grouped

Kind = Literal["choice", "noul", "score"]
Split = Literal["selection", "test"]


def _as_text(value: object) -> object:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]


class Row(BaseModel):
    """One stored answer. Unknown keys are ignored, and the engine's reply is validated later."""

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
    question_name: Name | None = None
    pool: Name | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The probabilities by option. The options of a Score are its levels."""
        if isinstance(self.probabilities, list):
            return {str(level): p for level, p in enumerate(self.probabilities)}
        return self.probabilities if isinstance(self.probabilities, dict) else {}


@dataclass(frozen=True)
class Judged:
    """An answer against its label. One that was not admitted has a `refusal`, and is not right.

    A bare choice has no `confidence`. `level` is where a Score puts the state on its scale.
    """

    state: str
    source: str
    engine: str
    kind: Kind
    label: str
    split: Split | None
    seconds: float | None
    question_name: str | None
    pool: str | None
    refusal: str | None = None
    choice: str | None = None
    confidence: float | None = None
    brier: float | None = None
    level: float | None = None

    @property
    def levels_off(self) -> float | None:
        return None if self.level is None else abs(self.level - int(self.label))

    @property
    def correct(self) -> bool:
        return self.choice == self.label


def judge_rows(lines: Iterable[tuple[str, Any]], tolerance: float | None) -> list[Judged]:
    """Scores each (place in the file, row). Rows that contradict each other are an error."""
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
            label = _truth(label)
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
            raise InputError(
                where, cause, "Keep one row, or give the states different names.", "state"
            )
        for key in ("source", "label", "split", "pool"):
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
    if rows[0].pool and rows[0].label.isdecimal():
        return "score"
    return "noul" if any("probability" in row.model_fields_set for row in rows) else "choice"


def _judge(
    row: Row, kind: Kind, label: str, options: frozenset[str], tolerance: float | None
) -> Judged:
    known = row.state, row.source, row.engine, kind, label, row.split, row.seconds
    judged = Judged(*known, row.question_name, row.pool)
    try:
        if row.error:
            raise Inadmissible(str(row.error))
        if row.choice is not None and row.probabilities is None and row.probability is None:
            return _bare_choice(judged, str(_as_text(row.choice)), options)
        answer = _noul(row) if kind == "noul" else _choice(row, label, options, tolerance)
    except Inadmissible as refusal:
        return replace(judged, refusal=str(refusal))
    chances = answer.probabilities
    brier = sum((p - (option == label)) ** 2 for option, p in chances.items())
    level = _expected_level(chances) if kind == "score" else None
    return replace(
        judged, choice=answer.choice, confidence=answer.confidence, brier=brier, level=level
    )


def _bare_choice(judged: Judged, choice: str, options: frozenset[str]) -> Judged:
    choice = _truth(choice) if judged.kind == "noul" else choice
    if judged.label in options and choice not in options:
        raise Inadmissible("the choice is none of the options")
    is_level = judged.kind == "score" and choice.isdecimal() and judged.label.isdecimal()
    return replace(judged, choice=choice, level=int(choice) if is_level else None)


def _truth(word: str) -> str:
    return {"1": "true", "0": "false"}.get(word, word.lower())


def _noul(row: Row) -> ChoiceAnswer:
    chance = admit_number(row.probability, "the probability")
    # Rounded, so that 0.07 and 0.93 tie in confidence.
    chances = {"true": chance, "false": round(1 - chance, 15)}
    return ChoiceAnswer("true" if chance >= 0.5 else "false", chances)


def _choice(row: Row, label: str, options: frozenset[str], tolerance: float | None) -> ChoiceAnswer:
    if not (given := row.given):
        raise Inadmissible("there are no probabilities")
    if label not in options or len(options) < 2:
        raise Inadmissible("the probabilities leave out an option")
    choice = row.choice
    if choice is None and all(is_number_within(p, 0, 1) for p in given.values()):
        choice = max(given, key=given.__getitem__)
    said = {"choice": _as_text(choice), "probabilities": given}
    return admit_choice(sorted(options), said, tolerance)


def _expected_level(chances: Mapping[str, float]) -> float | None:
    if not all(level.isdecimal() for level in chances):
        return None
    return sum(int(level) * p for level, p in chances.items())
