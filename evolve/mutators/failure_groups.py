"""Sorts failures into groups that are likely to share a cause, and picks those to show."""

import re
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest

from evolve.mutators.base import Failure

# Two notes are alike if they share this much of their words.
ALIKE = 0.5
NOTE_CHARS = 600

type Group = list[Failure]


def grouped_by_likeness(
    failures: Sequence[Failure], label_of: Callable[[Failure], str]
) -> list[Group]:
    """Largest first. A group has one label and one wrong answer, or else notes that are alike."""
    found: list[tuple[tuple[str, str], set[str], Group]] = []
    for failure in failures:
        label, words = label_of(failure), _words_of(failure)
        key = label, (failure.answer or "").casefold() * bool(label)
        alike = (
            group
            for other, known, group in found
            if other == key and (key[1] or len(words & known) >= ALIKE * len(words | known))
        )
        if (group := next(alike, None)) is None:
            found.append((key, words, group := []))
        group.append(failure)
    return sorted((group for *_, group in found), key=len, reverse=True)


def in_turn(groups: Sequence[Group]) -> list[Failure]:
    """The first of each group, then the second of each, and so on."""
    return [each for each in chain.from_iterable(zip_longest(*groups)) if each]


def _words_of(failure: Failure) -> set[str]:
    """What the note says beyond the case itself."""
    note = failure.note.replace(failure.seed.text, "")[:NOTE_CHARS]
    return set(re.findall(r"[^\W\d]+", note.casefold()))
