"""A model reads the champion's failures, and proposes a pool of different changes."""

import asyncio
import random
import re
from importlib.resources import files
from typing import Any

from evolve.common.money import CHARS_PER_TOKEN, Tokens
from evolve.models.chat import Ending, Reply
from evolve.models.chat import Request as ChatRequest
from evolve.models.failures import explained, status_of
from evolve.models.opening import open_chat
from evolve.models.servers import endpoint_of
from evolve.mutators.base import Brief, Mutator, Offer, Unusable
from evolve.mutators.llm_reply import read_reply
from evolve.mutators.llm_request import Request, Requests
from evolve.policy import Surface
from evolve.workspace.contract import Sampling
from evolve.workspace.credentials import key_variables
from evolve.workspace.loading import Workspace

__all__ = ["LlmMutator", "read_reply"]

# Thinking counts against `max_tokens`, and many models think unasked. Each allowance is above the
# thinking budget that Inspect sends for that effort.
ANSWER_TOKENS = 8_000
THINKING_TOKENS = {"none": 0, "high": 32_000, "xhigh": 48_000}
USUAL_THINKING_TOKENS = 24_000
# For a model that Inspect does not know. After a reply that was cut off, the limit doubles.
CAUTIOUS_TOKENS, MOST_TOKENS = 16_000, 64_000
FEWEST_TOKENS = 1_000
# A longer wait that a server asks for is left to the run.
TIMEOUT_SECONDS, LONGEST_WAIT_SECONDS = 1_200, 60
_RAISE_THE_LIMIT = "Raise sampling.mutator.max_tokens."
# The characters of cases and history in a request, for a model whose context is not known to be
# large and for one whose is. They halve whenever a request turns out too long.
SMALL_ROOM, LARGE_ROOM, LARGE_CONTEXT = 20_000, 60_000, 100_000

_INSTRUCTIONS, _TIDYING = (
    files(__package__).joinpath(name).read_text(encoding="utf-8")
    for name in ("llm.md", "llm_tidy.md")
)


