"""Rows for a spreadsheet, in which no text can run as a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from io import StringIO

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def as_rows(rows: Iterable[Sequence[object]], dialect: str) -> str:
    out = StringIO()
    csv.writer(out, dialect, lineterminator="\n").writerows(map(guarded, row) for row in rows)
    return out.getvalue()


def guarded(cell: object) -> object:
    """Text that starts like a formula gets an apostrophe. A negative number stays a number."""
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text
