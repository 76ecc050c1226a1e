"""Langfuse's traces and observations, from its API or its batch export."""

from collections.abc import Iterator, Mapping
from typing import Any

from evolve.datasets.logs import is_feedback
from evolve.datasets.rows import TableRow
from evolve.datasets.traces.found import (
    Generation,
    Rating,
    TraceFormat,
    decoded,
    messages_in,
    reply_in,
)


def _fits(cells: Mapping[str, Any]) -> bool:
    keys = cells.keys()
    shapes = ({"trace", "observations"}, {"traceId", "type"}, {"sessionId", "release", "input"})
    return any(shape <= keys for shape in shapes) or {"observations", "scores"} <= keys


def _read(row: TableRow) -> Iterator[Generation | Rating]:
    whole = {name: decoded(cell) for name, cell in row.cells.items()}
    whole = (whole.get("trace") or {}) | whole
    trace = str(whole.get("traceId") or whole["id"])
    # A list of traces names its observations and scores by their ids alone.
    inner = [each for each in whole.get("observations") or () if isinstance(each, dict)]
    for each in inner or [whole]:
        if each.get("type", "GENERATION") == "GENERATION":
            request = decoded(each["input"])
            tools = request.get("tools") if isinstance(request, dict) else None
            output = None if each.get("level") == "ERROR" else decoded(each.get("output"))
            messages, reply = messages_in(request), reply_in(output)
            yield Generation(row.where, trace, whole.get("sessionId"), messages, reply, tools)
    for score in (each for each in whole.get("scores") or () if isinstance(each, dict)):
        value = score.get("stringValue") or score["value"]
        yield Rating(trace, score["name"], value, score.get("comment") or "")
    # The batch export has a column for each score, with a list of its values.
    for name, cell in whole.items():
        if is_feedback(name):
            yield from (
                Rating(trace, name, v) for v in (cell if isinstance(cell, list) else [cell])
            )


FORMAT = TraceFormat("Langfuse", _fits, _read, "Export observations of the type GENERATION.")
