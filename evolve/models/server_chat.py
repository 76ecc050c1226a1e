"""A chat with a server that speaks OpenAI's protocol. It needs no framework, and starts at once."""

import json
from dataclasses import replace
from typing import Any

import httpx

from evolve.common.money import Tokens
from evolve.common.surrogates import well_formed
from evolve.models.chat import Chat, Ending, Reply, Request, is_cache_hit
from evolve.models.completions import BLOCKED, TOO_LONG, as_openai
from evolve.models.context_window import ContextWatch
from evolve.models.servers import Endpoint

CONNECT_SECONDS = 20
_TURNED_AWAY = {TOO_LONG: Ending.OVERFLOW, BLOCKED: Ending.FILTERED}
_FINISHES = {"length": Ending.CUT, "model_length": Ending.OVERFLOW, BLOCKED: Ending.FILTERED}


class ServerError(Exception):
    def __init__(self, status: int, error: dict[str, Any], response: httpx.Response) -> None:
        code = f" ({error['code']})" if isinstance(error["code"], str) else ""
        super().__init__(f"{error['message']}{code}")
        self.status_code, self.response = status, response


class ServerChat(Chat):
    def __init__(self, name: str, endpoint: Endpoint, retries: int, longest_wait: float) -> None:
        super().__init__(name, retries, longest_wait)
        self._endpoint, self._limit_key = endpoint, "max_tokens"
        self._context = ContextWatch(self._post)
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {endpoint.key}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            follow_redirects=True,
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def _send(self, request: Request) -> Reply:
        try:
            reply = await self._post(request)
        except ServerError as error:
            # OpenAI's reasoning models, behind a gateway too, know the limit by another name.
            if self._limit_key != "max_tokens" or "'max_completion_tokens' instead" not in str(
                error
            ):
                raise
            self._limit_key = "max_completion_tokens"
            reply = await self._post(request)
        whole, spent = await self._context.saw_it_whole(request, reply)
        reply = replace(reply, tokens=reply.tokens + spent) if reply.tokens and spent else reply
        return reply if whole else replace(reply, ending=Ending.OVERFLOW, text=self._context.words)

    async def _post(self, request: Request) -> Reply:
        body = {"model": self._endpoint.model, "messages": request.messages, **request.settings}
        if "max_tokens" in body:
            body[self._limit_key] = body.pop("max_tokens")
        if request.schema:
            body["response_format"] = {"type": "json_schema", "json_schema": request.schema}
        if request.tools:
            body["tools"] = request.tools
        url = f"{self._endpoint.url}/chat/completions"
        response = await self._client.post(url, content=json.dumps(body))
        try:
            given = response.json()
        except ValueError:
            given = response.text[:500] or response.reason_phrase
        status, found = as_openai(response.status_code, given)
        if status == 200:
            return self._reply(found, is_cache_hit(response.headers))
        if ending := _TURNED_AWAY.get(str(found["error"]["code"])):
            return Reply(found["error"]["message"], ending, Tokens(self.name))
        raise ServerError(status, found["error"], response)

    def _reply(self, completion: dict[str, Any], cached: bool) -> Reply:
        choice = completion["choices"][0]
        message, ending = choice["message"], _FINISHES.get(choice.get("finish_reason"))
        text = well_formed(message.get("content") or message.get("refusal") or "")
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        if ending is Ending.CUT and not (text.strip() or calls):
            ending = Ending.CUT_UNHEARD
        ending = ending or (Ending.DECLINED if message.get("refusal") else None)
        return Reply(text, ending, self._tokens(completion.get("usage") or {}), cached, calls)

    def _tokens(self, usage: dict[str, Any]) -> Tokens | None:
        """None if no usage was reported. Some gateways say so with zeros."""
        read, total = usage.get("prompt_tokens") or 0, usage.get("total_tokens") or 0
        if not (read or total):
            return None
        details = usage.get("prompt_tokens_details") or {}
        hits, stored = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        # Some providers bill reasoning as output, and count it only in the total.
        written = max(usage.get("completion_tokens") or 0, total - read)
        return Tokens(self.name, max(read - hits - stored, 0), written, hits, stored)
