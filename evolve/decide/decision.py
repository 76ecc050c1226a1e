"""One decision: one request to one engine, timed, and then admitted or not."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from evolve.common.masking import Masker
from evolve.common.money import Tokens
from evolve.decide.admission import Inadmissible, admit
from evolve.decide.questions import Answer, Question
from evolve.models.failures import is_out_of_credit, unreachable_address

DEFAULT_TIMEOUT = 120.0
MAX_ERROR_CHARS = 400


@dataclass(frozen=True)
class EngineReply:
    """An engine's reply, with `answers` not yet validated. `usage` is None if none was reported."""

    answers: Any
    usage: Tokens | None = None


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def model(self) -> str: ...

    async def ask(
        self, state: Any, questions: Mapping[str, Question], timeout: float
    ) -> EngineReply:
        """Send exactly one request."""


@dataclass(frozen=True)
class Decision:
    """Admitted `answers`, or none and an `error`. `raw` can be admitted again with no model."""

    engine: str
    model: str
    seconds: float
    answers: Mapping[str, Answer] = field(default_factory=dict)
    error: str | None = None
    raw: Any = None
    usage: Tokens | None = None
    exception: Exception | None = field(default=None, compare=False, repr=False)

    @property
    def admitted(self) -> bool:
        return self.error is None


async def decide(
    engine: Engine,
    state: Any,
    questions: Mapping[str, Question],
    *,
    timeout: float = DEFAULT_TIMEOUT,
    tolerance: float | None = None,
) -> Decision:
    """Ask about `state`, which is text or JSON data. A failure is returned, not raised."""
    started = time.perf_counter()
    try:
        async with asyncio.timeout(timeout):
            reply = await engine.ask(state, questions, timeout)
    except Exception as error:
        seconds = time.perf_counter() - started
        return Decision(engine.name, engine.model, seconds, error=describe(error), exception=error)
    seconds = time.perf_counter() - started
    decision = Decision(engine.name, engine.model, seconds, raw=reply.answers, usage=reply.usage)
    try:
        return replace(decision, answers=admit(questions, reply.answers, tolerance))
    except Inadmissible as error:
        return replace(decision, error=f"inadmissible: {error}")


def root_cause(error: BaseException) -> BaseException:
    """The provider's own error, from inside the wrappers that retries and task groups add."""
    if isinstance(error, BaseExceptionGroup):
        return root_cause(error.exceptions[0])
    wrapper = type(error) is RuntimeError or type(error).__name__ == "RetryError"
    return root_cause(error.__cause__) if wrapper and error.__cause__ else error


def describe(error: BaseException) -> str:
    """One short line with no credentials."""
    error = root_cause(error)
    if isinstance(error, TimeoutError):
        return "timed out"
    text = " ".join(Masker().text(str(error)).split())
    if is_out_of_credit(error):
        text = f"the account's quota or credit is used up. {text}"
    elif address := unreachable_address(error):
        text = f"no response from {Masker().text(address)}. {text}"
    return f"{type(error).__name__}: {text}".removesuffix(": ")[:MAX_ERROR_CHARS]
