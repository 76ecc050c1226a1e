"""A model reads the champion's failures, and proposes a pool of different changes."""

import asyncio
import random
from importlib.resources import files
from typing import Any

from evolve.common.money import CHARS_PER_TOKEN, Tokens
from evolve.decide.failures import status_of, wait_in_words
from evolve.models.servers import server_of
from evolve.mutators.base import Brief, Mutator, Offer, Unusable
from evolve.mutators.llm_reply import read_reply
from evolve.mutators.llm_request import Request, Requests
from evolve.policy import Surface
from evolve.workspace.contract import Sampling
from evolve.workspace.credentials import variables_of
from evolve.workspace.loading import Workspace

__all__ = ["LlmMutator", "read_reply"]

# Thinking counts against `max_tokens`, and many models think unasked. Each allowance is above the
# thinking budget that Inspect sends for that effort.
ANSWER_TOKENS = 8_000
THINKING_TOKENS = {"none": 0, "high": 32_000, "xhigh": 48_000}
USUAL_THINKING_TOKENS = 24_000
# For a model that Inspect does not know. After a reply that was cut off, the limit doubles.
CAUTIOUS_TOKENS, MOST_TOKENS = 16_000, 64_000
TIMEOUT_SECONDS = 1_200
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
        from evolve.decide.decision import root_cause
        from evolve.decide.llm import tokens_of

        try:
            output = asyncio.run(self._ask(brief))
        except TimeoutError:
            late = f"No reply in {TIMEOUT_SECONDS} s."
            return Offer(error=late, usd=self.worst_usd(brief), written=self.max_tokens)
        except Exception as error:
            return Offer(error=self._explain(root_cause(error)))
        usage = tokens_of(self._model, output)
        usd = self._contract.price(usage) if usage else self.worst_usd(brief) or None
        text, stop = ("", "stop") if output.empty else (output.completion, output.stop_reason)
        written = usage.output if usage else len(text) // CHARS_PER_TOKEN
        if stop in ("stop", "unknown"):
            return Offer(
                read_reply(text, brief.champion),
                usd=usd,
                usage=usage,
                from_failures=True,
                read=self._request(brief).read,
                written=written,
            )
        reason = {
            "max_tokens": f"The reply was cut off at {self.max_tokens:,} tokens. "
            "Raise sampling.mutator.max_tokens.",
            "model_length": "The request was cut off: it is longer than the model's context.",
        }.get(stop, "The reply was filtered.")
        if stop == "max_tokens":
            written = max(written, self.max_tokens)
            self.max_tokens = min(2 * self.max_tokens, self._most_tokens)
        elif stop == "model_length":
            self._room //= 2
        return Offer([Unusable(text, reason)], usd=usd, usage=usage, written=written)

    async def _ask(self, brief: Brief) -> Any:
        """Send the request.

        If the provider refuses the schema or the token limit, retry without it.
        """
        from evolve.decide.decision import root_cause

        try:
            return await self._send(brief)
        except Exception as error:
            cause = root_cause(error)
            if getattr(cause, "status_code", None) not in (400, 404, 415, 422, 500, 501):
                raise
            said = str(getattr(cause, "provider_message", None) or cause)
            too_high = "max_tokens" in said or "max_completion_tokens" in said
            if too_high and not self._sampling.max_tokens and self.max_tokens > ANSWER_TOKENS / 2:
                self.max_tokens = self._most_tokens = self.max_tokens // 2
            elif self._structured:
                self._structured = False
            else:
                raise
        return await self._ask(brief)

    async def _send(self, brief: Brief) -> Any:
        from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig

        from evolve.decide.llm import open_model

        settings = self._sampling.model_dump() | {"max_tokens": self.max_tokens}
        settings["response_schema"] = _schema(brief.surfaces) if self._structured else None
        system = ChatMessageSystem(content=_TIDYING if brief.original else _INSTRUCTIONS)
        request = ChatMessageUser(content=self._request(brief).text)
        async with open_model(self._model, GenerateConfig(**settings)) as model:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await model.generate([system, request], cache=False)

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

    def _explain(self, error: BaseException) -> str:
        said = self._masker.text(str(getattr(error, "provider_message", None) or error))[:600]
        status = status_of(error)
        refused = status in (401, 403)
        remedy = f" Check {' and '.join(variables_of(self._model))}." if refused else ""
        what = type(error).__name__ + (f" (HTTP {status})" if status else "")
        return f"{self._model}: {what}: {said}{wait_in_words(error)}{remedy}"


def _token_limits(model: str, sampling: Sampling) -> tuple[int, int]:
    """The first `max_tokens`, and the most that it may grow to."""
    if sampling.max_tokens:
        return sampling.max_tokens, sampling.max_tokens
    from inspect_ai.model import get_model_info

    info = None if server_of(model) else get_model_info(model)
    most = min((info and info.output_tokens) or MOST_TOKENS, MOST_TOKENS)
    effort = sampling.reasoning_effort
    wanted = ANSWER_TOKENS + THINKING_TOKENS.get(effort or "", USUAL_THINKING_TOKENS)
    return min(wanted, most if effort or (info and info.output_tokens) else CAUTIOUS_TOKENS), most


def _room_of(model: str) -> int:
    from inspect_ai.model import get_model_info

    info = None if server_of(model) else get_model_info(model)
    return LARGE_ROOM if info and (info.context_length or 0) >= LARGE_CONTEXT else SMALL_ROOM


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
    return {"name": "mutations", "json_schema": reply, "strict": True}


def _object(**properties: object) -> dict[str, object]:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}
