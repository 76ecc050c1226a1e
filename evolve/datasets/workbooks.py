"""The rows of an Excel workbook or a Parquet file."""

import json
import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from evolve.common.errors import InputError
from evolve.datasets.columns import INPUTS, column_key
from evolve.datasets.seed import MAX_SEEDS

Lines = list[tuple[int, list[str]]]

HEADER_ROWS = 6


def sheet_lines(path: Path) -> tuple[str, Lines]:
    """The name and numbered rows of the one sheet with cases. Cells are as they are shown."""
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            book = load_workbook(file, read_only=True, data_only=True)
            shown = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            sheets = {sheet.title: lines for sheet in shown if (lines := _lines(sheet))}
    except Exception as error:  # each layer of a damaged file has errors of its own
        cause = f"it cannot be read as a workbook: {getattr(error, 'strerror', None) or error}"
        raise InputError(
            path, cause, "Save it again as .xlsx with no password, or as CSV."
        ) from None
    likely = [name for name, lines in sheets.items() if _names_an_input(lines)] or list(sheets)
    if len(likely) > 1:
        cause = f"the cases could be in any of these sheets: {', '.join(likely)}"
        raise InputError(path, cause, "Hide the others, or save the right one as CSV.")
    for number, cells in sheets[likely[0]] if likely else ():
        if fault := next((c for c in cells if re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", c)), None):
            raise InputError(
                f"{path}, {likely[0]}:{number}", f"a cell shows {fault}", "Correct it."
            )
    return (likely[0], sheets[likely[0]]) if likely else ("", [])


def _lines(sheet: Any) -> Lines:
    # Some programs write a wrong size into the file.
    sheet.reset_dimensions()
    rows = ((n, list(map(_shown, row))) for n, row in enumerate(sheet.iter_rows(), 1))
    return [(number, cells) for number, cells in rows if any(cells)]


def _names_an_input(lines: Lines) -> bool:
    return any(column_key(cell) in INPUTS for _, cells in lines[:HEADER_ROWS] for cell in cells)


def _shown(cell: Any) -> str:
    value, style = cell.value, cell.number_format or ""
    if isinstance(value, bool) or value is None:
        return "" if value is None else str(value).lower()
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, int | float) and style.endswith("%"):
        return f"{100 * value:.13g}%"
    if isinstance(value, int) and value >= 0 and re.fullmatch(r"0(?:0|\\?[- ])*0", style):
        places = style.replace("\\", "")
        digits = str(value).zfill(wanted := places.count("0"))
        return digits[:-wanted] + places.replace("0", "{}").format(*digits[-wanted:])
    return f"{value:.15g}" if isinstance(value, float) else str(value).replace("_x000D_", "")


def parquet_records(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.read_table(path).slice(0, MAX_SEEDS + 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(path, f"it cannot be read as Parquet: {error}", "Save it again.") from None
    names = _class_names(table.schema.metadata or {})
    for number, row in enumerate(table.to_pylist(), 1):
        row.pop("__index_level_0__", None)
        for column, labels in names.items():
            at = row.get(column)
            row[column] = labels[at] if isinstance(at, int) and 0 <= at < len(labels) else None
        yield f"{path}, row {number}", row


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face stores a label as its number, and the names beside the table."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {n: f["names"] for n, f in features.items() if isinstance(f, dict) and "names" in f}
