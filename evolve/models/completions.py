"""A response of any server that speaks OpenAI's protocol, as OpenAI itself would have given it."""

import re
from typing import Any

BAD_GATEWAY = 502
TOO_LONG, BLOCKED = "context_length_exceeded", "content_filter"

# In the words of OpenAI and vLLM, llama.cpp, LM Studio, LiteLLM, OpenRouter, Ollama and TGI.
_TOO_LONG = re.compile(
    r"context_length_exceeded|maximum context length|exceed_context_size|ContextWindowExceeded"
    r"|exceeds? the (?:\w+ ){0,3}context|context (?:length|size|window) (?:of only|exceeded)"
    r"|greater than the context length|longer than the maximum model length|prompt is too long"
    r"|`inputs` tokens \+ `max_new_tokens`",
    re.IGNORECASE,
)
_BLOCKED = re.compile(
    r"flagged_input|was flagged|content_?(?:filter|policy)|invalid_prompt|(?:bio|cyber)_policy",
    re.IGNORECASE,
)
# LM Studio answers so, with status 200, on any path that it does not serve.
_NO_SUCH_PATH = "Unexpected endpoint"


def as_openai(status: int, body: Any) -> tuple[int, dict[str, Any]]:
    """A completion with text as its content, or else an error with a status that fits it."""
    body = body[0] if isinstance(body, list) and body else body
    body = body if isinstance(body, dict) else {"message": str(body)}
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if not isinstance(choice, dict):
        return _error(status, body.get("error") or body)
    if status != 200 or choice.get("error") or choice.get("finish_reason") == "error":
        unexplained = "The provider failed while it wrote the reply."
        return _error(status, choice.get("error") or body.get("error") or unexplained)
    message = choice.get("message") or {}
    if isinstance(parts := message.get("content"), list):
        texts = (part for part in parts if isinstance(part, dict) and part.get("type") == "text")
        message = message | {"content": "".join(part.get("text", "") for part in texts)}
    return status, body | {"choices": [choice | {"message": message}]}


def _error(status: int, error: Any) -> tuple[int, dict[str, Any]]:
    error = error if isinstance(error, dict) else {"message": error}
    message, code = str(error.get("message") or error.get("detail") or error), error.get("code")
    if status == 200:
        given = int(str(code)) if str(code).isdigit() and 400 <= int(str(code)) < 600 else None
        status = given or (404 if _NO_SUCH_PATH in message else BAD_GATEWAY)
    if status not in (401, 402, 429):
        for words, known in ((_TOO_LONG, TOO_LONG), (_BLOCKED, BLOCKED)):
            if words.search(str(error)):
                status, code = 400, known
    return status, {"error": error | {"message": message, "code": code}}
