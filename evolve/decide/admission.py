"""Validates an engine's answers: they must be consistent, and match the questions exactly."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from evolve.decide.questions import (
    Answer,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    Question,
    Score,
    ScoreAnswer,
)

STRICT_TOLERANCE = 1e-5
# Jev gives two decimals. This caps the error put down to rounding, however many options there are.
ROUNDED_DECIMALS, MOST_ROUNDING = (2, 3, 4), 0.1
# In binary, 1 - 0.99 is a little over 0.01.
_FLOAT_ERROR = 1e-12


class Inadmissible(ValueError):
    """Says what is wrong without quoting the reply, which may repeat text that is held."""


def admit(
    questions: Mapping[str, Question], answers: object, tolerance: float | None = None
) -> dict[str, Answer]:
    """Typed answers from JSON data in Jev's format. One bad answer refuses them all.

    With no `tolerance`, a sum or a score may be off by what rounding its numbers can explain.
    """
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError("the tolerance must be at least 0 and under 1")
    if not isinstance(answers, dict) or answers.keys() != questions.keys():
        raise Inadmissible(f"the answers are not exactly to {', '.join(questions)}")
    admitted = {}
    for name, question in questions.items():
        try:
            admitted[name] = _admit_one(question, answers[name], tolerance)
        except Inadmissible as error:
            raise Inadmissible(f"{name}: {error}") from None
    return admitted


def is_number_within(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high


def _admit_one(question: Question, answer: Any, tolerance: float | None) -> Answer:
    kind = question.data()["type"]
    if not isinstance(answer, dict) or answer.get("type") != kind:
        raise Inadmissible(f"the answer is not a {kind}")
    if answer.get("confidence") is not None:
        admit_number(answer["confidence"], "the confidence")
    match question:
        case Noul():
            return NoulAnswer(admit_number(answer.get("noul"), "the probability"))
        case Choice():
            return admit_choice(question.options, answer, tolerance)
        case Score():
            return _score(question, answer, tolerance)


def admit_choice(
    options: Collection[str], answer: dict[str, Any], tolerance: float | None
) -> ChoiceAnswer:
    probabilities = _distribution(answer, options, tolerance)
    choice = answer.get("choice")
    if not isinstance(choice, str) or choice not in probabilities:
        raise Inadmissible("the choice is none of the options")
    if probabilities[choice] < max(probabilities.values()):
        raise Inadmissible("the choice is not the most probable option")
    return ChoiceAnswer(choice, probabilities)


def _score(question: Score, answer: dict[str, Any], tolerance: float | None) -> ScoreAnswer:
    legend = {str(level): text for level, text in enumerate(question.levels)}
    if answer.get("legend", legend) != legend:
        raise Inadmissible("the legend is not the scale that was asked")
    probabilities = tuple(_distribution(answer, legend, tolerance).values())
    score = admit_number(answer.get("score"), "the score", high=len(legend) - 1)
    off = score - math.fsum(level * p for level, p in enumerate(probabilities))
    if tolerance is None:
        # Each probability's rounding error is multiplied by its level, and the score adds its own.
        tolerance = max(STRICT_TOLERANCE, _rounding(probabilities) * (1 + sum(range(len(legend)))))
    if abs(off) > tolerance + _FLOAT_ERROR:
        raise Inadmissible("the score is not the expectation of its distribution")
    return ScoreAnswer(score, probabilities)


def _distribution(
    answer: dict[str, Any], labels: Collection[str], tolerance: float | None
) -> dict[str, float]:
    given = answer.get("probabilities")
    if not isinstance(given, dict) or given.keys() != set(labels):
        raise Inadmissible(f"the probabilities are not exactly for {', '.join(labels)}")
    probabilities = {label: admit_number(given[label], "a probability") for label in labels}
    total = math.fsum(probabilities.values())
    if tolerance is None:
        # A zero cannot have been rounded up.
        rounded = sum(total < 1 or p > 0 for p in probabilities.values())
        explained = min(MOST_ROUNDING, _rounding(probabilities.values()) * rounded)
        tolerance = max(STRICT_TOLERANCE, explained)
    if abs(total - 1) > tolerance + _FLOAT_ERROR:
        raise Inadmissible(f"the probabilities sum to {total:.6g}")
    return probabilities


def _rounding(numbers: Collection[float]) -> float:
    """The most that rounding can have moved each of these, going by their decimals."""
    for decimals in ROUNDED_DECIMALS:
        if all(abs(number - round(number, decimals)) < 1e-7 for number in numbers):
            return 0.5 / 10.0**decimals
    return 0.0


def admit_number(value: Any, what: str, high: float = 1) -> float:
    if not is_number_within(value, 0, high):
        raise Inadmissible(f"{what} is not a number from 0 to {high}")
    return float(value)
