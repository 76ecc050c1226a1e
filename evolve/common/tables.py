"""Columns of plain text, which line up whatever the width of their characters."""

from collections.abc import Collection, Iterable, Sequence
from io import StringIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from evolve.common.masking import printable

# A terminal wraps a long line by itself, and a file or a pipe should get it whole.
UNBOUNDED = 1 << 20


def table(rows: Iterable[Sequence[str]], *, right: Collection[int] = ()) -> list[str]:
    """The columns at the places in `right` are set to the right."""
    cells = [[Text(printable(cell)) for cell in row] for row in rows]
    columns = (Column(justify="right" if at in right else "left") for at in range(len(cells[0])))
    grid = Table.grid(*columns, padding=(0, 2))
    for row in cells:
        grid.add_row(*row)
    console = Console(file=StringIO(), width=UNBOUNDED)
    lines = console.render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
