"""Models that are reached through Inspect's providers."""

import json
from typing import Any

from inspect_ai.model import (
    ChatMessage,
    GenerateConfig,
    Model,
    ModelAPI,
    ModelOutput,
    ResponseSchema,
    get_model,
)
from inspect_ai.tool import ToolInfo
from pydantic import TypeAdapter

from evolve.common.money import Tokens, is_local
from evolve.common.surrogates import mended
from evolve.models.chat import Chat, Ending, Message, Reply, Request, is_cache_hit
from evolve.models.completions import as_openai
from evolve.models.inspect_internals import (
    latest_response_headers,
    replace_response,
    response_hooks,
    send_plainly,
)
from evolve.models.servers import server_of

MOST_CONNECTIONS = 2048
_MESSAGES = TypeAdapter(list[ChatMessage])


def open_model(name: str, config: GenerateConfig | None = None) -> Model:
    """A model that sends a request again only as often as `config.max_retries` says."""
    config = GenerateConfig(max_retries=0).merge(config or GenerateConfig())
    client: dict[str, Any] = {}
    if server := server_of(name):
        name = f"openai-api/local/{server.model}"
        client = {"base_url": server.url, "api_key": server.key}
    model = get_model(name, config=config, memoize=False, **client)
    send_plainly(model)
    if not is_local(name):
        _mend_replies(model.api)
    return model


def _mend_replies(api: ModelAPI) -> None:
    """Each server's own way to fail, and half an emoji, which would fail every later request."""
    send = api.generate

    async def generate(*request: Any, **named: Any) -> Any:
        if _as_openai_would not in (hooks := response_hooks(api)):
            hooks.append(_as_openai_would)
        result = await send(*request, **named)
        mended(result[0] if isinstance(result, tuple) else result)
        return result

    api.generate = generate  # type: ignore[method-assign]


async def _as_openai_would(response: Any) -> None:
    is_json = "json" in response.headers.get("content-type", "")
    if is_json and response.request.url.path.endswith("/chat/completions"):
        status, body = as_openai(response.status_code, json.loads(await response.aread()))
        replace_response(response, status, json.dumps(body).encode())


def tokens_of(model: str, output: ModelOutput) -> Tokens | None:
    """None if no usage was reported. Some gateways say so with zeros."""
    usage = output.usage
    if usage is None or not (usage.input_tokens or usage.total_tokens or is_local(model)):
        return None
    cached = usage.input_tokens_cache_read or 0, usage.input_tokens_cache_write or 0
    # Some providers bill reasoning as output, and count it only in the total.
    written = max(usage.output_tokens, usage.total_tokens - usage.input_tokens - sum(cached))
    return Tokens(model, usage.input_tokens, written, *cached)


def ending_of(output: ModelOutput) -> Ending | None:
    """None for a reply that ended as the model meant it to."""
    if output.empty:
        return Ending.SILENT
    match output.stop_reason:
        case "content_filter":
            return Ending.FILTERED
        case "model_length":
            return Ending.OVERFLOW
        case "max_tokens":
            return Ending.CUT if is_heard(output) else Ending.CUT_UNHEARD
    parts = [] if isinstance(output.message.content, str) else output.message.content
    declined = any(part.type == "text" and part.refusal for part in parts)
    return Ending.DECLINED if declined else None


def is_heard(output: ModelOutput) -> bool:
    return not output.empty and bool(output.message.text.strip() or output.message.tool_calls)


class InspectChat(Chat):
    def __init__(self, name: str, retries: int, longest_wait: float) -> None:
        super().__init__(name, retries, longest_wait)
        self._model = open_model(name, GenerateConfig(max_connections=MOST_CONNECTIONS))
        send = self._model.api.generate

        # The headers can be seen only from inside the provider's call.
        async def generate(*request: Any, **named: Any) -> Any:
            result = await send(*request, **named)
            output = result[0] if isinstance(result, tuple) else result
            if isinstance(output, ModelOutput) and is_cache_hit(latest_response_headers()):
                output.metadata = {"replayed": True}
            return result

        self._model.api.generate = generate  # type: ignore[method-assign]

    async def close(self) -> None:
        await self._model.api.aclose()

    async def _send(self, request: Request) -> Reply:
        config = GenerateConfig(**request.settings)
        if schema := request.schema:
            given = {"name": schema["name"], "json_schema": schema["schema"], "strict": True}
            config.response_schema = ResponseSchema.model_validate(given)
        tools = [
            ToolInfo.model_validate({"description": ""} | t["function"]) for t in request.tools
        ]
        messages = _MESSAGES.validate_python(list(map(_for_inspect, request.messages)))
        output = await self._model.generate(messages, tools, config=config, cache=False)
        ending, tokens = ending_of(output), tokens_of(self.name, output)
        # A request that the provider turned away is not billed.
        if not tokens and ending in (Ending.FILTERED, Ending.OVERFLOW):
            tokens = Tokens(self.name)
        made = () if output.empty else output.message.tool_calls or ()
        calls = [{"name": call.function, "arguments": call.arguments} for call in made]
        text, cached = "" if output.empty else output.completion, output.metadata or {}
        return Reply(text, ending, tokens, bool(cached.get("replayed")), calls)


def _for_inspect(message: Message) -> Message:
    calls = [
        {"id": c["id"], "function": c["function"]["name"]}
        | {"arguments": json.loads(c["function"]["arguments"])}
        for c in message.get("tool_calls", ())
    ]
    return (
        message
        | {"content": message.get("content") or ""}
        | ({"tool_calls": calls} if calls else {})
    )
