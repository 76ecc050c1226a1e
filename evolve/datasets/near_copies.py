"""Which texts are one question in other words. The work grows in line with their number.

Texts are sorted in several ways that bring copies close together, and only neighbours are compared
(the sorted neighbourhood method).
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq, Levenshtein
from rapidfuzz.process import cpdist
from scipy.sparse import csr_array

from evolve.datasets.seed import words_of

Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

NEIGHBOURS = 4
# A longer text is known by so many words at each end.
END_WORDS = 100
# A word is a template's if it is in this share of all texts, or in half of those with one answer,
# and in more texts than a question is likely to have copies.
TEMPLATE_SHARE, MOST_COPIES = 0.1, 12
# Reworded copies share so many words that are no template's, and have this TF-IDF cosine.
FEWEST_SHARED, LEAST_COSINE = 3, 0.75
# Copies with words added share this much of the shorter. No copy has over so many times the words
# that it shares.
LEAST_SHARED, MOST_GROWTH = 0.8, 3
PAIRS_AT_ONCE = 50_000


def near_copies(texts: Sequence[str], answers: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Pairs of places. Texts with different answers or different numbers are never copies."""
    table = _Texts(texts, answers)
    pairs = table.neighbours()
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        one, other = pairs[start : start + PAIRS_AT_ONCE].T
        for test in (table.overlap, table.same_numbers):
            passed = test(one, other)
            one, other = one[passed], other[passed]
        alike = table.differ_by_additions(one, other) | table.share_rare_words(one, other)
        yield from zip(one[alike].tolist(), other[alike].tolist(), strict=True)


class _Texts:
    def __init__(self, texts: Sequence[str], answers: Sequence[str]) -> None:
        words = [_ends(words_of(text)) for text in texts]
        uses = Counter(chain.from_iterable(map(set, words)))
        # Words are numbered from the rarest, and a text is a string with a character for each.
        ranked = sorted(uses, key=lambda word: (uses[word], word))
        number = {word: at for at, word in enumerate(ranked)}
        self._rows = [[number[word] for word in each] for each in words]
        self._strings = np.array([_as_string(row) for row in self._rows], dtype=object)
        self._lengths = np.array([len(row) for row in self._rows])
        self._answers = np.unique(np.array(answers, dtype=object), return_inverse=True)[1]
        self._uses = np.array([uses[word] for word in ranked])
        self._has = self._word_matrix()
        numeric = np.array([any(map(str.isdigit, word)) for word in ranked], dtype=bool)
        self._numbers = self._has[:, numeric]
        self._weights = self._tf_idf()

    def neighbours(self) -> Ints:
        """Pairs with one answer that lie close when sorted by rarest words, by start or by end."""
        first_shared = int((self._uses == 1).sum())
        rarest = [
            _as_string(sorted(w for w in set(row) if w >= first_shared)) for row in self._rows
        ]
        orders = (
            *([key[skipped:] for key in rarest] for skipped in range(3)),
            list(self._strings),
            [text[::-1] for text in self._strings],
        )
        count, found = len(self._rows), []
        for keys in orders:
            places = zip(self._answers.tolist(), keys, self._strings, range(count), strict=True)
            order = np.array([place[-1] for place in sorted(places)])
            for step in range(1, NEIGHBOURS + 1):
                one, other = np.sort([order[:-step], order[step:]], axis=0)
                found.append((one * count + other)[self._answers[one] == self._answers[other]])
        return np.column_stack(np.divmod(np.unique(np.concatenate(found)), count))

    def overlap(self, one: Ints, other: Ints) -> Flags:
        """A quick test that rules out most pairs."""
        shared = cpdist(self._strings[one], self._strings[other], scorer=LCSseq.similarity)
        found: Flags = MOST_GROWTH * shared >= np.maximum(self._lengths[one], self._lengths[other])
        return found

    def same_numbers(self, one: Ints, other: Ints) -> Flags:
        """False if each has a number that the other lacks."""
        a, b = self._numbers[one], self._numbers[other]
        same: Flags = (a * b).sum(1) == np.minimum(a.sum(1), b.sum(1))
        return same

    def differ_by_additions(self, one: Ints, other: Ints) -> Flags:
        """Whether words were only added, as by a greeting, and none was put in another's place."""
        a, b = self._strings[one], self._strings[other]
        shorter, longer = np.sort([self._lengths[one], self._lengths[other]], axis=0)
        shared = cpdist(a, b, scorer=LCSseq.similarity)
        none_replaced = cpdist(a, b, scorer=Levenshtein.distance) == shorter + longer - 2 * shared
        enough = (shared >= FEWEST_SHARED) | (longer <= 2 * shared)
        found: Flags = none_replaced & enough & (shared >= LEAST_SHARED * shorter)
        return found

    def share_rare_words(self, one: Ints, other: Ints) -> Flags:
        both = self._weights[one] * self._weights[other]
        found: Flags = (both.sum(1) >= LEAST_COSINE) & ((both > 0).sum(1) >= FEWEST_SHARED)
        return found

    def _word_matrix(self) -> csr_array:
        sets = [sorted(set(row)) for row in self._rows]
        starts = np.cumsum([0, *map(len, sets)])
        columns = np.fromiter(chain.from_iterable(sets), dtype=np.intp)
        return csr_array((np.ones(len(columns)), columns, starts), (len(sets), len(self._uses)))

    def _tf_idf(self) -> csr_array:
        """Rows of length 1, in which a template's words weigh nothing."""
        count, (rows, words) = len(self._rows), self._has.nonzero()
        answers, uses = self._answers[rows], self._uses[words]
        cells = answers.astype(np.int64) * len(self._uses) + words
        _, cell, in_cell = np.unique(cells, return_inverse=True, return_counts=True)
        of_a_template = (uses > max(TEMPLATE_SHARE * count, MOST_COPIES)) | (
            in_cell[cell] > np.maximum(np.bincount(self._answers)[answers] / 2, MOST_COPIES)
        )
        weights = np.log(count / uses) * ~of_a_template * (2 * uses <= count)
        weights /= np.sqrt(np.bincount(rows, weights**2, count)).clip(min=1e-9)[rows]
        return csr_array((weights, (rows, words)), self._has.shape)


def _ends(words: list[str]) -> list[str]:
    return words if len(words) <= 2 * END_WORDS else words[:END_WORDS] + words[-END_WORDS:]


def _as_string(numbers: Sequence[int]) -> str:
    return "".join([chr(number % sys.maxunicode) for number in numbers])
