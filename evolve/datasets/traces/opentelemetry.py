"""Spans and events of OpenTelemetry's GenAI conventions, as OTLP JSON."""

from collections.abc import Iterator
from typing import Any

from evolve.datasets.rows import TableRow
from evolve.datasets.traces.found import Generation, Message, Rating, TraceFormat, decoded

_NESTINGS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
_CALLS_A_MODEL = ("chat", "text_completion", "generate_content")


def _read(row: TableRow) -> Iterator[Generation | Rating]:
    for resources, scopes, records in _NESTINGS:
        for scope in (each for r in row.cells.get(resources, ()) for each in r.get(scopes, ())):
            for record in scope.get(records, ()):
                where = f"{row.where}, span {record.get('spanId')}"
                for holder in (record, *record.get("events", ())):
                    yield from _in(_mapping(holder.get("attributes", ())), record["traceId"], where)


def _in(told: dict[str, Any], trace: str, where: str) -> Iterator[Generation | Rating]:
    def get(name: str) -> Any:
        return decoded(told.get(f"gen_ai.{name}"))

    if get("input.messages") and (get("operation.name") or "chat") in _CALLS_A_MODEL:
        system = [{"role": "system", "parts": get("system_instructions") or ()}]
        asked = [turn for each in (*system, *get("input.messages")) for turn in _turns(each)]
        reply = [turn for each in (get("output.messages") or ())[:1] for turn in _turns(each)]
        yield Generation(
            where, trace, get("conversation.id"), asked, reply, get("tool.definitions")
        )
    if name := get("evaluation.name"):
        for value in (get("evaluation.score.value"), get("evaluation.score.label")):
            yield Rating(trace, name, value, get("evaluation.explanation") or "")


def _turns(message: Message) -> Iterator[Message]:
    texts, calls = [], []
    for part in message["parts"]:
        match part["type"]:
            case "text":
                texts.append(part["content"])
            case "tool_call":
                calls.append(part)
            case "tool_call_response":
                result = part.get("response", part.get("result"))
                yield {"role": "tool", "content": result, "tool_call_id": part.get("id")}
            case other if other != "reasoning":
                raise ValueError(
                    f"a message has a part of the type `{other}`, and only text is read"
                )
    if texts or calls:
        yield {"role": message["role"], "content": "\n".join(texts), "tool_calls": calls}


def _mapping(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _value(pair["value"]) for pair in pairs}


def _value(typed: dict[str, Any]) -> Any:
    value: Any
    kind, value = next(iter(typed.items()), ("", None))
    if kind == "arrayValue":
        return list(map(_value, value.get("values", ())))
    if kind == "kvlistValue":
        return _mapping(value.get("values", ()))
    return int(value) if kind == "intValue" else value


FORMAT = TraceFormat(
    "OpenTelemetry",
    lambda cells: any(outer in cells for outer, _, _ in _NESTINGS),
    _read,
    "Record `gen_ai.input.messages`, which instrumentations leave out unless told.",
)
