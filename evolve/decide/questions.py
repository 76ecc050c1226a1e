"""The three types of question, and their answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Choice:
    """Which option holds? `options` maps each label to what it means."""

    instructions: str
    options: Mapping[str, str]

    def __post_init__(self) -> None:
        if len(self.options) < 2:
            raise ValueError("a Choice needs at least two options")

    def data(self) -> dict[str, Any]:
        return {"type": "choice", "instructions": self.instructions, "criteria": dict(self.options)}


@dataclass(frozen=True)
class Noul:
    """How likely is this condition to be true?"""

    instructions: str

    def data(self) -> dict[str, Any]:
        return {"type": "noul", "instructions": self.instructions}


@dataclass(frozen=True)
class Score:
    """Where on this ordinal scale? Levels are counted from 0."""

    instructions: str
    levels: Sequence[str]

    def __post_init__(self) -> None:
        if len(self.levels) < 2:
            raise ValueError("a Score needs at least two levels")

    def data(self) -> dict[str, Any]:
        return {"type": "score", "instructions": self.instructions, "criteria": list(self.levels)}


@dataclass(frozen=True)
class ChoiceAnswer:
    choice: str
    probabilities: Mapping[str, float]

    @property
    def confidence(self) -> float:
        """The probability of the chosen option, which means the same on every engine."""
        return self.probabilities[self.choice]


@dataclass(frozen=True)
class NoulAnswer:
    probability: float


@dataclass(frozen=True)
class ScoreAnswer:
    """`score` is the expected level: a position on the scale, not a confidence."""

    score: float
    probabilities: tuple[float, ...]


Question = Choice | Noul | Score
Answer = ChoiceAnswer | NoulAnswer | ScoreAnswer
