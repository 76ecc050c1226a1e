"""The dimensions that an audit scores, and the one number that a search raises."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from evolve.common import words
from evolve.common.errors import InputError
from evolve.common.files import read_yaml
from evolve.common.schema import Strict, invalid, parse
from evolve.workspace.metrics import Metric

FITNESS = "fitness"
# Where a judge scores replies, their length is a score too, so that padding has a price.
BREVITY = "brevity"
# In a test of a whole-set metric, a pair's part in it stands for the goal under this key.
CONTRIBUTION = ""
# On a graded scale, a case passes if it is within this share of the range from the best score.
NEAR_BEST = 0.1

Scores = Mapping[str, float]
Reader = Callable[[Scores | None], float | None]


class Dimension(Strict):
    tier: Literal["critical", "auxiliary", "info"]
    better: Literal["lower", "higher"]
    range: tuple[float, float]
    weight: float = Field(1.0, ge=0)
    tolerance: float = Field(0.0, ge=0)
    description: str = ""

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.range[0] >= self.range[1]:
            remedy = "Write `[lowest, highest]`, and give the direction with `better`."
            raise invalid("the range is empty or reversed", remedy, "range")
        return self

    @property
    def sign(self) -> int:
        return 1 if self.better == "higher" else -1

    @property
    def span(self) -> float:
        return self.range[1] - self.range[0]

    @property
    def worst(self) -> float:
        return self.range[0] if self.better == "higher" else self.range[1]

    @property
    def best(self) -> float:
        return self.range[1] if self.better == "higher" else self.range[0]


Rubric = dict[str, Dimension]


@dataclass(frozen=True)
class Objective:
    """The goal and its rubric. Values are in the goal's units, signed so that higher is better.

    With a `metric`, the goal only says whether an answer is right, and tests are of the metric.
    """

    goal: str
    rubric: Rubric
    metric: Metric | None = None

    @cached_property
    def sign(self) -> int:
        return 1 if self.goal == FITNESS else self.rubric[self.goal].sign

    @cached_property
    def critical(self) -> list[str]:
        return [name for name, dimension in self.rubric.items() if dimension.tier == "critical"]

    @cached_property
    def auxiliary(self) -> list[str]:
        """The auxiliary dimensions whose losses are charged against a gain in the goal."""
        weighed = [n for n, d in self.rubric.items() if d.tier == "auxiliary" and d.weight]
        return [name for name in weighed if name != self.goal]

    @cached_property
    def best(self) -> float:
        return 1.0 if self.goal == FITNESS else self.sign * self.rubric[self.goal].best

    @cached_property
    def span(self) -> float:
        return 1.0 if self.goal == FITNESS else self.rubric[self.goal].span

    def value(self, scores: Scores | None) -> float | None:
        if scores is None:
            return None
        if CONTRIBUTION in scores:
            return scores[CONTRIBUTION]
        if self.goal != FITNESS:
            return self.sign * scores[self.goal] if self.goal in scores else None
        weighed = {n: d for n, d in self.rubric.items() if d.tier != "info" and d.weight}
        if not weighed.keys() <= scores.keys():
            return None
        total = sum(d.weight * abs(scores[n] - d.worst) / d.span for n, d in weighed.items())
        return total / sum(d.weight for d in weighed.values())

    def passes(self, value: float) -> bool:
        return value >= self.best - NEAR_BEST * self.span

    def reader(self, name: str) -> Reader:
        sign = self.rubric[name].sign
        return lambda scores: sign * scores[name] if scores and name in scores else None

    def complete(self, scores: Scores | None) -> bool:
        """Whether the goal and every critical dimension were measured."""
        return self.value(scores) is not None and all(n in (scores or ()) for n in self.critical)

    def is_share(self, name: str | None = None) -> bool:
        """Whether a dimension, by default the goal, runs from 0 to 1 and so is told in percent."""
        name = name or self.goal
        return name == FITNESS or self.rubric[name].range == (0, 1)

    def score_in_words(self, score: float, name: str | None = None) -> str:
        return words.percent(score) if self.is_share(name) else words.number(score)

    def amount_in_words(self, amount: float, name: str | None = None, signed: bool = False) -> str:
        """A difference between two scores."""
        if not self.is_share(name):
            return words.number(amount, signed)
        points = words.hundredths(amount, signed)
        return f"{points} point{'' if points.lstrip('+-') == '1' else 's'}"

    def exchange_rate(self, name: str) -> float:
        """Units of the goal that a unit of this dimension is worth."""
        if self.goal == FITNESS:
            return 0.0
        goal, other = self.rubric[self.goal], self.rubric[name]
        return (other.weight / other.span) / ((goal.weight or 1.0) / goal.span)


def load_rubric(path: Path) -> Rubric:
    rubric = parse(Rubric, read_yaml(path) or {}, path)
    if not rubric:
        remedy = "Add one, such as `correct: {tier: auxiliary, better: higher, range: [0, 1]}`."
        raise InputError(path, "the rubric names no score", remedy)
    if FITNESS in rubric:
        raise InputError(
            path, "this name is reserved for the weighted mean of all scores", "Rename it.", FITNESS
        )
    return rubric
