"""An answer that is spread over several columns, a field in each."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evolve.common.errors import InputError
from evolve.datasets.columns import column_key, named
from evolve.datasets.rows import TableRow, is_blank, plain


def with_fields_joined(rows: Sequence[TableRow], expected: str, origin: str) -> list[TableRow]:
    """If `expected` lists columns, as `name,total` does, they become one with that very name."""
    found = list(dict.fromkeys(name for row in rows for name in row.cells))
    names, keys = [name.strip() for name in expected.split(",")], set(map(column_key, found))
    if not names[1:] or column_key(expected) in keys or keys.isdisjoint(map(column_key, names)):
        return list(rows)
    columns = {name: named(name, found, origin, "--expected") for name in names}
    for name in names:
        if inner := next((other for other in names if other.startswith(f"{name}.")), None):
            cause = f"`{name}` cannot both have a value and hold `{inner}`"
            raise InputError(origin, cause, "Name only one of them.", "--expected")

    def joined(cells: dict[str, Any]) -> dict[str, Any]:
        rest = {name: cell for name, cell in cells.items() if name not in columns.values()}
        return rest | {expected: _nested({n: cells.get(column) for n, column in columns.items()})}

    return [TableRow(where, joined(cells)) for where, cells in rows]


def _nested(cells: dict[str, Any]) -> dict[str, Any]:
    """`address.city` is the field `city` of `address`."""
    whole: dict[str, Any] = {}
    for name, cell in cells.items():
        *path, last = name.split(".")
        holder = whole
        for step in path:
            holder = holder.setdefault(step, {})
        holder[last] = _value(cell)
    return whole


def _value(cell: Any) -> Any:
    if is_blank(cell):
        return None
    if isinstance(cell, str) and cell.lstrip()[0] in "[{":
        with suppress(ValueError):
            return json.loads(cell)
    return cell.strip() if isinstance(cell, str) else plain(cell)
