"""Which texts are one question in other words. The work grows in line with their number.

Texts are sorted in several ways that bring copies close together, and only neighbours are compared
(the sorted neighbourhood method).
"""

import sys
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq, Levenshtein
from rapidfuzz.process import cpdist
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from evolve.datasets.wordings import MOST_COPIES, is_numeric, wordings

Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

NEIGHBOURS = 4
# A word is a template's if it is in this share of all texts, or in half of those with one answer,
# and in more texts than a question is likely to have copies.
TEMPLATE_SHARE = 0.1
# Reworded copies share so many words that are no template's, and have this TF-IDF cosine.
FEWEST_SHARED, LEAST_COSINE = 3, 0.75
# Copies with words added share this much of the shorter. The longer has at most so many times the
# words that they share, unless those are a whole text of so many words.
LEAST_SHARED, MOST_GROWTH, WHOLE_QUESTION = 0.8, 3, 6
# A word is part of what a set of texts has in common if this share of them have it.
CORE_SHARE = 0.7
PAIRS_AT_ONCE = 50_000


def near_copies(texts: Sequence[str], answers: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of places. Texts with different answers or different numbers are never copies."""
    table = _Texts(texts, answers)
    pairs, found = table.neighbours(), [np.zeros((0, 2), dtype=np.intp)]
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        some = pairs[start : start + PAIRS_AT_ONCE]
        for test in (table.overlap, table.same_numbers, table.alike):
            some = some[test(*some.T)]
        found.append(some)
    links = np.concatenate(found)
    sets = components(links, len(texts))
    return list(map(tuple, links[table.have_a_core(sets)[sets[links[:, 0]]]].tolist()))


def components(links: Ints, count: int) -> Ints:
    """For each of so many places, the number of the set that these pairs join it to."""
    graph = coo_array((np.ones(len(links)), tuple(links.T)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


class _Texts:
    def __init__(self, texts: Sequence[str], answers: Sequence[str]) -> None:
        self._rows, words = wordings(texts)
        self._strings = np.array([_as_string(row) for row in self._rows], dtype=object)
        self._lengths = np.array([len(row) for row in self._rows])
        self._answers = np.unique(np.array(answers, dtype=object), return_inverse=True)[1]
        self._has = self._word_matrix(len(words))
        self._uses = self._has.sum(0)
        self._numbers = self._has[:, np.array(list(map(is_numeric, words)), dtype=bool)]
        self._weights = self._tf_idf()

    def neighbours(self) -> Ints:
        """Pairs with one answer that lie close when sorted by rarest words, by start or by end."""
        shared = (self._uses > 1).tolist()
        rarest = [_as_string(sorted(filter(shared.__getitem__, set(row)))) for row in self._rows]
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
        shorter = np.minimum(self._lengths[one], self._lengths[other])
        found: Flags = MOST_GROWTH * shared >= shorter.clip(min=1)
        return found

    def same_numbers(self, one: Ints, other: Ints) -> Flags:
        """False if each has a number that the other lacks."""
        a, b = self._numbers[one], self._numbers[other]
        same: Flags = (a * b).sum(1) == np.minimum(a.sum(1), b.sum(1))
        return same

    def alike(self, one: Ints, other: Ints) -> Flags:
        return self._differ_by_additions(one, other) | self._share_rare_words(one, other)

    def have_a_core(self, sets: Ints) -> Flags:
        """For each set, whether it is small, or its texts share a word that most others lack.

        Texts that pick from one list differ by small steps, which would chain them all together.
        """
        count, sizes = len(sets), np.bincount(sets)
        members = csr_array((np.ones(count), (sets, np.arange(count))))
        within = (members @ self._has).tocoo()
        size, elsewhere = sizes[within.row], self._uses[within.col] - within.data
        core = (within.data >= CORE_SHARE * size) & (2 * elsewhere < count - size)
        found: Flags = (sizes <= MOST_COPIES) | (np.bincount(within.row, core, len(sizes)) > 0)
        return found

    def _differ_by_additions(self, one: Ints, other: Ints) -> Flags:
        """Whether words were only added, as by a greeting, and none was put in another's place."""
        a, b = self._strings[one], self._strings[other]
        shorter, longer = np.sort([self._lengths[one], self._lengths[other]], axis=0)
        shared = cpdist(a, b, scorer=LCSseq.similarity)
        none_replaced = cpdist(a, b, scorer=Levenshtein.distance) == shorter + longer - 2 * shared
        growth = np.where(shared >= FEWEST_SHARED, MOST_GROWTH, 2)
        enough = (longer <= growth * shared) | (shared >= np.maximum(shorter, WHOLE_QUESTION))
        found: Flags = none_replaced & enough & (shared >= LEAST_SHARED * shorter)
        return found

    def _share_rare_words(self, one: Ints, other: Ints) -> Flags:
        both = self._weights[one] * self._weights[other]
        found: Flags = (both.sum(1) >= LEAST_COSINE) & ((both > 0).sum(1) >= FEWEST_SHARED)
        return found

    def _word_matrix(self, words: int) -> csr_array:
        sets = [sorted(set(row)) for row in self._rows]
        starts = np.cumsum([0, *map(len, sets)])
        columns = np.fromiter(chain.from_iterable(sets), dtype=np.intp)
        return csr_array((np.ones(len(columns)), columns, starts), (len(sets), words))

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


def _as_string(numbers: Sequence[int]) -> str:
    return "".join([chr(number % sys.maxunicode) for number in numbers])
