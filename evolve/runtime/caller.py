"""One request's calls to models and tools, and the limits on them."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from inspect_ai.model import ChatMessageAssistant, ModelOutput
from inspect_ai.util import LimitExceededError

from evolve.common.money import CHARS_PER_TOKEN, Meter
from evolve.decide.decision import describe
from evolve.models.inspect_internals import TerminateSampleError
from evolve.models.inspect_models import tokens_of
from evolve.policy.runtime_settings import RuntimeSettings
from evolve.runtime.messages import media_in
from evolve.runtime.result import Halt, Reason
from evolve.runtime.wiring import Request, Wiring

# Providers charge an image by its size in pixels, and scale a large one down to about this.
TOKENS_PER_MEDIA = 1_500
_INSPECT_SIGNALS = (LimitExceededError, TerminateSampleError)


class Caller:
    def __init__(self, wiring: Wiring, settings: RuntimeSettings) -> None:
        self.wiring, self.settings = wiring, settings
        self.signals: tuple[type[Exception], ...] = (*wiring.signals, *_INSPECT_SIGNALS)
        self.meter = Meter(wiring.price)
        limit = settings.max_seconds if wiring.timed else None
        self._deadline = None if limit is None else time.monotonic() + limit

    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def judge_seconds(self) -> float:
        left, most = self.seconds_left(), self.settings.judge_seconds
        return most if left is None else min(most, left)

    def note(self, event: str, **data: Any) -> None:
        """Adds an event to the timeline. A failure to write is ignored."""
        if self.wiring.timeline:
            with suppress(Exception):
                self.wiring.timeline(event, data)

    @contextmanager
    def failing_as(self, reason: Reason) -> Iterator[None]:
        try:
            yield
        except self.signals:
            raise
        except Exception as error:
            raise Halt(reason, describe(error), error) from error

    async def generate(self, request: Request) -> ModelOutput:
        self._check_limits(request)
        with self.failing_as(Reason.MODEL_ERROR):
            if request.purpose == "act":
                output = await self.wiring.generate(request.messages, request.tools)
            else:
                output = await self.wiring.aside(partial(self._side_call, request))
        self.meter.charge("target", tokens_of(self.wiring.model, output))
        if output.empty:
            raise Halt(Reason.MODEL_ERROR, "the model's reply holds no message")
        if output.stop_reason == "model_length":
            raise Halt(Reason.CONTEXT_LIMIT, "the model's context window is full", output=output)
        return output

    async def advice(self, request: Request) -> ModelOutput | None:
        """An optional call, for a plan or a reflection. The request goes on if it fails."""
        try:
            return await self.generate(request)
        except Halt as halt:
            self.note(f"{request.purpose}_failed", detail=halt.detail)
            return None

    async def _side_call(self, request: Request) -> ModelOutput:
        if self.wiring.side_generate:
            return await self.wiring.side_generate(request)
        return await self.wiring.generate(request.messages, request.tools)

    def _check_limits(self, request: Request) -> None:
        if (left := self.seconds_left()) is not None and left <= 0:
            raise self.out_of_time()
        if self.settings.max_usd and self.meter.unpriced:
            raise Halt(Reason.COST_LIMIT, "`max_usd` is set, but a call's cost is unknown")
        if (most := self.settings.max_usd or self.wiring.default_usd) and self.meter.usd >= most:
            raise Halt(Reason.COST_LIMIT, f"spent ${self.meter.usd:.4g}; `max_usd` is {most:g}")
        room = self.settings.max_context_tokens
        if room is not None and (size := estimated_tokens(request)) > room:
            raise Halt(Reason.CONTEXT_LIMIT, f"about {size} tokens; `max_context_tokens` is {room}")

    def out_of_time(self) -> Halt:
        return Halt(Reason.TIME_LIMIT, f"`max_seconds` is {self.settings.max_seconds:g}")


def estimated_tokens(request: Request) -> int:
    chars = sum(len(tool.model_dump_json(exclude_none=True)) for tool in request.tools)
    for message in request.messages:
        chars += len(message.text) + len(media_in(message)) * TOKENS_PER_MEDIA * CHARS_PER_TOKEN
        if isinstance(message, ChatMessageAssistant):
            chars += sum(len(json.dumps(call.arguments)) for call in message.tool_calls or ())
    return chars // CHARS_PER_TOKEN
