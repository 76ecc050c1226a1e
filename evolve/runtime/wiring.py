"""What is handed to the runtime, so that one loop serves the command line and every evaluation."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolCall, ToolInfo

from evolve.decide import Tokens
from evolve.runtime.judges import Judge
from evolve.runtime.result import Result

Purpose = Literal["act", "plan", "reflect", "subagent"]
Generate = Callable[[list[ChatMessage], list[ToolInfo]], Awaitable[ModelOutput]]
Execute = Callable[[ModelOutput, list[ToolCall]], Awaitable[Sequence[ChatMessage]]]


@dataclass(frozen=True)
class Request:
    """One call to the acting model. `agent` names the sub-agent that makes it."""

    purpose: Purpose
    messages: list[ChatMessage]
    tools: list[ToolInfo]
    agent: str | None = None


class Aside(Protocol):
    """Wraps a step outside the main conversation: a side call, a judgement or a hook."""

    async def __call__[T](self, step: Callable[[], Awaitable[T]], /) -> T: ...


async def directly[T](step: Callable[[], Awaitable[T]], /) -> T:
    return await step()


@dataclass(frozen=True, kw_only=True)
class Wiring:
    model: str
    generate: Generate
    execute: Execute
    """Runs permitted calls. Returns a tool message for each, then any further messages."""
    hands_back: bool = False
    """The caller has a loop of its own, and runs the main agent's calls: see `HandedBack`."""
    tools: Callable[[], Sequence[ToolInfo]] = tuple
    """Read again every round, since tools may come and go."""
    side_generate: Callable[[Request], Awaitable[ModelOutput]] | None = None
    """For planning, reflection and sub-agents. By default they use `generate`."""
    subagent_execute: Execute | None = None
    judge: Judge | None = None
    aside: Aside = directly
    """Runs each side call, judgement and hook, so that a caller can record and replay them."""
    signals: tuple[type[Exception], ...] = ()
    """Exceptions that steer the caller. They pass through untouched."""
    timed: bool = True
    """False reads no clock and drops `max_seconds`, which a replay could not repeat."""
    price: Callable[[Tokens], float | None] | None = None
    timeline: Callable[[str, dict[str, Any]], None] | None = None
    checkpoint: Callable[[list[ChatMessage], Result | None], None] | None = None
    """Called after every round, and with the result at the end."""
    default_usd: float | None = None
    """Where the settings have no `max_usd`, a cap on the calls whose cost is known."""
    holds_cut_off: bool = False
    """Hold an answer that the output token limit cut short. An evaluation scores it instead."""
