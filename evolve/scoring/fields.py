"""A reply's JSON against the expected one, field by field, with partial credit."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from fractions import Fraction
from statistics import fmean
from typing import Any

from evolve.datasets.seed import normalised
from evolve.models.reasoning import MOST_FAILED_TRIES
from evolve.scoring.numbers import is_number, value_of

_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?")
# Matching the items of two lists takes the square of their length.
MOST_ITEMS = 200


def json_in(text: str) -> dict[str, Any] | list[Any] | None:
    """The text as a whole."""
    try:
        value = json.loads(text) if text[:1] in "{[" else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def values_in(reply: str) -> Iterator[Any]:
    decoder, end, failures = json.JSONDecoder(strict=False), 0, 0
    for start in re.finditer(r"[{\[]", reply):
        if start.start() >= end and failures < MOST_FAILED_TRIES:
            try:
                value, end = decoder.raw_decode(reply, start.start())
            except (ValueError, RecursionError):
                failures += 1
            else:
                yield value


def fields_of(value: Any, path: str = "") -> dict[str, Any]:
    """By dotted path, those that hold something. A list is one field."""
    if not isinstance(value, dict):
        return {} if value in (None, "", []) else {path: value}
    prefix = f"{path}." * bool(path)
    return {p: v for key, item in value.items() for p, v in fields_of(item, prefix + key).items()}


def credit_by_field(given: dict[str, Any], expected: dict[str, Any]) -> dict[str, float]:
    """A field that both leave empty earns nothing, and one that was invented counts as wrong."""
    ours, theirs = fields_of(expected), fields_of(given)
    both = ours.keys() & theirs.keys()
    return {
        name: credit(theirs[name], ours[name]) if name in both else 0.0 for name in ours | theirs
    }


def credit(given: Any, expected: Any, *, in_order: bool = False) -> float:
    """From 0 to 1. The order of a list counts if it is `in_order`, or holds numbers."""
    if isinstance(expected, dict) and isinstance(given, dict):
        return fmean(credit_by_field(given, expected).values() or [1.0])
    if not (isinstance(expected, list) and isinstance(given, list)):
        is_same = _is_amount(given, expected) or _is_amount(expected, given)
        return float(is_same or _key(given) == _key(expected))
    if not (size := max(len(given), len(expected))):
        return 1.0
    flat = not any(isinstance(item, dict) for item in expected)
    if flat and (in_order or all(isinstance(item, int | float | list) for item in expected)):
        runs = SequenceMatcher(None, list(map(_key, given)), list(map(_key, expected)), False)
        return sum(run.size for run in runs.get_matching_blocks()) / size
    return _best_matches(given[: MOST_ITEMS + len(expected)], expected) / size


def _is_amount(number: Any, text: Any) -> bool:
    """Whether the text is that number as a spreadsheet may show it: `$1,250.00`, or `12,50`."""
    if type(number) not in (int, float) or not (isinstance(text, str) and is_number(text)):
        return False
    return str(number) not in ("nan", "inf", "-inf") and Fraction(str(number)) == value_of(
        text, "point"
    )


def _best_matches(given: list[Any], expected: list[Any]) -> float:
    pairs = ((credit(a, b), i, j) for i, a in enumerate(given) for j, b in enumerate(expected))
    total, used, found = 0.0, set[int](), set[int]()
    for worth, i, j in sorted(pairs, key=lambda pair: -pair[0]):
        if i not in used and j not in found:
            total += worth
            used.add(i)
            found.add(j)
    return total


def _key(value: Any) -> object:
    """A spreadsheet's `8` is the number, and its `TRUE` the truth value."""
    if isinstance(value, list):
        return tuple(map(_key, value))
    text = normalised(value if isinstance(value, str) else json.dumps(value, sort_keys=True))
    return float(text) if _PLAIN_NUMBER.fullmatch(text) else text
