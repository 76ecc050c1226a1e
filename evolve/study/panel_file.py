"""The labelled states of a panel, and the question that each is asked."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from evolve.common.errors import InputError
from evolve.common.files import read_json_lines
from evolve.common.schema import Strict, invalid, parse, suggest
from evolve.decide import Choice, Noul, Question, Score
from evolve.study.answers import Split
from evolve.study.panel_figures import split_sources

# The name under which the runtime asks, so that the engines get the request that it would send.
QUESTION = "verdict"

Id = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v), Field(min_length=1)]
_CRITERIA: dict[str, tuple[type, str]] = {
    "choice": (dict, "Map two or more options to their meanings."),
    "score": (list, "List two or more levels, the lowest first."),
    "noul": (type(None), "Remove them."),
}


class QuestionSpec(Strict):
    """A question as the user writes it, in Jev's format."""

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
    question: QuestionSpec | None = None
    questions: dict[Id, QuestionSpec] | None = Field(None, min_length=1)
    pool: Id | None = None
    split: Split | None = None
    model_labelled: bool = False
    note: str = ""

    @property
    def asked(self) -> dict[str, QuestionSpec]:
        """The state's questions, by the names that they are sent under."""
        return self.questions or ({QUESTION: self.question} if self.question else {})


def read_panel(path: Path, default: QuestionSpec | dict[str, QuestionSpec]) -> list[Item]:
    """The panel's items, each with its questions and its split filled in."""
    shape = TypeAdapter(Item)
    items, places, splits = [], dict[str, str](), dict[str, Split]()
    pools: dict[str, str] = {}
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
        if not item.asked:
            key = "question" if isinstance(default, QuestionSpec) else "questions"
            item = item.model_copy(update={key: default})
        _check_labels(item, where)
        if item.pool and pools.setdefault(item.pool, item.source) != item.source:
            cause = f"`{item.pool}` has candidates from two sources"
            raise InputError(where, cause, "Give a pool's states one source.", "pool")
        items.append(item)
    if not items:
        raise InputError(path, "the panel has no states", "Write one JSON object a line.")
    splits |= split_sources(item.source for item in items if item.source not in splits)
    return [item.model_copy(update={"split": splits[item.source]}) for item in items]


def _check_labels(item: Item, where: str) -> None:
    if item.pool and not (item.question and item.question.type == "score"):
        raise InputError(where, "only a Score ranks candidates", "Ask one, as `question`.", "pool")
    if item.question and item.questions:
        raise InputError(where, "`question` is given as well", "Keep one of the two.", "questions")
    labels = item.label if item.questions else {QUESTION: item.label}
    if not isinstance(labels, dict) or labels.keys() != item.asked.keys():
        remedy = f"Map each of these to its label: {', '.join(item.asked)}."
        raise InputError(where, "the labels do not match the questions", remedy, "label")
    for name, asked in item.asked.items():
        _check_label(labels[name], asked, where)


def _check_label(label: object, asked: QuestionSpec, where: str) -> None:
    if isinstance(options := asked.criteria, dict):
        fits, remedy = isinstance(label, str) and label in options, suggest(str(label), options)
    elif options:
        fits = type(label) is int and 0 <= label < len(options)
        remedy = f"Use a level from 0 to {len(options) - 1}."
    else:
        fits, remedy = isinstance(label, bool), "Use true or false."
    if not fits:
        raise InputError(where, f"{label!r:.60} is no answer to this {asked.type}", remedy, "label")
