"""Each text as a row of numbered words, without its typos and its ticket numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from evolve.datasets.seed import words_of

# A longer text is known by so many of its words, the rarest.
MOST_WORDS = 200
# A word of these lengths may be a typo, if at most so many texts have it, or this share of those
# that have the right spelling.
MISTYPED_LETTERS, MOST_MISTYPED, MISTYPED_SHARE = range(4, 25), 2, 0.5
# More words than this that differ in one place are a series, such as codes.
MOST_SPELLINGS = 4
# A question has at most so many copies. What more texts share, or this share of all, is a template.
MOST_COPIES, COPIES_SHARE = 12, 0.03
_AN_ID = re.compile(r"\d{4}")


def is_numeric(word: str) -> bool:
    return any(map(str.isdigit, word))


def wordings(texts: Sequence[str]) -> tuple[list[list[int]], list[str]]:
    """The rows, and the word for each number. Rarer words have lower numbers."""
    uses = Counter(chain.from_iterable(set(words_of(text)) for text in texts))
    words = sorted(uses, key=lambda word: (uses[word], word))
    number = dict(zip(words, _respelled(words, uses), strict=True))
    rows = [_rarest([number[word] for word in words_of(text)]) for text in texts]
    if not any(map(_AN_ID.search, texts)):
        return rows, words
    numeric = list(map(is_numeric, words))
    bare = [[word for word in row if not numeric[word]] for row in rows]
    alike, most = Counter(map(tuple, bare)), min(MOST_COPIES, COPIES_SHARE * len(texts))
    # An id tells the rows of a template apart, and not two tickets that ask the same.
    return [
        less if less and alike[tuple(less)] <= most and _AN_ID.search(text) else row
        for text, row, less in zip(texts, rows, bare, strict=True)
    ], words


def _respelled(words: Sequence[str], uses: Counter[str]) -> list[int]:
    """Each word's number, or for a rare one that of the commonest word within one slip of it.

    Two words are that close if they become the same when each loses a letter, or none.
    """
    places = [at for at, w in enumerate(words) if len(w) in MISTYPED_LETTERS and w.isalpha()]
    shortened = (
        hash(word[:cut] + word[cut + 1 :])
        for word in map(words.__getitem__, places)
        for cut in range(len(word) + 1)
    )
    keys = np.fromiter(shortened, dtype=np.int64)
    owners = np.repeat(np.array(places, dtype=np.int32), [len(words[at]) + 1 for at in places])
    order = np.argsort(keys, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(keys[order])) + 1, len(keys))
    sizes, owners = np.diff(ends, prepend=0), owners[order]
    is_close = np.repeat(sizes <= MOST_SPELLINGS, sizes)
    own = np.arange(len(words), dtype=np.int32)
    nearest, counts = own.copy(), np.array([uses[word] for word in words])
    np.maximum.at(nearest, owners[is_close], owners[np.repeat(ends - 1, sizes)[is_close]])
    mistyped = counts <= np.maximum(counts[nearest] * MISTYPED_SHARE, MOST_MISTYPED)
    numbers = np.where(mistyped, nearest, own)
    # A typo follows its word, where that was itself taken for one.
    return list(numbers[numbers].tolist())


def _rarest(row: list[int]) -> list[int]:
    """In their order."""
    if len(row) <= MOST_WORDS:
        return row
    return [row[at] for at in sorted(sorted(range(len(row)), key=row.__getitem__)[:MOST_WORDS])]
