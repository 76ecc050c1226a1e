"""The rows of a table, in any of the files that people keep one in."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from evolve.common.errors import InputError
from evolve.common.files import MAX_LINES_FILE_BYTES, parse_json, read_json_lines, read_text
from evolve.common.surrogates import well_formed
from evolve.datasets.columns import INPUTS, column_key
from evolve.datasets.seed import MAX_SEEDS
from evolve.datasets.workbooks import parquet_records, sheet_lines

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".parquet")
DELIMITERS = ",;\t|"
SAMPLE_ROWS, SAMPLE_CHARS, MOST_TITLE_ROWS = 30, 200_000, 5
_WITHIN_ONE_RECORD = ("messages", "resourceSpans", "resourceLogs")
_NAME_IT = "Give that column a name, or clear the cell."

_STATED_DELIMITER = re.compile(r"\Asep=([,;\t|])(?=\n)", re.IGNORECASE)


class TableRow(NamedTuple):
    where: str
    cells: dict[str, Any]


def read_rows(path: Path) -> list[TableRow]:
    """At least one row, and none that is empty."""
    match path.suffix.lower():
        case ".csv" | ".tsv":
            return rows_of(delimited(read_text(path, MAX_LINES_FILE_BYTES), path), path)
        case ".jsonl" | ".ndjson":
            return rows_of(read_json_lines(path), path)
        case ".json":
            return rows_of(_json_records(path), path)
        case ".xlsx" | ".xlsm":
            sheet, lines = sheet_lines(path)
            wide = any(_filled_cells(cells) > 1 for _, cells in lines[: MOST_TITLE_ROWS + 1])
            return rows_of(_under_a_header(lines, 1 + wide, f"{path}, {sheet}", _NAME_IT), path)
        case ".parquet":
            return rows_of(parquet_records(path), path)
    remedy = "Save it as CSV, TSV, JSON, JSON Lines, .xlsx or Parquet, with that ending."
    raise InputError(path, "this kind of file cannot be read", remedy)


def rows_of(records: Iterable[tuple[str, Any]], origin: str | Path) -> list[TableRow]:
    rows = list(islice(_filled(records), MAX_SEEDS + 1))
    if len(rows) > MAX_SEEDS:
        raise InputError(origin, f"over {MAX_SEEDS:,} rows", "Keep a random sample of them.")
    if not rows:
        raise InputError(origin, "it has no rows", "Give a row for each case, under a header.")
    return rows


def delimited(text: str, path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """The header is the first row that fills two cells, if any does. A title may stand above it."""
    csv.field_size_limit(MAX_LINES_FILE_BYTES)
    delimiter, text = _delimiter(text, path), _STATED_DELIMITER.sub("", text)
    fewest = 2 if _fit(text, delimiter) > (0, 0) else 1
    lines = _quoted(text, delimiter, path)
    if delimiter == "\t" and not _quotes_are_sound(text, path):
        lines = enumerate((line.split("\t") for line in text.split("\n")), 1)
    return _under_a_header(
        lines, fewest, str(path), f"Put quotes around a cell that holds {delimiter!r}."
    )


def has_semicolons(path: Path) -> bool:
    """As spreadsheets save CSV where a comma marks decimals."""
    return (
        path.suffix.lower() == ".csv"
        and _delimiter(read_text(path, MAX_LINES_FILE_BYTES), path) == ";"
    )


def _delimiter(text: str, path: Path) -> str:
    if stated := _STATED_DELIMITER.match(text):
        return stated[1]
    marks = ("\t" if path.suffix.lower() == ".tsv" else "") + DELIMITERS
    return max(marks, key=lambda mark: _fit(text, mark))


def _under_a_header(
    lines: Iterable[tuple[int, list[str]]], fewest: int, path: str, remedy: str
) -> Iterator[tuple[str, dict[str, str]]]:
    header: list[str] = []
    for number, cells in lines:
        if _filled_cells(cells) < (1 if header else fewest):
            continue
        if not header:
            header = _header(cells, f"{path}:{number}")
        elif "".join(cells[len(header) :]).strip():
            cause = f"{len(cells)} cells, but the header names {len(header)} columns"
            raise InputError(f"{path}:{number}", cause, remedy)
        # Files that were joined repeat their header.
        elif len(header) == 1 or [cell.strip("\ufeff ") for cell in cells] != header:
            named = zip(header, cells + [""] * len(header), strict=False)
            yield f"{path}:{number}", {name: cell for name, cell in named if name}


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows are as wide as the header with this delimiter, and that width."""
    reader = csv.reader(
        io.StringIO(text[:SAMPLE_CHARS]), delimiter=delimiter, skipinitialspace=True
    )
    rows = list(islice(filter(_filled_cells, reader), SAMPLE_ROWS))
    lone_column = rows and _filled_cells(rows[0]) == 1 and column_key(rows[0][0]) in INPUTS
    wide = [row for row in rows if _filled_cells(row) > 1]
    if lone_column or not wide or rows.index(wide[0]) > MOST_TITLE_ROWS:
        return 0, 0
    return sum(len(row) == len(wide[0]) for row in rows), len(wide[0])


