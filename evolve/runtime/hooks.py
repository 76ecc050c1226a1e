"""Hooks: your own checks around verification. They can hold an answer back, never pass one.

A hook is a plain or async function. Returning None leaves the default in place.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from evolve.decide.decision import describe
from evolve.runtime.evidence import Case
from evolve.runtime.result import Reason, Verdict

__all__ = [
    "Accept",
    "Continue",
    "Escalate",
    "Hooks",
    "PostVerify",
    "PostVerifyHook",
    "PreVerify",
    "PreVerifyHook",
    "Revise",
    "Stop",
    "StopHook",
    "Strengthen",
]


@dataclass(frozen=True)
class PreVerify:
    """A candidate is about to be verified."""

    case: Case
    reason: Reason
    repairs_left: int


@dataclass(frozen=True)
class PostVerify:
    """A candidate has a verdict."""

    case: Case
    verdict: Verdict
    repairs_left: int


@dataclass(frozen=True)
class Stop:
    """A candidate is about to be delivered or repaired."""

    case: Case
    verdict: Verdict
    repairs_left: int


@dataclass(frozen=True)
class Strengthen:
    """`requirements` are shown to the judge. Any of `misses` fails the candidate."""

    requirements: Sequence[str] = ()
    misses: Sequence[str] = ()

    def __post_init__(self) -> None:
        for texts in (self.requirements, self.misses):
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise TypeError("Strengthen takes lists of texts")


@dataclass(frozen=True)
class Accept:
    """Deliver a candidate that passed. One that failed is held instead."""


@dataclass(frozen=True)
class Revise:
    instruction: str = ""


@dataclass(frozen=True)
class Escalate:
    reason: str = ""


@dataclass(frozen=True)
class Continue:
    instruction: str = ""


type _Hook[Event, Decision] = Callable[[Event], Decision | Awaitable[Decision | None] | None]
type PreVerifyHook = _Hook[PreVerify, Strengthen]
type PostVerifyHook = _Hook[PostVerify, Accept | Revise | Escalate]
type StopHook = _Hook[Stop, Continue]


@dataclass(frozen=True)
class Hooks:
    pre_verify: Sequence[PreVerifyHook] = ()
    post_verify: Sequence[PostVerifyHook] = ()
    stop: Sequence[StopHook] = ()


class HookFailed(Exception):
    """A hook raised, hung, or returned a decision that its event does not allow."""


async def call_hook(
    hook: Callable[[Any], Any], event: object, allowed: tuple[type, ...], timeout: float
) -> Any:
    name = f"{type(event).__name__} hook `{getattr(hook, '__name__', type(hook).__name__)}`"
    try:
        async with asyncio.timeout(timeout):
            decision = await _in_thread(hook, event)
            if inspect.isawaitable(decision):
                decision = await decision
    except (Exception, SystemExit) as error:
        raise HookFailed(f"{name} failed: {describe(error)}") from error
    if decision is not None and not isinstance(decision, allowed):
        valid = ", ".join(kind.__name__ for kind in allowed)
        returned = type(decision).__name__
        raise HookFailed(f"{name} returned {returned}; it may return {valid} or None")
    return decision


def _in_thread(hook: Callable[[Any], Any], event: object) -> Awaitable[Any]:
    """Runs a hook on a daemon thread, so that one that hangs cannot keep the process alive."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(hook(event))
        except BaseException as error:
            failure = RuntimeError()
            failure.__cause__ = error
            future.set_exception(failure)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(future)
