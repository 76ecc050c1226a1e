"""Whether a text quotes a seed, which would pass that seed and teach nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from evolve.datasets.seed import BY_CHARACTER, Seed, words_of

# A run of this many words from a seed is a quotation. So is the whole of a shorter seed, and a
# shorter run that only a few seeds have.
QUOTED_WORDS, RARE_WORDS, FEW_SEEDS = 8, 6, 6
SHORTEST_SEED_WORDS = 4
SHORTEST_SEED_CHARS = 20
# In a script with no spaces each character stands for a word, and is worth about half of one.
CHARACTERS_A_WORD, FEWEST_CHARACTERS = 2, 6
# What this share of the seeds says, and so many at least, is the task's own wording.
SHARED_SHARE, FEWEST_SHARING = 0.25, 4

_CHARACTER = re.compile(rf"[{BY_CHARACTER}]")
_MARKS = "\"'`\u2018\u2019\u201c\u201d\u00ab\u00bb"
_IN_MARKS = re.compile(rf"(?<!\w)[{_MARKS}](\w[^\n]{{0,60}}?)[{_MARKS}](?!\w)")

# A run's number of words, and its hash.
Phrase = tuple[int, int]


class Quotations:
    def __init__(self, seeds: Iterable[Seed], rare_words: int = RARE_WORDS) -> None:
        self._seeds, self._rare_words = list(seeds), rare_words

    def added(self, text: str, present: Sequence[str]) -> bool:
        """Whether the text has a quotation that none of the `present` texts has."""
        quoted = self._in(text)
        return bool(quoted and quoted.difference(*map(self._in, present)))

    def in_one_of(self, text: str, other: str) -> list[Seed]:
        """The seeds that one text quotes where the other does not."""
        if not (quoted := self._in(text) ^ self._in(other)):
            return []
        return [s for s in self._seeds if any(runs & quoted for runs in self._phrases_of(s))]

    def marked_in_one_of(self, text: str, other: str) -> list[Seed]:
        """The same for fewer words, if they stand in quotation marks and few seeds have them."""
        marked = {run for run in _marked(text) ^ _marked(other) if 1 < run[0] < self._rare_words}
        having = defaultdict[Phrase, list[Seed]](list)
        for seed in self._seeds if marked else ():
            words = words_of(seed.text)
            for length in range(2, self._rare_words):
                for run in marked.intersection(_runs(words, length)):
                    having[run].append(seed)
        return [seed for own in having.values() if len(own) < FEW_SEEDS for seed in own]

    def _in(self, text: str) -> set[Phrase]:
        words, (lengths, known) = words_of(text), self._phrases
        return {phrase for n in lengths for phrase in _runs(words, n) if phrase in known}

    @cached_property
    def _phrases(self) -> tuple[set[int], set[Phrase]]:
        long, short, count = Counter[Phrase](), Counter[Phrase](), len(self._seeds)
        for whole, part in map(self._phrases_of, self._seeds):
            long.update(whole)
            short.update(part)
        shared = min(max(SHARED_SHARE * count, FEWEST_SHARING), max(count, 2))
        known = {phrase for phrase, times in long.items() if times < shared}
        known |= {phrase for phrase, times in short.items() if times < min(shared, FEW_SEEDS)}
        return {length for length, _ in known}, known

    def _phrases_of(self, seed: Seed) -> tuple[set[Phrase], set[Phrase]]:
        """Its long runs, and its short ones."""
        words = words_of(seed.text)
        unspaced = not seed.text.isascii() and 2 * len(_CHARACTER.findall(seed.text)) > len(words)
        scale, fewest = (
            (CHARACTERS_A_WORD, FEWEST_CHARACTERS) if unspaced else (1, SHORTEST_SEED_WORDS)
        )
        if not words or (len(words) < fewest and len(seed.text) < SHORTEST_SEED_CHARS):
            return set(), set()
        long = min(len(words), scale * QUOTED_WORDS)
        return set(_runs(words, long)), set(_runs(words, scale * self._rare_words))


def _marked(text: str) -> set[Phrase]:
    quoted = map(words_of, _IN_MARKS.findall(text))
    return {run for words in quoted for run in _runs(words, len(words))}


def _runs(words: Sequence[str], length: int) -> Iterator[Phrase]:
    runs = zip(*(words[at:] for at in range(length)), strict=False)
    return ((length, hash(run)) for run in runs)
