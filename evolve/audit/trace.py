"""One rollout's model calls: what was sent, what came back, and what it cost."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolInfo

from evolve.audit.gaps import GapError
from evolve.decide.llm import tokens_of
from evolve.money import Meter, Tokens
from evolve.protocol import Gap
from evolve.runtime import Request
from evolve.runtime.caller import CHARS_PER_TOKEN
from evolve.runtime.wiring import Generate, Purpose


@dataclass(frozen=True)
class Call:
    """A request as the provider got it, and its reply."""

    role: str
    request: Request
    output: ModelOutput
    cached: bool = False


@dataclass
class Trace:
    meter: Meter
    worst_usd: float | None = None
    calls: list[Call] = field(default_factory=list)
    failures: dict[tuple[str, Purpose], GapError] = field(default_factory=dict)
    """By role and purpose, why the latest request failed, even if the agent swallowed that."""
    closed: bool = False

    def activate(self) -> None:
        """Trace the model calls of this task, and of the tasks that it starts."""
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
        spent, price = self.meter.usd, self.meter.price
        more = price(Tokens(model, input=chars // CHARS_PER_TOKEN)) if price else None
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
        self.meter.charge(call.role, tokens_of(model, call.output) or Tokens(model))

    def charge_jev(self, tokens: Tokens | None) -> None:
        """Jev is no Inspect model, so what it used has passed this trace by."""
        if tokens and not self.calls_of("verifier"):
            self.meter.charge("verifier", tokens)

    @property
    def failure(self) -> GapError | None:
        """The gap of the first role whose last request failed or was refused."""
        return next(iter(self.failures.values()), None)


_active: ContextVar[Trace] = ContextVar("trace")
_side_call: ContextVar[Request] = ContextVar("side_call")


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
    """The running rollout's trace. With none, no model may be called: its cost would be lost."""
    if (trace := _active.get(None)) is None:
        raise RuntimeError("A model was called outside a rollout.")
    return trace
