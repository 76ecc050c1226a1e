"""How real servers behave, as scripts and replies for `ChatServer`.

Each follows its server's own source or documentation. Tokens are counted as four characters.
"""

from dataclasses import replace

from tests.support.chat_server import ChatRequest, Reply


def tokens(messages):
    return sum(len(str(message["content"])) // 4 + 4 for message in messages)


def counted(script, request):
    reply = script(request)
    reply = Reply(reply) if isinstance(reply, str) else reply
    return replace(reply, usage=(tokens(request.body["messages"]), 5))


def ollama(script, context=4096):
    """It drops the oldest turns until the rest fits, keeps system messages, and says nothing."""

    def respond(request):
        messages = list(request.body["messages"])
        while tokens(messages) > context and (
            old := [m for m in messages[:-1] if m["role"] != "system"]
        ):
            messages.remove(old[0])
        reply = counted(script, ChatRequest(request.body | {"messages": messages}, request.headers))
        return replace(reply, usage=(min(reply.usage[0], context), 5))

    return respond


def llama_cpp(script, context=4096):
    def respond(request):
        if (count := tokens(request.body["messages"])) <= context:
            return counted(script, request)
        message = f"request ({count} tokens) exceeds the available context size ({context} tokens)"
        error = {"code": 400, "message": message, "type": "exceed_context_size_error"}
        return Reply(
            status=400, body={"error": error | {"n_prompt_tokens": count, "n_ctx": context}}
        )

    return respond


def vllm(script, context=16_384):
    """The longest reply counts against the context."""

    def respond(request):
        count, asked = tokens(request.body["messages"]), request.max_tokens or 0
        if count + asked <= context:
            return counted(script, request)
        message = (
            f"This model's maximum context length is {context} tokens. However, you requested "
            f"{asked} output tokens and your prompt contains {count} input tokens."
        )
        return Reply(
            status=400, body={"error": {"message": message, "type": "BadRequestError", "code": 400}}
        )

    return respond


def _choice(content, **more):
    return {"choices": [{"index": 0, "message": {"role": "assistant", "content": content}, **more}]}


def _completion(content, **more):
    return {"id": "c", "object": "chat.completion", "created": 0, "model": "m"} | _choice(
        content, **more
    )


def _error(code, message, **more):
    return {"error": {"code": code, "message": message, **more}}


OPENROUTER_FAILED = Reply(
    body=_completion("", finish_reason="error", error=_error(502, "Provider gone")["error"])
)
OPENROUTER_BUSY = Reply(body=_error(429, "Rate limited upstream"))
OPENROUTER_FLAGGED = Reply(
    status=403,
    body=_error(
        403, "The model requires moderation", metadata={"reasons": ["x"], "flagged_input": "..."}
    ),
)
LM_STUDIO_WRONG_PATH = Reply(body={"error": "Unexpected endpoint or method. Returning 200 anyway"})
LITELLM_TOO_LONG = Reply(
    status=400, body=_error("400", "litellm.ContextWindowExceededError: too long")
)
LITELLM_BLOCKED = Reply(status=400, body=_error("400", "litellm.ContentPolicyViolationError: no"))


def mistral(text):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    return Reply(body=_completion([thinking, {"type": "text", "text": text}], finish_reason="stop"))
