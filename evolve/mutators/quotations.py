"""Whether a text quotes a seed, which would pass that seed and teach nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from evolve.datasets.seed import UNSPACED, Seed, normalised

# A run of this many words from a seed is a quotation. So is the whole of a shorter seed.
QUOTED_WORDS = 8
SHORTEST_SEED_WORDS = 4
SHORTEST_SEED_CHARS = 20
# In a script with no spaces each character stands for a word, and is worth about half of one.
QUOTED_CHARACTERS = 16
FEWEST_CHARACTERS = 6
# What this share of the seeds says, and so many at least, is the task's own wording.
SHARED_SHARE, FEWEST_SHARING = 0.25, 4

# Hangul has spaces, but so few that a whole question may be three words.
_UNSPACED = UNSPACED + "\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_CHARACTER = re.compile(rf"[{_UNSPACED}]")


class Quotations:
    def __init__(self, seeds: Iterable[Seed]) -> None:
        self._seeds = seeds

    def added(self, text: str, present: Sequence[str]) -> bool:
        """Whether the text has a quotation that none of the `present` texts has."""
        quoted = self._in(text)
        return bool(quoted and quoted.difference(*map(self._in, present)))

    def _in(self, text: str) -> set[int]:
        words, (lengths, known) = _words(text), self._phrases
        return {phrase for n in lengths for phrase in _runs(words, n) if phrase in known}

    @cached_property
    def _phrases(self) -> tuple[set[int], set[int]]:
        lengths, uses, count = set[int](), Counter[int](), 0
        for seed in self._seeds:
            words, count = _words(seed.text), count + 1
            unspaced = not seed.text.isascii() and 2 * len(_CHARACTER.findall(seed.text)) > len(
                words
            )
            fewest, most = (SHORTEST_SEED_WORDS, QUOTED_WORDS)
            if unspaced:
                fewest, most = FEWEST_CHARACTERS, QUOTED_CHARACTERS
            if words and (len(words) >= fewest or len(seed.text) >= SHORTEST_SEED_CHARS):
                lengths.add(length := min(len(words), most))
                uses.update(set(_runs(words, length)))
        shared = min(max(SHARED_SHARE * count, FEWEST_SHARING), max(count, 2))
        return lengths, {phrase for phrase, times in uses.items() if times < shared}


def _words(text: str) -> list[str]:
    return _WORD.findall(normalised(text))


def _runs(words: Sequence[str], length: int) -> Iterator[int]:
    return (hash(tuple(words[at : at + length])) for at in range(len(words) - length + 1))
