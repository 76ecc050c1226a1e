"""One rollout's model calls: what was sent, what came back, and what it cost."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import cast

from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolInfo

from evolve.audit.account import Account, active_account
from evolve.audit.endings import Exchange
from evolve.audit.router import seed_sampling
from evolve.common.money import CHARS_PER_TOKEN, Tokens
from evolve.common.protocol import Gap
from evolve.models.chat import Ending
from evolve.models.inspect_models import ending_of, tokens_of
from evolve.runtime import Request
from evolve.runtime.caller import estimated_tokens
from evolve.runtime.wiring import Generate


@dataclass(frozen=True)
class Call:
    """A request as the provider got it, and its reply. `role` is the part that it played."""

    role: str
    request: Request
    output: ModelOutput
    cached: bool = False


@dataclass
class Trace(Account):
    calls: list[Call] = field(default_factory=list)

    def __post_init__(self) -> None:
        seed_sampling(self.rng)

    def calls_of(self, role: str) -> list[Call]:
        return [call for call in self.calls if call.role == role]

    def exchanges(self, role: str) -> list[Exchange]:
        """Less the plans, reflections and sub-agents, which an agent can do without."""
        own = (call for call in self.calls_of(role) if call.request.purpose == "act")
        return [Exchange(call.request.messages, call.output) for call in own]

    def record(self, role: str, model: str, call: Call) -> None:
        """`role` is the contract's for this model, whatever part it played."""
        self.calls.append(call)
        key = role, call.request.purpose
        if (failure := self.failures.get(key)) and failure.gap is not Gap.CUT_OFF:
            del self.failures[key]
        tokens = tokens_of(model, call.output)
        # A request that the provider turned away is not billed.
        if tokens is None and ending_of(call.output) in (Ending.FILTERED, Ending.OVERFLOW):
            tokens = Tokens(model)
        written = len(call.output.completion) // CHARS_PER_TOKEN
        self.charge(role, tokens, Tokens(model, estimated_tokens(call.request), written))

    def charge_jev(self, tokens: Tokens | None) -> None:
        """Charge Jev's tokens, which the trace does not see because Jev is no Inspect model."""
        if tokens and not self.calls_of("verifier"):
            self.meter.charge("verifier", tokens)


_side_call: ContextVar[Request] = ContextVar("side_call")
_part: ContextVar[str | None] = ContextVar("part", default=None)


@contextmanager
def playing(part: str) -> Iterator[None]:
    """Calls made inside play this part. An Inspect task may use the target as its grader."""
    token = _part.set(part)
    try:
        yield
    finally:
        _part.reset(token)


def part_played(role: str) -> str:
    return role if role == "verifier" else _part.get() or role


def labelled(generate: Generate) -> Callable[[Request], Awaitable[ModelOutput]]:
    """For `Wiring.side_generate`: tells the trace that a call plans, reflects or is delegated."""

    async def side_generate(request: Request) -> ModelOutput:
        token = _side_call.set(request)
        try:
            return await generate(request.messages, request.tools)
        finally:
            _side_call.reset(token)

    return side_generate


def as_sent(messages: list[ChatMessage], tools: list[ToolInfo]) -> Request:
    if side := _side_call.get(None):
        return Request(side.purpose, list(messages), tools, side.agent)
    return Request("act", list(messages), tools)


def active_trace() -> Trace:
    return cast(Trace, active_account())
