"""What kind of answer a table expects, and so how a reply is best scored."""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

from evolve.datasets.cases import answers_of
from evolve.datasets.seed import Seed
from evolve.datasets.split import labels_among

Scorer = Literal["exact", "contains", "pattern", "number", "json", "rubric"]

# An answer of more words than this can be put in too many ways to be matched.
SHORT_ANSWER_WORDS = 6
MOST = 0.9

_NUMBER = re.compile(r"[$€£]?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
# One or two digits after a comma are decimals, and three are a group of thousands.
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d{1,3}(?:[. ]\d{3})+|\d+),(\d{1,2})(?![\d,])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")


def plain_numbers(text: str) -> str:
    """With each number written as a program would."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    text = _DECIMAL_COMMA.sub(lambda found: f"{re.sub('[. ]', '', found[1])}.{found[2]}", text)
    return _THOUSANDS.sub("", text)


def number_in(answer: str) -> str | None:
    """GSM8K and its kin end a worked solution with `#### 72`."""
    found = _NUMBER.fullmatch(plain_numbers(answer.rpartition("####")[2].strip()))
    return found[1] if found else None


def json_in(answer: str) -> dict[str, Any] | list[Any] | None:
    try:
        value = json.loads(answer) if answer[:1] in "{[" else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def likely_scorer(seeds: Sequence[Seed]) -> Scorer:
    plain = [seed for seed in seeds if not seed.metadata.get("checks")]
    if not (answers := [answer for seed in plain for answer in answers_of(seed)]):
        return "exact"
    # The odd answer that is no number is then pointed out, and does not change the scorer.
    if sum(bool(number_in(answer)) for answer in answers) >= MOST * len(answers):
        return "number"
    if all(json_in(answer) is not None for answer in answers):
        return "json"
    short = sum(len(a.split()) <= SHORT_ANSWER_WORDS and len(a) <= 60 for a in answers)
    return "exact" if short >= MOST * len(answers) or labels_among(plain) else "rubric"


def unsuited(scorer: Scorer, answer: str, pattern: str | None) -> str | None:
    """Why this scorer could never find this answer in a reply."""
    if scorer == "number" and not number_in(answer):
        return f"{answer!r:.60} is no number"
    if scorer == "json" and json_in(answer) is None:
        return f"{answer!r:.60} is no JSON object or list"
    if scorer == "pattern" and not pattern:
        try:
            re.compile(answer)
        except re.error as error:
            return f"{answer!r:.60} is no pattern: {error}"
    return None
