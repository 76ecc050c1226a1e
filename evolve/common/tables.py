"""Columns of plain text, which line up whatever the width of their characters."""

from collections.abc import Iterable, Sequence
from io import StringIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from evolve.common.masking import printable

# A terminal wraps a long line by itself, and a file or a pipe should get it whole.
UNBOUNDED = 1 << 20


def table(rows: Iterable[Sequence[str]], *, figures: bool = False) -> list[str]:
    """With `figures`, each column after the first is set to the right."""
    cells = [[Text(printable(cell)) for cell in row] for row in rows]
    rest = (Column(justify="right" if figures else "left") for _ in cells[0][1:])
    grid = Table.grid(Column(), *rest, padding=(0, 2))
    for row in cells:
        grid.add_row(*row)
    console = Console(file=StringIO(), width=UNBOUNDED)
    lines = console.render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
