"""One request to a chat model and its reply, whoever serves it, with bounded retries."""

import asyncio
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Self

from evolve.common.money import Tokens
from evolve.models.failures import may_pass, wait_asked

Message = dict[str, Any]

FIRST_WAIT_SECONDS, LONGEST_BACKOFF = 1.0, 30.0


class Ending(Enum):
    """The value finishes the sentence "The target ..."."""

    DECLINED = "declined the request"
    CUT = "was cut off at its token limit (max_tokens)"
    CUT_UNHEARD = "reached its token limit (max_tokens) before it said anything"
    OVERFLOW = "was sent more than its context window holds (model_length)"
    FILTERED = "was blocked by the provider's filter (content_filter)"
    SILENT = "gave only empty replies"
    GAVE_UP = "used its rounds, or its tool calls kept failing, and gave no answer"


@dataclass(frozen=True)
class Request:
    """`settings` are such as `temperature`. `schema` and `tools` are in OpenAI's form."""

    messages: Sequence[Message]
    settings: Mapping[str, Any] = field(default_factory=dict)
    schema: Mapping[str, Any] | None = None
    tools: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class Reply:
    """With no `ending` it ended as the model meant it to. `tokens` are None if not reported.

    A request that was turned away has the server's words as its `text`.
    """

    text: str
    ending: Ending | None = None
    tokens: Tokens | None = None
    cached: bool = False
    calls: Sequence[Mapping[str, Any]] = ()


class Chat(ABC):
    """A wait that a server asks for holds back every request. Over `longest_wait`, it raises."""

    def __init__(self, name: str, retries: int, longest_wait: float) -> None:
        self.name, self._retries, self._longest_wait = name, retries, longest_wait
        self._not_before = 0.0

    async def ask(self, request: Request) -> Reply:
        retries = 0
        while True:
            while (wait := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                return await self._send(request)
            except Exception as error:
                if (asked := wait_asked(error)) > self._longest_wait:
                    raise
                self._not_before = max(self._not_before, time.monotonic() + asked)
                if retries == self._retries or not may_pass(error):
                    raise
            backoff = min(FIRST_WAIT_SECONDS * 2**retries, LONGEST_BACKOFF)
            await asyncio.sleep(0 if asked else backoff * random.uniform(0.5, 1.5))
            retries += 1

    @abstractmethod
    async def _send(self, request: Request) -> Reply: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def is_cache_hit(headers: Mapping[str, str]) -> bool:
    """Gateways that replay replies say so in a header such as `X-Cache: HIT`."""
    return any("cache" in key and value.lower().startswith("hit") for key, value in headers.items())
