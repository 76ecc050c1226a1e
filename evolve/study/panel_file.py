"""The labelled states of a panel, and the question that each is asked."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from evolve.decide import Choice, Noul, Question, Score
from evolve.errors import InputError
from evolve.files import read_json_lines
from evolve.schema import Strict, invalid, parse, suggest
from evolve.study.answers import Split
from evolve.study.panel_figures import split_sources

Id = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v), Field(min_length=1)]
_CRITERIA: dict[str, tuple[type, str]] = {
    "choice": (dict, "Map two or more options to their meanings."),
    "score": (list, "List two or more levels, the lowest first."),
    "noul": (type(None), "Remove them."),
}


class Asked(Strict):
    """A question as Jev takes it."""

    type: Literal["choice", "noul", "score"]
    instructions: str = Field(min_length=1)
    criteria: dict[str, str] | list[str] | None = None

    @model_validator(mode="after")
    def _criteria_suit_the_type(self) -> Self:
        shape, remedy = _CRITERIA[self.type]
        too_few = self.criteria is not None and len(self.criteria) < 2
        if too_few or not isinstance(self.criteria, shape):
            raise invalid(f"these criteria do not suit a {self.type}", remedy, "criteria")
        return self

    def question(self) -> Question:
        if isinstance(self.criteria, dict):
            return Choice(self.instructions, self.criteria)
        return Score(self.instructions, self.criteria) if self.criteria else Noul(self.instructions)


class Item(Strict):
    id: Id
    source: Id
    state: Any
    label: Any
    question: Asked | None = None
    split: Split | None = None
    model_labelled: bool = False
    note: str = ""


def read_panel(path: Path, usual: Asked) -> list[Item]:
    """Every item comes back with its question and its split."""
    shape = TypeAdapter(Item)
    items, places, splits = [], dict[str, str](), dict[str, Split]()
    for where, data in read_json_lines(path):
        item = parse(shape, data, where)
        if (earlier := places.setdefault(item.id, where)) != where:
            cause = f"`{item.id}` is also the id of {earlier}"
            raise InputError(where, cause, "Give each state its own id.", "id")
        if not item.state or not isinstance(item.state, str | dict | list):
            remedy = "Write it as text, an object or a list."
            raise InputError(where, "there is nothing to judge", remedy, "state")
        if item.split and splits.setdefault(item.source, item.split) != item.split:
            cause = f"`{item.source}` is in both splits"
            raise InputError(where, cause, "Keep a source's states together.", "split")
        _check_label(item.label, item.question or usual, where)
        items.append(item)
    if not items:
        raise InputError(path, "the panel has no states", "Write one JSON object a line.")
    splits |= split_sources(item.source for item in items if item.source not in splits)
    return [
        item.model_copy(update={"question": item.question or usual, "split": splits[item.source]})
        for item in items
    ]


def _check_label(label: object, asked: Asked, where: str) -> None:
    if isinstance(options := asked.criteria, dict):
        fits, remedy = isinstance(label, str) and label in options, suggest(str(label), options)
    elif options:
        fits = type(label) is int and 0 <= label < len(options)
        remedy = f"Use a level from 0 to {len(options) - 1}."
    else:
        fits, remedy = isinstance(label, bool), "Use true or false."
    if not fits:
        raise InputError(where, f"{label!r:.60} is no answer to this {asked.type}", remedy, "label")
