"""One rollout's model calls: what was sent, what came back, and what it cost."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolInfo

from evolve.audit.gaps import GapError
from evolve.money import Price, cost_of
from evolve.protocol import Gap, Usage
from evolve.runtime import Request
from evolve.runtime.wiring import Generate, Purpose

CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class Call:
    """A request as the provider got it, and its reply."""

    role: str
    request: Request
    output: ModelOutput
    cached: bool = False


@dataclass
class Meter:
    prices: Mapping[str, Price] = field(default_factory=dict)
    worst_usd: float | None = None
    calls: list[Call] = field(default_factory=list)
    usage: dict[str, Usage] = field(default_factory=dict)
    failures: dict[tuple[str, Purpose], GapError] = field(default_factory=dict)
    """By role and purpose, why the latest request failed, even if the agent swallowed that."""
    closed: bool = False

    def activate(self) -> None:
        """Meter the model calls of this task, and of the tasks that it starts."""
        _active.set(self)

    def calls_of(self, role: str) -> list[Call]:
        return [call for call in self.calls if call.role == role]

    def admit(self, model: str, request: Request) -> None:
        """Refuse a request whose input alone would take the rollout past `worst_usd`."""
        if self.closed:
            raise GapError(Gap.TIMEOUT, "The rollout has already ended.")
        if self.worst_usd is None:
            return
        parts = (*request.messages, *request.tools)
        chars = sum(len(part.model_dump_json(exclude_none=True)) for part in parts)
        spent = sum(cost_of(usage, self.prices) or 0.0 for usage in self.usage.values())
        more = cost_of(Usage(model=model, input=chars // CHARS_PER_TOKEN), self.prices)
        if more and spent + more > self.worst_usd:
            raise GapError(
                Gap.CUT_OFF,
                f"The rollout had cost ${spent:.4f}, and the next request would have passed "
                f"`audit.worst_usd` (${self.worst_usd:g}).",
            )

    def record(self, model: str, call: Call) -> None:
        self.calls.append(call)
        key = call.role, call.request.purpose
        if (failure := self.failures.get(key)) and failure.gap is not Gap.CUT_OFF:
            del self.failures[key]
        total = self.usage.setdefault(call.role, Usage(model=model))
        if used := call.output.usage:
            total.input += used.input_tokens
            total.output += used.output_tokens
            total.cache_read += used.input_tokens_cache_read or 0
            total.cache_write += used.input_tokens_cache_write or 0

    def raise_failure(self) -> None:
        """Raise the gap of any role whose last request failed or was refused."""
        for failure in self.failures.values():
            raise failure


_active: ContextVar[Meter] = ContextVar("meter")
_side_call: ContextVar[Request] = ContextVar("side_call")


def labelled(generate: Generate) -> Callable[[Request], Awaitable[ModelOutput]]:
    """For `Wiring.side_generate`: tells the meter that a call plans, reflects or is delegated."""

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


def active_meter() -> Meter:
    """The running rollout's meter. With none, no model may be called: its cost would be lost."""
    try:
        return _active.get()
    except LookupError:
        raise RuntimeError("A model was called outside a rollout.") from None
