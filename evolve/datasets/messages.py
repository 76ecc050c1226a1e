"""Chat messages and tools as SDKs and tracers write them, brought into OpenAI's form."""

import json
import re
from contextlib import suppress
from typing import Any

from evolve.common.errors import InputError
from evolve.datasets.rows import as_text, plain

Turn = dict[str, Any]
Tool = dict[str, Any]

_ROLES = {
    "human": "user",
    "developer": "system",
    "function": "tool",
    **dict.fromkeys(("gpt", "model", "ai"), "assistant"),
}
_CHAT_IN_A_CELL = re.compile(r'\s*\[\s*\{\s*"(?:role|from|content)"')
_REMEDY = "Give messages with a `role`, and text or tool calls. For images, use an Inspect task."


def is_chat(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_CHAT_IN_A_CELL.match(cell))
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and bool(first.keys() & {"role", "from"})


def turns_of(chat: Any, where: str) -> list[Turn]:
    turns: list[Turn] = []
    for message in _parsed(chat, where, "the messages"):
        if not isinstance(message, dict):
            raise InputError(where, f"{message!r:.60} is no message", _REMEDY)
        turns.append(_turn(message, turns, where))
    return turns


def calls_in(turn: Turn) -> list[dict[str, Any]]:
    functions = (call["function"] for call in turn.get("tool_calls", ()))
    return [{"name": f["name"], "arguments": json.loads(f["arguments"])} for f in functions]


def tools_called_in(answer: str) -> list[str]:
    """None, unless the answer is the JSON of a list of calls."""
    with suppress(ValueError, AttributeError, TypeError):
        calls = json.loads(answer) if answer.startswith("[") else []
        if all(call.keys() == {"name", "arguments"} for call in calls):
            return sorted({call["name"] for call in calls})
    return []


def tools_in(cell: Any, where: str) -> list[Tool]:
    """Each may be wrapped in `function`, and may call its parameters `input_schema`."""
    tools = []
    for tool in _parsed(cell, where, "the tools"):
        own = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(own, dict) or not isinstance(own.get("name"), str):
            remedy = 'Write each as {"type": "function", "function": {"name": ...}}.'
            raise InputError(where, f"{tool!r:.60} is no function with a name", remedy)
        schema = (
            own.get("parameters") or own.get("input_schema") or {"type": "object", "properties": {}}
        )
        kept = {key: own[key] for key in ("name", "description", "strict") if own.get(key)}
        function = kept | {"parameters": _parsed(schema, where, "the parameters", dict)}
        tools.append({"type": "function", "function": plain(function)})
    return tools


def _turn(message: dict[str, Any], before: list[Turn], where: str) -> Turn:
    role = str(message.get("role") or message.get("from")).lower()
    # OpenAI's evals write the turns of an example as system messages with a name.
    role = str(message.get("name", "")).partition("example_")[2] or _ROLES.get(role, role)
    content = message.get("content", message.get("value"))
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "\n".join(str(part["text"]) for part in content)
    given = message.get("tool_calls") or list(filter(None, [message.get("function_call")]))
    calls = [_call(call, f"call_{len(before)}_{n}", where) for n, call in enumerate(given)]
    if role == "tool":
        asked = (call["id"] for turn in reversed(before) for call in turn.get("tool_calls", ()))
        answered = message.get("tool_call_id") or next(asked, "")
        return {"role": role, "content": as_text(content), "tool_call_id": answered}
    is_text = isinstance(content, str | int | float) or (calls and content is None)
    if role not in ("system", "user", "assistant") or not is_text:
        raise InputError(where, f"a `{role}` message holds more than text", _REMEDY)
    return {"role": role, "content": as_text(content)} | ({"tool_calls": calls} if calls else {})


def _call(call: Any, spare_id: str, where: str) -> dict[str, Any]:
    own = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(own, dict) or not own.get("name"):
        raise InputError(where, f"the call {call!r:.60} names no tool", "Give it a `name`.")
    given = own.get("arguments") or own.get("args") or {}
    arguments = as_text(_parsed(given, where, f"the arguments of `{own['name']}`", dict))
    function = {"name": own["name"], "arguments": arguments}
    return {"id": call.get("id") or spare_id, "type": "function", "function": function}


def _parsed(value: Any, where: str, what: str, kind: type = list) -> Any:
    remedy = f"Write them as a JSON {'list' if kind is list else 'object'}, or remove the row."
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(where, f"{what} are invalid JSON: {error}", remedy) from None
    if not isinstance(parsed, kind):
        raise InputError(where, f"{what} are {parsed!r:.60}", remedy)
    return parsed
