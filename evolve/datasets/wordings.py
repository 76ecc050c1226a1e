"""Each text as a row of numbered words, without its typos and its ticket numbers."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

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
    return not word.isalpha() and any(map(str.isdigit, word))


def wordings(texts: Sequence[str]) -> tuple[list[list[int]], list[str]]:
    """The rows, and the word for each number. Rarer words have lower numbers."""
    # Interned, so that a word which many texts have is held once.
    split = [list(map(sys.intern, words_of(text))) for text in texts]
    uses = Counter(chain.from_iterable(map(set, split)))
    words = sorted(sorted(uses), key=uses.__getitem__)
    number = dict(zip(words, _respelled(words, uses), strict=True))
    rows = [_rarest(list(map(number.__getitem__, each))) for each in split]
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
    keys, owners = _shortened(words)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=0))
    sizes, owners = np.diff(starts, append=len(keys)), owners[order]
    commonest = np.maximum.reduceat(owners, starts) * (sizes <= MOST_SPELLINGS)
    own = np.arange(len(words), dtype=np.int32)
    nearest, counts = own.copy(), np.fromiter(map(uses.__getitem__, words), dtype=np.int32)
    np.maximum.at(nearest, owners, np.repeat(commonest, sizes))
    mistyped = counts <= np.maximum(counts[nearest] * MISTYPED_SHARE, MOST_MISTYPED)
    numbers = np.where(mistyped, nearest, own)
    # A typo follows its word, where that was itself taken for one.
    return list(numbers[numbers].tolist())


def _shortened(words: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """A hash of each word whole and less each letter, and the word's number beside each."""
    weights = np.random.default_rng(0).integers(2**62, size=MISTYPED_LETTERS.stop)
    lengths = np.array([len(word) * word.isalpha() for word in words])
    keys, owners = [], []
    for length in MISTYPED_LETTERS:
        places = np.flatnonzero(lengths == length).astype(np.int32)
        spelled = np.array([words[at] for at in places.tolist()], dtype=f"U{length}")
        letters = spelled.view(np.int32).reshape(-1, length)
        for form in (letters, *(np.delete(letters, cut, 1) for cut in range(length))):
            keys.append(form @ weights[: form.shape[1]])
            owners.append(places)
    return np.concatenate(keys), np.concatenate(owners)


def _rarest(row: list[int]) -> list[int]:
    """In their order."""
    if len(row) <= MOST_WORDS:
        return row
    return [row[at] for at in sorted(sorted(range(len(row)), key=row.__getitem__)[:MOST_WORDS])]
