"""Cases that are not independent: near copies, the turns of a chat, and rows that share a group.

A group stays on one side of the split, and is one unit of evidence in a test.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, filterfalse, islice

from evolve.datasets.cases import answers_of, values_of
from evolve.datasets.columns import column_key
from evolve.datasets.rows import as_text
from evolve.datasets.seed import Seed, likeness

NO_COLUMN = "none"
_TALKS = "conv|convo|conversation|dialog|dialogue|chat|thread|session"
GROUP_COLUMN = re.compile(
    rf"(?:{_TALKS}|group|customer)(?:_?(?:id|uuid|key|number))?"
    r"|(?:user|account|ticket|call|patient|doc|document)_?(?:id|uuid|key|number)"
)
_HISTORY = re.compile(rf"(?:\w+_)?(?:history|messages|turns|transcript|{_TALKS})")
_SPEAKER = re.compile(r"\A(?:\w+:\s*){1,2}")
# A column with fewer values sorts the cases into kinds, as `train` and `test` would.
FEWEST_GROUPS = 6
# Words that go on in more ways than this are a stock phrase, and belong to no one chat.
MOST_BRANCHES = 2
# A line of so many characters may be known again by itself, without all that came before it.
TELLING_CHARS = 15
PROSE_WORDS = 8

Link = tuple[int, int]


def groups_of(
    seeds: Sequence[Seed],
    question: Callable[[Seed], str],
    column: str | None = None,
    expected: Callable[[Seed], Sequence[str]] = answers_of,
) -> list[str]:
    """For each case, the first in the alphabet of its group's questions."""
    import numpy as np

    from evolve.datasets.near_copies import components, near_copies

    questions = [question(seed) for seed in seeds]
    answers = ["\n".join(map(likeness, filterfalse(_is_prose, expected(seed)))) for seed in seeds]
    links = [*_sharing(questions), *near_copies(questions, answers), *_conversations(seeds)]
    for name in group_columns(seeds, column):
        links += _sharing(_members(seeds, name))
    sets = components(np.array(links, dtype=np.intp).reshape(-1, 2), len(seeds)).tolist()
    names = dict(sorted(zip(sets, questions, strict=True), reverse=True))
    return [names[each] for each in sets]


def _is_prose(answer: str) -> bool:
    """Two people would word such an answer differently, so it tells no questions apart."""
    return answer.count(" ") >= PROSE_WORDS - 1 and not answer.startswith(("{", "["))


def group_columns(seeds: Sequence[Seed], named: str | None) -> list[str]:
    """The column that the user named, or else those whose names and values are a group's."""
    if named:
        return [] if named == NO_COLUMN else [named]
    found = dict.fromkeys(name for seed in seeds for name in seed.metadata)
    likely = (name for name in found if GROUP_COLUMN.fullmatch(column_key(str(name))))
    return [name for name in likely if _names_groups(seeds, name)]


def _names_groups(seeds: Sequence[Seed], column: str) -> bool:
    """Not if it has few values, or only gathers several labels under one heading."""
    cells = zip(_cells(seeds, column), map(answers_of, seeds), strict=True)
    pairs = {(cell, tuple(answers)) for cell, answers in cells if cell}
    values, labels = len({cell for cell, _ in pairs}), len({answers for _, answers in pairs})
    is_heading = values < labels == len(pairs) and 3 * labels <= len(seeds)
    return values >= FEWEST_GROUPS and not is_heading


def _cells(seeds: Sequence[Seed], column: str) -> list[str]:
    return [as_text(values_of(seed).get(column_key(column))).casefold() for seed in seeds]


def _members(seeds: Sequence[Seed], column: str) -> list[str]:
    """A value that most rows have, among many others, stands for nobody: `guest`, say."""
    cells = _cells(seeds, column)
    uses = Counter(filter(None, cells))
    many = len(uses) >= FEWEST_GROUPS
    return ["" if many and 2 * uses[cell] > len(cells) else cell for cell in cells]


def _sharing(keys: Iterable[Hashable]) -> Iterator[Link]:
    first: dict[Hashable, int] = {}
    return (
        (first[key], at) for at, key in enumerate(keys) if key and first.setdefault(key, at) < at
    )


def _conversations(seeds: Sequence[Seed]) -> Iterator[Link]:
    """A row is an earlier turn of the rows that go on from where it ends.

    Its end is known by all that led to it, or by its last line where logs keep only recent turns.
    """
    columns = dict.fromkeys(name for seed in seeds for name in seed.metadata)
    history = sorted(name for name in columns if _HISTORY.fullmatch(column_key(str(name))))
    if not history and not any("\n" in seed.text for seed in seeds):
        return
    chats = [_lines(seed, history) for seed in seeds]
    ending = defaultdict[int, list[int]](list)
    for distinct, at in {tuple(lines): at for at, lines in enumerate(chats) if lines}.items():
        for mark in list(_marks(distinct))[-1]:
            ending[mark].append(at)
    going_on = defaultdict[int, list[tuple[int, tuple[str, ...]]]](list)
    for at, lines in enumerate(chats):
        for place, marks in enumerate(_marks(lines[:-1]), 1):
            for mark in filter(ending.__contains__, marks):
                going_on[mark].append((at, tuple(lines[place : place + 2])))
    for mark, later in going_on.items():
        ways = {way for _, way in later}
        branches = len(ways - {way[:1] for way in ways if way[1:]})
        if max(branches, len(ending[mark])) <= MOST_BRANCHES:
            yield from ((earlier, at) for earlier in ending[mark] for at, _ in later)


def _marks(lines: Sequence[str]) -> Iterator[tuple[int, ...]]:
    """After each line, the hashes by which that place in a chat is known."""
    starts = islice(accumulate(lines, _chained, initial=0), 1, None)
    for start, line in zip(starts, lines, strict=True):
        yield (start, hash(line)) if len(line) >= TELLING_CHARS else (start,)


def _lines(seed: Seed, history: Sequence[str]) -> list[str]:
    """A chat may be a list of turns or a transcript, in the question or in a column before it."""
    cells = map(seed.metadata.get, history)
    turns = (turn for cell in cells for turn in (cell if isinstance(cell, list) else [cell]))
    said = [as_text(turn.get("content") if isinstance(turn, dict) else turn) for turn in turns]
    lines = (line.strip() for text in (*said, seed.text) for line in text.splitlines())
    return list(filter(None, (_SPEAKER.sub("", line) for line in lines)))


def _chained(start: int, line: str) -> int:
    return hash((start, line))