class LlmMutator(Mutator):
    slow = True
    fewest = 8

    def __init__(self, workspace: Workspace, rng: random.Random) -> None:
        self._contract, self._model = workspace.contract, workspace.contract.models["mutator"]
        self._masker, self._requests = (
            workspace.masker,
            Requests(workspace, random.Random(rng.random())),
        )
        self._sampling = self._contract.sampling.get("mutator", Sampling())
        self.max_tokens, self._most_tokens = _token_limits(self._model, self._sampling)
        if not self._sampling.max_tokens:
            # A small budget must still pay for a few calls.
            self.max_tokens = min(self.max_tokens, self._contract.budget.mutator_tokens // 3)
        self._structured, self._room = True, _room_of(self._model)
        self._prepared: tuple[Brief, Request] | None = None

    def tidier(self) -> Mutator:
        return self

    def worst_usd(self, brief: Brief) -> float:
        """An upper bound on a call's cost, since no tokenizer makes more tokens than bytes."""
        size = len((_INSTRUCTIONS + self._request(brief).text).encode())
        return self._contract.price(Tokens(self._model, size, self.max_tokens)) or 0.0

    def propose(self, brief: Brief) -> Offer:
        try:
            reply = asyncio.run(self._ask(brief))
        except TimeoutError:
            late = f"No reply in {TIMEOUT_SECONDS} s."
            return Offer(error=late, usd=self.worst_usd(brief), written=self.max_tokens)
        except Exception as error:
            said = self._masker.text(explained(error, key_variables(self._model)))
            return Offer(error=f"{self._model}: {said}")
        usage, text = reply.tokens, reply.text
        usd = self._contract.price(usage) if usage else self.worst_usd(brief) or None
        written = usage.output if usage else len(text) // CHARS_PER_TOKEN
        if reply.ending in (Ending.CUT, Ending.CUT_UNHEARD):
            reason = f"The reply was cut off at {self.max_tokens:,} tokens. {_RAISE_THE_LIMIT}"
            written = max(written, self.max_tokens)
            self.max_tokens = min(2 * self.max_tokens, self._most_tokens)
        elif reply.ending is Ending.OVERFLOW:
            reason = "The request was cut off: it is longer than the model's context."
            self._room //= 2
        elif reply.ending is Ending.FILTERED:
            reason = "The reply was filtered."
        else:
            found, read = read_reply(text, brief.champion), self._request(brief).read
            return Offer(
                found, usd=usd, usage=usage, from_failures=True, read=read, written=written
            )
        return Offer([Unusable(text, reason)], usd=usd, usage=usage, written=written)

    async def _ask(self, brief: Brief) -> Reply:
        """If the provider refuses the schema or the token limit, ask again for less."""
        try:
            reply = await self._send(brief)
        except Exception as error:
            if status_of(error) not in (400, 404, 415, 422, 500, 501):
                raise
            if not self._lowered_the_limit(explained(error)):
                if not self._structured:
                    raise
                self._structured = False
            return await self._ask(brief)
        if reply.ending is Ending.OVERFLOW and self._lowered_the_limit(reply.text):
            return await self._ask(brief)
        return reply

    def _lowered_the_limit(self, refusal: str) -> bool:
        """A server may count the longest reply against its context, as vLLM does."""
        blamed = re.search(rf"max_(completion_|new_)?tokens|\b{self.max_tokens}\b", refusal)
        if not blamed or self._sampling.max_tokens or self.max_tokens <= FEWEST_TOKENS:
            return False
        self.max_tokens = self._most_tokens = self.max_tokens // 2
        return True

    async def _send(self, brief: Brief) -> Reply:
        messages = [
            {"role": "system", "content": _TIDYING if brief.original else _INSTRUCTIONS},
            {"role": "user", "content": self._request(brief).text},
        ]
        settings = self._sampling.settings | {"max_tokens": self.max_tokens}
        schema = _schema(brief.surfaces) if self._structured else None
        chat = open_chat(self._model, self._sampling.max_retries, LONGEST_WAIT_SECONDS)
        async with chat, asyncio.timeout(TIMEOUT_SECONDS):
            return await chat.ask(ChatRequest(messages, settings, schema))

    def _request(self, brief: Brief) -> Request:
        """Made once for a brief, so that what is sent is what was priced."""
        if not self._prepared or self._prepared[0] is not brief:
            requests, original = self._requests, brief.original
            request = (
                requests.for_tidying(brief, original)
                if original
                else requests.next(brief, self._room)
            )
            self._prepared = brief, request
        return self._prepared[1]


def _token_limits(model: str, sampling: Sampling) -> tuple[int, int]:
    """The first `max_tokens`, and the most that it may grow to."""
    if sampling.max_tokens:
        return sampling.max_tokens, sampling.max_tokens
    info = _info_on(model)
    most = min((info and info.output_tokens) or MOST_TOKENS, MOST_TOKENS)
    effort = sampling.reasoning_effort
    wanted = ANSWER_TOKENS + THINKING_TOKENS.get(effort or "", USUAL_THINKING_TOKENS)
    return min(wanted, most if effort or (info and info.output_tokens) else CAUTIOUS_TOKENS), most


def _room_of(model: str) -> int:
    info = _info_on(model)
    return LARGE_ROOM if info and (info.context_length or 0) >= LARGE_CONTEXT else SMALL_ROOM


def _info_on(model: str) -> Any:
    if endpoint_of(model):
        return None
    from inspect_ai.model import get_model_info

    return get_model_info(model)


def _schema(surfaces: tuple[Surface, ...]) -> dict[str, Any]:
    text, null = {"type": "string"}, {"type": "null"}
    others = [{"type": "array", "items": text}, {"type": "boolean"}] * (surfaces != ("prompt",))
    mutation = _object(
        fault=text,
        hypothesis=text,
        evidence=text,
        surface={"type": "string", "enum": list(surfaces)},
        section=text,
        replaces={"anyOf": [text, null]},
        value={"anyOf": [text, *others, null]},
    )
    reply = _object(mutations={"type": "array", "items": mutation})
    return {"name": "mutations", "schema": reply, "strict": True}


def _object(**properties: object) -> dict[str, object]:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}
