"""Loopback servers for Anthropic's Messages and OpenAI's Responses, on `ChatServer`'s scripts.

Their shapes follow the types of the providers' own SDKs, and their errors are those that Inspect's
providers look for. Like the real services, they refuse a malformed conversation.
"""

import json

from tests.support.chat_server import THOUGHT, ChatServer, EventStream

KEY = "loopback-test-key"
SIGNATURE = "c2lnbmVk"


def _image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def _asking(name, arguments, call_id):
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


class MessagesServer(ChatServer):
    path = "/v1/messages"

    @property
    def env(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}

    def model(self, name):
        return f"anthropic/{name}"

    def as_chat(self, body):
        messages = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        for message in body["messages"]:
            blocks = self._blocks(message["content"])
            for block in blocks:
                if block["type"] == "tool_result":
                    result = {"role": "tool", "content": self._parts(block.get("content", ""))}
                    messages.append(result | {"tool_call_id": block["tool_use_id"]})
            calls = [
                _asking(block["name"], json.dumps(block["input"]), block["id"])
                for block in blocks
                if block["type"] == "tool_use"
            ]
            if (parts := self._parts(blocks)) or calls:
                messages.append({"role": message["role"], "content": parts, "tool_calls": calls})
        tools = [
            {"function": tool | {"parameters": tool["input_schema"]}}
            for tool in body.get("tools") or ()
        ]
        return body | {"messages": messages, "tools": tools}

    def _blocks(self, content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def _parts(self, content):
        return [
            _image("data:{media_type};base64,{data}".format(**block["source"]))
            if block["type"] == "image"
            else block
            for block in self._blocks(content)
            if block["type"] in ("text", "image")
        ]

    def fault_in(self, request):
        body = request.raw
        if (body.get("thinking") or {}).get("budget_tokens", 0) >= body["max_tokens"]:
            return "`max_tokens` must be greater than `thinking.budget_tokens`."
        for block in (b for message in body["messages"] for b in self._blocks(message["content"])):
            if block["type"] == "text" and not block["text"].strip():
                return "messages: text content blocks must contain non-whitespace text"
            if block["type"] == "thinking" and block.get("signature") != SIGNATURE:
                return "Invalid `signature` in `thinking` block"
        return super().fault_in(request)

    def error(self, reply):
        kinds = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}
        kind = kinds.get(
            reply.status, "invalid_request_error" if reply.status < 500 else "api_error"
        )
        return {"type": "error", "error": {"type": kind, "message": reply.text or kind}}

    def completion(self, request, reply):
        thinking = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
        content = [thinking] if reply.thinks else []
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{next(self._ids):08x}", "name": name, "input": given}
            for name, given in reply.calls
        ]
        stops = {"length": "max_tokens", "content_filter": "refusal"}
        stop = stops.get(reply.finish_reason, reply.finish_reason)
        read, written = reply.usage or (0, 0)
        message = {
            "id": f"msg_{next(self._ids)}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": stop or ("tool_use" if reply.calls else "end_turn"),
            "usage": {
                "input_tokens": read,
                "output_tokens": written,
                "cache_creation_input_tokens": reply.cache_write,
            },
        }
        return EventStream(self._events(message)) if request.raw.get("stream") else message

    def _events(self, message):
        yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
        for index, block in enumerate(message["content"]):
            start, deltas = block, []
            if block["type"] == "tool_use":
                start = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            else:
                fields = [key for key in block if key != "type"]
                start = block | dict.fromkeys(fields, "")
                deltas = [{"type": f"{key}_delta", key: block[key]} for key in fields]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": message["stop_reason"]}
        yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
        yield {"type": "message_stop"}


class ResponsesServer(ChatServer):
    """Inspect uses this protocol for `gpt-5` and later, so models are named `gpt-6-NAME`."""

    path = "/v1/responses"
    PREFIX = "gpt-6-"

    @property
    def env(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": KEY}

    def model(self, name):
        return f"openai/{self.PREFIX}{name}"

    def as_chat(self, body):
        items = body["input"]
        messages = []
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            match item.get("type", "message"):
                case "message":
                    messages.append({"role": item["role"], "content": self._parts(item["content"])})
                case "function_call":
                    asking = _asking(item["name"], item["arguments"], item["call_id"])
                    messages.append({"role": "assistant", "tool_calls": [asking]})
                case "function_call_output":
                    result = {"role": "tool", "content": self._parts(item["output"])}
                    messages.append(result | {"tool_call_id": item["call_id"]})
        return body | {
            "model": body["model"].removeprefix(self.PREFIX),
            "messages": messages,
            "tools": [{"function": tool} for tool in body.get("tools") or ()],
            "max_tokens": body.get("max_output_tokens"),
        }

    def _parts(self, content):
        if isinstance(content, str):
            return content
        return [_image(p["image_url"]) if p["type"] == "input_image" else p for p in content]

    def respond(self, path, headers, body):
        # Inspect asks once whether the account may have summaries of reasoning.
        if body.get("input") == "Please say 'hello, world'":
            return 400, {}, {"error": {"message": "Your organization must be verified."}}
        return super().respond(path, headers, body)

    def fault_in(self, request):
        if (request.max_tokens or 16) < 16:
            return "Invalid 'max_output_tokens': integer below minimum value. Expected >= 16."
        return super().fault_in(request)

    def completion(self, request, reply):
        def item(kind, **fields):
            return {
                "type": kind,
                "id": f"{kind}_{next(self._ids)}",
                "status": "completed",
                **fields,
            }

        summary = [{"type": "summary_text", "text": THOUGHT}]
        output = [item("reasoning", summary=summary, encrypted_content=SIGNATURE)]
        output = output if reply.thinks else []
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            part = {"type": "refusal", "refusal": reply.text} if reply.declined else part
            output.append(item("message", role="assistant", content=[part]))
        for name, arguments in reply.calls:
            asking = self._call(name, arguments)
            output.append(item("function_call", call_id=asking["id"], **asking["function"]))
        reason = {"length": "max_output_tokens"}.get(reply.finish_reason, reply.finish_reason)
        read, written = reply.usage or (0, 0)
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": min(reply.thinks, written)},
            "total_tokens": read + written,
        }
        return {
            "id": f"resp_{next(self._ids)}",
            "object": "response",
            "created_at": 0,
            "model": request.raw["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": reply.usage and usage,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }


SERVERS = {"chat": ChatServer, "messages": MessagesServer, "responses": ResponsesServer}