def _filled_cells(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def is_blank(cell: object) -> bool:
    """NaN is what pandas gives for an empty cell."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell)


def as_text(cell: object) -> str:
    if isinstance(cell, str):
        return well_formed(cell).strip()
    return "" if is_blank(cell) else json.dumps(plain(cell), ensure_ascii=False)


def plain(value: Any) -> Any:
    """A copy that is JSON data, and can be saved as UTF-8."""
    if type(value) is dict and all(
        type(x) is str and x.isascii() for x in (*value, *value.values())
    ):
        return dict(value)
    return json.loads(
        well_formed(json.dumps(value, default=_plain_value, skipkeys=True, ensure_ascii=False))
    )


def _plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _filled(records: Iterable[tuple[str, Any]]) -> Iterator[TableRow]:
    for where, record in records:
        if not isinstance(record, dict):
            cause = f"expected a mapping, found {record!r:.60}"
            raise InputError(where, cause, 'Write each case as {"input": ..., "expected": ...}.')
        if not all(map(is_blank, record.values())):
            yield TableRow(where, record)


def _quoted(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    spaces = delimiter != "\t"
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=spaces, strict=True
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        remedy = 'Close the quote, and write a quote inside a cell twice, as "".'
        raise InputError(f"{path}:{start}", f"invalid CSV: {error}", remedy) from None


def _quotes_are_sound(text: str, path: Path) -> bool:
    """Whether a TSV file is meant to be read with quoting.

    Spreadsheets quote cells, and most programs do not. There a stray quote would swallow whole
    rows, although each line has as many tabs as the next.
    """
    try:
        cells = (
            [cell for _, row in _quoted(text, "\t", path) for cell in row] if '"' in text else []
        )
    except InputError:
        return False
    widths = Counter(line.count("\t") for line in text.split("\n") if line.strip())
    even = max(widths.values(), default=0) >= 0.9 * widths.total()
    return not (even and any("\t" in cell and "\n" in cell for cell in cells))


def _header(cells: list[str], where: str) -> list[str]:
    names = [cell.strip() for cell in cells]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(where, f"two columns are called `{name}`", "Rename one of them.")
    return names


def _json_records(path: Path) -> Iterable[tuple[str, Any]]:
    text = read_text(path, MAX_LINES_FILE_BYTES).strip()
    first, _, rest = text.partition("\n")
    if first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{"):
        return read_json_lines(path)
    data = parse_json(text, path)
    if isinstance(data, dict):
        data = _records_in(data)
    if not isinstance(data, list):
        raise InputError(path, "it holds no list of cases", "Write a list of objects.")
    return ((f"{path}, item {number}", record) for number, record in enumerate(data, 1))


def _records_in(data: dict[str, Any]) -> object:
    """The one list of objects under some key, or columns as pandas and `datasets` save them."""
    lists = [v for v in data.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    is_a_trace = "observations" in data and data.keys() & {"trace", "scores"}
    if is_a_trace or any(data.get(key) is each for key in _WITHIN_ONE_RECORD for each in lists):
        return [data]
    if len(lists) == 1:
        return lists[0]
    columns = [list(v.values()) if isinstance(v, dict) else v for v in data.values()]
    if all(isinstance(c, list) for c in columns) and len(set(map(len, columns))) == 1:
        return [dict(zip(data, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return None if lists else [data]
