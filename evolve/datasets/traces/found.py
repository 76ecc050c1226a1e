"""What the reader of a trace format finds, and the shapes of request that several formats share."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from evolve.datasets.rows import TableRow, as_text, is_blank

Message = dict[str, Any]


class Generation(NamedTuple):
    """One call to a model. `reply` is one message, or none if the call failed."""

    where: str
    trace: str
    session: str | None
    messages: list[Message]
    reply: list[Message]
    tools: Any = None


class Rating(NamedTuple):
    trace: str
    name: str
    value: object
    comment: str = ""


class TraceFormat(NamedTuple):
    name: str
    fits: Callable[[Mapping[str, Any]], bool]
    read: Callable[[TableRow], Iterable[Generation | Rating]]
    remedy: str


def decoded(cell: Any) -> Any:
    """CSV exports, and some JSON ones, hold structure as JSON text."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("{", "[", '"'):
        with suppress(ValueError):
            return decoded(json.loads(cell))
    return None if is_blank(cell) else cell


def messages_in(request: Any) -> list[Message]:
    """Of a request to a chat model, a list of messages, or a plain question."""
    given = request["messages"] if isinstance(request, dict) else request
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not given:
        raise ValueError("its input is empty")
    # LangChain logs a batch of one chat.
    return list(map(_from_langchain, given[0] if isinstance(given[0], list) else given))


def reply_in(response: Any) -> list[Message]:
    if isinstance(response, dict) and isinstance(response.get("messages"), list):
        response = response["messages"]
    if isinstance(response, list) and response and all(isinstance(x, dict) for x in response):
        if all(part.get("type") in ("text", "output_text") for part in response):
            return [{"role": "assistant", "content": response}]
        response = response[-1] if response[-1].keys() & {"role", "lc"} else response
    if isinstance(response, dict) and "choices" in response:
        response = response["choices"][0]["message"]
    if isinstance(response, dict) and "generations" in response:
        first = response["generations"][0]
        first = first[0] if isinstance(first, list) else first
        response = first.get("message") or first["text"]
    if isinstance(response, dict) and response.keys() & {"role", "lc", "tool_calls"}:
        return [_from_langchain(response) | {"role": "assistant"}]
    return [{"role": "assistant", "content": as_text(response)}] if response else []


def _from_langchain(message: Message) -> Message:
    if "lc" in message:
        kind = message["id"][-1].removesuffix("Chunk").removesuffix("Message")
        return {"role": kind.lower(), **message["kwargs"]}
    return {"role": message["type"], **message} if "type" in message else message
