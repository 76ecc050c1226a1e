"""The dimensions that an audit scores."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from evolve.errors import InputError
from evolve.files import read_yaml
from evolve.schema import Strict, invalid, parse

FITNESS = "fitness"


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


def load_rubric(path: Path) -> Rubric:
    rubric = parse(Rubric, read_yaml(path) or {}, path)
    if not rubric:
        remedy = "Add one, such as `correct: {tier: auxiliary, better: higher, range: [0, 1]}`."
        raise InputError(path, "the rubric has no dimension", remedy)
    if FITNESS in rubric:
        raise InputError(path, "this name means the weighted whole", "Rename it.", FITNESS)
    return rubric
