"""One rollout's model calls: what was sent, what came back, and what it cost."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolInfo

from evolve.audit.endings import Ending, Exchange, ending_of
from evolve.audit.gaps import GapError
from evolve.common.money import CHARS_PER_TOKEN, Meter, Tokens
from evolve.common.protocol import Gap
from evolve.decide.llm import tokens_of
from evolve.runtime import Request
from evolve.runtime.caller import estimated_tokens
from evolve.runtime.wiring import Generate, Purpose


@dataclass(frozen=True)
class Call:
    """A request as the provider got it, and its reply. `role` is the part that it played."""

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
    unreported: bool = False
    closed: bool = False
    _guessed_usd: float = 0.0

    def activate(self) -> None:
        """Trace the model calls of this task, and of the tasks that it starts."""
        _active.set(self)

    def calls_of(self, role: str) -> list[Call]:
        return [call for call in self.calls if call.role == role]

    def exchanges(self, role: str) -> list[Exchange]:
        """Less the plans, reflections and sub-agents, which an agent can do without."""
        own = (call for call in self.calls_of(role) if call.request.purpose == "act")
        return [Exchange(call.request.messages, call.output) for call in own]

    def admit(self, model: str, request: Request) -> None:
        """Refuse a request whose input alone would take the rollout past `worst_usd`."""
        if self.closed:
            raise GapError(Gap.TIMEOUT, "The rollout has already ended.")
        if self.worst_usd is None:
            return
        spent, price = self.meter.usd + self._guessed_usd, self.meter.price
        more = price(Tokens(model, input=estimated_tokens(request))) if price else None
        if more and spent + more > self.worst_usd:
            raise GapError(
                Gap.CUT_OFF,
                f"The rollout had cost ${spent:.4f}, and the next request would have passed "
                f"`audit.worst_usd` (${self.worst_usd:g}).",
            )

    def record(self, role: str, model: str, call: Call) -> None:
        """`role` is the contract's for this model, whatever part it played."""
        self.calls.append(call)
        key = role, call.request.purpose
        if (failure := self.failures.get(key)) and failure.gap is not Gap.CUT_OFF:
            del self.failures[key]
        tokens = tokens_of(model, call.output)
        # A request that the provider turned away is not billed.
        if tokens is None and ending_of(call.output) not in (Ending.FILTERED, Ending.OVERFLOW):
            self.unreported = True
            written = len(call.output.completion) // CHARS_PER_TOKEN
            guess = Tokens(model, estimated_tokens(call.request), written)
            self._guessed_usd += (self.meter.price and self.meter.price(guess)) or 0.0
        self.meter.charge(role, tokens or Tokens(model))

    def charge_jev(self, tokens: Tokens | None) -> None:
        """Charge Jev's tokens, which the trace does not see because Jev is no Inspect model."""
        if tokens and not self.calls_of("verifier"):
            self.meter.charge("verifier", tokens)

    @property
    def failure(self) -> GapError | None:
        """The gap of the first role whose last request failed or was refused."""
        return next(iter(self.failures.values()), None)


_active: ContextVar[Trace] = ContextVar("trace")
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
    """The running rollout's trace. With none, no model may be called: its cost would be lost."""
    if (trace := _active.get(None)) is None:
        raise RuntimeError("A model was called outside a rollout.")
    return trace
