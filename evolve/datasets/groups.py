"""Cases that are not independent: near copies, the turns of a chat, and rows that share a group.

A group stays on one side of the split, and is one unit of evidence in a test.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate

from evolve.datasets.cases import answers_of, values_of
from evolve.datasets.columns import column_key
from evolve.datasets.rows import as_text
from evolve.datasets.seed import Seed, likeness

NO_COLUMN = "none"
GROUP_COLUMNS = (
    "group",
    *(f"{what}_id" for what in ("group", "conversation", "session", "thread", "chat", "dialogue")),
    *("customer", "customer_id", "user_id"),
)
# A column with fewer values sorts the cases into kinds, as `train` and `test` would.
FEWEST_GROUPS = 6
# A start that goes on in more ways than this is a stock opening, and belongs to no one chat.
MOST_BRANCHES = 2

Link = tuple[int, int]


def groups_of(
    seeds: Sequence[Seed],
    question: Callable[[Seed], str],
    column: str | None = None,
    expected: Callable[[Seed], Sequence[str]] = answers_of,
) -> list[str]:
    """For each case, the first in the alphabet of its group's questions."""
    import numpy as np
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    from evolve.datasets.near_copies import near_copies

    questions = [question(seed) for seed in seeds]
    answers = ["\n".join(map(likeness, expected(seed))) for seed in seeds]
    links = [*_sharing(questions), *near_copies(questions, answers), *_conversations(seeds)]
    for name in group_columns(seeds, column):
        links += _sharing(_cells(seeds, name))
    ends = np.array(links, dtype=np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), (ends[0], ends[1])), (len(seeds), len(seeds)))
    components = connected_components(graph, directed=False)[1].tolist()
    names = dict(sorted(zip(components, questions, strict=True), reverse=True))
    return [names[component] for component in components]


def group_columns(seeds: Sequence[Seed], named: str | None) -> list[str]:
    """The column that the user named, or else those whose names and values are a group's."""
    if named:
        return [] if named == NO_COLUMN else [named]
    found = dict.fromkeys(name for seed in seeds for name in seed.metadata)
    return [n for n in found if column_key(str(n)) in GROUP_COLUMNS and _names_groups(seeds, n)]


def _names_groups(seeds: Sequence[Seed], column: str) -> bool:
    """Not if it has few values, or only gathers several labels under one heading."""
    cells = zip(_cells(seeds, column), map(answers_of, seeds), strict=True)
    pairs = {(cell, tuple(answers)) for cell, answers in cells if cell}
    values, labels = len({cell for cell, _ in pairs}), len({answers for _, answers in pairs})
    is_heading = values < labels == len(pairs) and 3 * labels <= len(seeds)
    return values >= FEWEST_GROUPS and not is_heading


def _cells(seeds: Sequence[Seed], column: str) -> list[str]:
    return [as_text(values_of(seed).get(column_key(column))).casefold() for seed in seeds]


def _sharing(keys: Iterable[Hashable]) -> Iterator[Link]:
    first: dict[Hashable, int] = {}
    return (
        (first[key], at) for at, key in enumerate(keys) if key and first.setdefault(key, at) < at
    )


def _conversations(seeds: Sequence[Seed]) -> Iterator[Link]:
    """A row that is the start of another is an earlier turn of the same chat."""
    if not any(seed.metadata.get("turns") or "\n" in seed.text for seed in seeds):
        return
    starts = [list(accumulate(_lines(seed), _chained, initial=0))[1:] for seed in seeds]
    row_of = {own[-1]: at for at, own in enumerate(starts) if own}
    continued = {start for own in starts for start in own[:-1]}
    endings = defaultdict[int, list[int]](list)
    for whole in row_of.keys() - continued:
        for start in row_of.keys() & starts[row_of[whole]][:-1]:
            endings[start].append(row_of[whole])
    for start, rows in endings.items():
        yield from ((row_of[start], at) for at in rows if len(rows) <= MOST_BRANCHES)


def _lines(seed: Seed) -> Iterator[str]:
    """A chat may be a list of turns, or a transcript in one cell."""
    turns = seed.metadata.get("turns")
    said = (
        [str(t.get("content")) for t in turns if isinstance(t, dict)]
        if isinstance(turns, list)
        else []
    )
    return (line.strip() for text in (*said, seed.text) for line in text.splitlines() if line)


def _chained(start: int, line: str) -> int:
    return hash((start, line))
