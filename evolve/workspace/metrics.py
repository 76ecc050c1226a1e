"""Goals that are no mean over cases, but a figure of all the predictions together."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from statistics import fmean
from typing import Annotated, Literal, NamedTuple, cast

from pydantic import Field

from evolve.common.errors import InputError
from evolve.common.schema import Strict

# How many cases have each expected and predicted label.
Confusion = Counter[tuple[str, str]]
MetricFunction = Callable[[list[str], list[str]], float]
Floors = dict[str, Annotated[float, Field(gt=0, le=1)]]

# What a mistake costs is judged on a classifier of this recall, with at least so many cases.
NOMINAL_RECALL, NOMINAL_CASES, NOMINAL_RIVALS = 0.6, 2_000, 3
_TITLES = {"accuracy": "accuracy", "macro-f1": "macro-F1", "custom": "your metric"}
_function: ContextVar[MetricFunction | None] = ContextVar("metric", default=None)


class LabelFigures(NamedTuple):
    cases: int
    precision: float
    recall: float
    f1: float


class Floor(NamedTuple):
    kind: str
    label: str
    least: float

    def figure_in(self, figures: Mapping[str, LabelFigures]) -> float | None:
        own = (row for label, row in figures.items() if label.casefold() == self.label.casefold())
        return next((getattr(row, self.kind) for row in own), None)


class Metric(Strict):
    """The contract's `metric`. `recall` and `precision` have the least that a label may have."""

    name: Literal["accuracy", "macro-f1", "custom"] = "accuracy"
    recall: Floors = Field(default_factory=dict)
    precision: Floors = Field(default_factory=dict)

    @property
    def title(self) -> str:
        return _TITLES[self.name] + " under its floors" * bool(self.floors)

    @property
    def floors(self) -> list[Floor]:
        kinds = (("recall", self.recall), ("precision", self.precision))
        return [Floor(kind, *each) for kind, own in kinds for each in own.items()]

    @property
    def is_at_hand(self) -> bool:
        """A user's function is stored nowhere, so it is known only within their call."""
        return self.name != "custom" or _function.get() is not None

    def value(self, confusion: Confusion) -> float:
        """From 0 to 1. A figure that is under its floor scales it down in proportion."""
        figures = figures_by_label(confusion)
        if self.name == "custom":
            whole = _by_the_function(confusion)
        elif self.name == "macro-f1":
            whole = fmean(row.f1 for row in figures.values())
        else:
            whole = sum(row.recall * row.cases for row in figures.values()) / confusion.total()
        found = ((floor.figure_in(figures), floor.least) for floor in self.floors)
        return whole * math.prod(min(now / least, 1) for now, least in found if now is not None)

    def costs_of_mistakes(self, counts: Counter[str]) -> dict[str, float]:
        """For each expected label, what a mistake on it costs. The dearest costs 1."""
        if len(counts) < 2:
            return dict.fromkeys(counts, 1.0)
        scale, confusion = NOMINAL_CASES / counts.total(), Confusion()
        sizes = {label: max(round(scale * count), 10) for label, count in counts.most_common()}
        rivals = {a: [b for b in sizes if b != a][:NOMINAL_RIVALS] for a in sizes}
        for label, size in sizes.items():
            for rival in rivals[label]:
                wrong = (1 - NOMINAL_RECALL) * min(size, sizes[rival]) / len(rivals[label])
                confusion[label, rival] = math.floor(wrong)
            confusion[label, label] = size - sum(confusion[label, b] for b in rivals[label])
        whole = self.value(confusion)
        costs = {
            label: whole - self.value(moved(confusion, (label, label), (label, rivals[label][0])))
            for label in sizes
        }
        dearest = max(costs.values())
        return {
            label: max(cost, 0) / dearest if dearest > 0 else 1 for label, cost in costs.items()
        }


def figures_by_label(confusion: Confusion) -> dict[str, LabelFigures]:
    """For the expected labels. An answer that is none of them is only a miss."""
    expected, predicted = Counter[str](), Counter[str]()
    for (truth, answer), count in confusion.items():
        expected[truth] += count
        predicted[answer] += count
    return {
        label: LabelFigures(
            cases,
            (hits := confusion[label, label]) / max(predicted[label], 1),
            hits / cases,
            2 * hits / (cases + predicted[label]),
        )
        for label, cases in expected.items()
        if cases
    }


def moved(confusion: Confusion, old: tuple[str, str], new: tuple[str, str]) -> Confusion:
    """With one case counted under `new` and not `old`."""
    other = confusion.copy()
    other[old] -= 1
    other[new] += 1
    return other


@contextmanager
def using(function: MetricFunction | None) -> Iterator[None]:
    token = _function.set(function)
    try:
        yield
    finally:
        _function.reset(token)


def _by_the_function(confusion: Confusion) -> float:
    function = cast(MetricFunction, _function.get())
    cases = list(confusion.elements())
    value = float(function([truth for truth, _ in cases], [answer for _, answer in cases]))
    if not 0 <= value <= 1:
        raise InputError("metric", f"it gave {value:g}", "Give 0 to 1, where higher is better.")
    return value
