"""LangSmith's runs. Feedback is on the root of a trace, and the model's call below it."""

from collections.abc import Iterator

from evolve.datasets.rows import TableRow
from evolve.datasets.traces.found import (
    Generation,
    Rating,
    TraceFormat,
    decoded,
    messages_in,
    reply_in,
)

# A run's own `session_id` is its project. These keys of its metadata name a conversation.
_THREADS = ("thread_id", "session_id", "conversation_id")


def _read(row: TableRow, trace: str | None = None) -> Iterator[Generation | Rating]:
    run = {name: decoded(cell) for name, cell in row.cells.items()}
    trace, extra = trace or str(run.get("trace_id") or run["id"]), run.get("extra") or {}
    if run["run_type"] == "llm":
        request = run["inputs"]
        tools = request.get("tools") or (extra.get("invocation_params") or {}).get("tools")
        thread = next(filter(None, map((extra.get("metadata") or {}).get, _THREADS)), None)
        reply = reply_in(run.get("outputs"))
        yield Generation(row.where, trace, thread, messages_in(request), reply, tools)
    for name, stats in (run.get("feedback_stats") or {}).items():
        comment = " ".join(filter(None, stats.get("comments") or ()))
        values = stats.get("values") or () if stats.get("avg") is None else [round(stats["avg"])]
        yield from (Rating(trace, name, value, comment) for value in values)
    for child in run.get("child_runs") or ():
        yield from _read(TableRow(row.where, child), trace)


FORMAT = TraceFormat(
    "LangSmith",
    lambda cells: {"run_type", "inputs"} <= cells.keys(),
    _read,
    "Export whole traces, with their runs of the type `llm`.",
)
