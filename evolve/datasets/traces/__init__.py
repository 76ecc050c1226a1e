"""Exports of tracing tools, as rows with a chat, its tools and what a user made of the reply."""

from collections.abc import Iterator, Sequence
from typing import Any

from evolve.common import words
from evolve.common.errors import InputError
from evolve.datasets.columns import vouched_column
from evolve.datasets.logs import complaint_in, is_feedback
from evolve.datasets.rows import TableRow
from evolve.datasets.traces import langfuse, langsmith, opentelemetry
from evolve.datasets.traces.found import Generation, Rating, TraceFormat

_FORMATS = (opentelemetry.FORMAT, langsmith.FORMAT, langfuse.FORMAT)


def as_chats(rows: Sequence[TableRow], origin: str) -> tuple[list[TableRow], list[str]]:
    """The rows and notes on them. Rows of no tracing tool stay as they are."""
    if not (form := next((each for each in _FORMATS if each.fits(rows[0].cells)), None)):
        return list(rows), []
    found = [each for row in rows for each in _read(form, row)]
    ratings = [each for each in found if isinstance(each, Rating)]
    if not (generations := [each for each in found if isinstance(each, Generation)]):
        raise InputError(origin, f"this {form.name} export has no call to a model", form.remedy)
    complaints: dict[str, str] = {}
    for rating in ratings:
        vote = {"value": rating.value, "comment": rating.comment}
        if (comment := complaint_in({rating.name: vote})) is not None:
            complaints[rating.trace] = complaints.get(rating.trace) or comment
    chats = [TableRow(each.where, _cells(each, complaints.get(each.trace))) for each in generations]
    if column := vouched_column(list({name for row in rows for name in row.cells})):
        corrections = {row.where: row.cells.get(column) for row in rows}
        chats = [TableRow(at, cells | {"expected": corrections.get(at)}) for at, cells in chats]
    down = sum(each.trace in complaints for each in generations)
    notes = [
        f"Read as {form.name}: {len(chats):,} calls to a model, {down:,} with a thumbs-down. "
        "The other replies are taken as right."
    ]
    if unread := sorted({each.name for each in ratings if not is_feedback(each.name)}):
        notes.append(f"These scores are not read as a user's feedback: {words.some(unread)}.")
    return chats, notes


def _read(form: TraceFormat, row: TableRow) -> Iterator[Generation | Rating]:
    try:
        if not form.fits(row.cells):
            raise ValueError("it is unlike the first row")
        yield from form.read(row)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        cause = f"this is not as {form.name} exports it: {detail}"
        raise InputError(row.where, cause, f"Remove this row. {form.remedy}") from None


def _cells(generation: Generation, complaint: str | None) -> dict[str, Any]:
    cells: dict[str, Any] = {"messages": [*generation.messages, *generation.reply]}
    cells |= {"session_id": generation.session or generation.trace}
    cells |= {"tools": generation.tools} if generation.tools else {}
    return cells | ({} if complaint is None else {"feedback": "down", "comment": complaint})
