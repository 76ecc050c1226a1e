"""Labels for cases whose answer is in a column that no name gives away, such as `is_fraud`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from evolve.datasets.columns import column_key, is_bookkeeping
from evolve.datasets.groups import GROUP_COLUMN
from evolve.datasets.rows import TableRow, as_text
from evolve.datasets.seed import Seed
from evolve.datasets.split import are_labels

MOST_VALUES = 20


def with_inferred_labels(seeds: Sequence[Seed], rows: Sequence[TableRow]) -> list[Seed]:
    """The one column with few values gives a label, as `column=value`. Several give tags."""
    cells = {row.where: {str(n): as_text(cell) for n, cell in row.cells.items()} for row in rows}
    names = dict.fromkeys(name for own in cells.values() for name in own)
    columns = [n for n in names if _has_labels(n, (own.get(n) for own in cells.values()))]

    def labelled(seed: Seed) -> Seed:
        if not (own := [f"{n}={cell}" for n in columns if (cell := cells[seed.source].get(n))]):
            return seed
        found = {"label": own[0]} if len(columns) == 1 else {"tags": own}
        return replace(seed, metadata=seed.metadata | found)

    return list(map(labelled, seeds))


def _has_labels(column: str, cells: Iterable[str | None]) -> bool:
    if is_bookkeeping(column) or GROUP_COLUMN.fullmatch(column_key(column)):
        return False
    uses = Counter(filter(None, cells))
    return 1 < len(uses) <= MOST_VALUES and are_labels(uses)
