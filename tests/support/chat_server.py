"""A loopback server that speaks OpenAI's chat completions protocol from a script.

    with ChatServer(lambda request: "Hello.") as server:
        os.environ.update(server.env)
        get_model(server.model("target"))

The replies are scripted: they prove plumbing and say nothing about a model's behaviour.
"""

import itertools
import json
import math
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from evolve.models.names import GREETING

THOUGHT = 'Let me think. {"passed": true} 4 GRADE: C'


@dataclass
class Reply:
    """`calls` holds (tool, arguments) pairs. A `status` other than 200 sends an error with `code`.

    `thinks` is how many tokens go on reasoning first: a lower limit leaves no text. With `declined`
    the text is the model's own refusal. `finish_reason` is in the words of chat completions.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200
    delay: float = 0.0
    finish_reason: str | None = None
    usage: tuple[int, int] | None = (100, 10)
    cache_write: int = 0
    thinks: int = 0
    declined: bool = False
    code: str | None = None
    headers: dict = field(default_factory=dict)
    body: object = None
    """If set, it is sent as it is, with `status`."""


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


@dataclass
class ChatRequest:
    body: dict
    headers: dict
    raw: dict | None = None
    """The body as it came, where `body` is a translation into chat completions."""

    @property
    def max_tokens(self):
        return self.body.get("max_tokens") or self.body.get("max_completion_tokens")

    @property
    def images(self):
        contents = (m.get("content") for m in self.body["messages"])
        parts = (part for content in contents if isinstance(content, list) for part in content)
        return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        """(role, text) pairs. A `developer` message counts as `system`."""
        return [
            (message["role"].replace("developer", "system"), _flat(message.get("content")))
            for message in self.body["messages"]
        ]

    @property
    def tools(self):
        """By name, in the order sent: each with `description` and `parameters`."""
        return {tool["function"]["name"]: tool["function"] for tool in self.body.get("tools") or []}

    @property
    def system(self):
        return "\n".join(text for role, text in self.messages if role == "system")

    @property
    def text(self):
        return "\n".join(text for _, text in self.messages)

    @property
    def last(self):
        return self.messages[-1][1]

    @property
    def tool_results(self):
        return [text for role, text in self.messages if role == "tool"]


class EventStream(list):
    """A response that is sent as server-sent events."""


class JsonServer:
    """Serves POST requests on a free loopback port, a thread each, through `respond`."""

    def __init__(self):
        self.requests = []
        self._closing = threading.Event()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()

    def respond(self, path, headers, body):
        """The status, the headers and the JSON body of the response."""
        raise NotImplementedError

    def pause(self, seconds):
        self._closing.wait(seconds)

    def close(self):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class ChatServer(JsonServer):
    """`script(request)` returns a `Reply` or plain text. It may be replaced between cases.

    The call with which a run first tries each model goes to `greet`, and is kept in `greetings`.
    """

    path = "/chat/completions"

    def __init__(self, script=lambda request: "Done.", service="loop", latency=0.0):
        self.script, self.service, self.latency = script, service, latency
        self.greet, self.greetings = (lambda request: "OK"), []
        self._ids = itertools.count(1)
        super().__init__()

    @property
    def env(self):
        stem = self.service.upper()
        return {f"{stem}_BASE_URL": f"{self.url}/v1", f"{stem}_API_KEY": "loopback-test-key"}

    def model(self, name):
        return f"openai-api/{self.service}/{name}"

    def sent_to(self, name):
        return [request for request in self.requests if request.model == name]

    def respond(self, path, headers, body):
        if not path.partition("?")[0].endswith(self.path):
            return 404, {}, {"error": {"message": f"no such path: {path}"}}
        request = ChatRequest(self.as_chat(body), headers, body)
        greeting = request.text == GREETING
        (self.greetings if greeting else self.requests).append(request)
        if fault := self.fault_in(request):
            return 400, {}, self.error(Reply(fault, status=400))
        reply = (self.greet if greeting else self.script)(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        self.pause(self.latency + reply.delay)
        if reply.body is not None:
            return reply.status, reply.headers, reply.body
        if reply.status != 200:
            return reply.status, reply.headers, self.error(reply)
        if reply.thinks >= (request.max_tokens or math.inf):
            reply = replace(reply, text="", calls=[], finish_reason="length")
        return 200, reply.headers, self.completion(request, reply)

    def as_chat(self, body):
        return body

    def fault_in(self, request):
        """Why the real service would refuse this request."""
        for name, tool in request.tools.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
                return f"Invalid tool name {name!r}: it must match ^[a-zA-Z0-9_-]{{1,64}}$."
            schema = tool.get("parameters") or {}
            optional = set(schema.get("properties") or ()) - set(schema.get("required") or ())
            if tool.get("strict") and optional:
                return f"Invalid schema for function {name!r}: 'required' must list every key."
        messages = request.body["messages"]
        asked = sorted(call["id"] for m in messages for call in m.get("tool_calls") or ())
        if asked != sorted(m["tool_call_id"] for m in messages if m["role"] == "tool"):
            return "Each tool call must be followed by one result."
        return None

    def error(self, reply):
        message = reply.text or f"scripted {reply.status}"
        return {"error": {"message": message, "type": reply.code or "scripted", "code": reply.code}}

    def completion(self, request, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.declined:
            message |= {"content": None, "refusal": reply.text}
        if reply.thinks:
            message["reasoning_content"] = THOUGHT
        if reply.calls:
            message["tool_calls"] = [self._call(*pair) for pair in reply.calls]
        finish = reply.finish_reason or ("tool_calls" if reply.calls else "stop")
        completion = {
            "id": f"chatcmpl-{next(self._ids)}",
            "object": "chat.completion",
            "created": 0,
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        }
        if reply.usage:
            read, written = reply.usage
            counts = {"prompt_tokens": read, "completion_tokens": written}
            completion["usage"] = counts | {"total_tokens": read + written}
        return completion

    def _call(self, name, arguments):
        """Arguments given as text are sent as they are, so that they can be malformed."""
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        function = {"name": name, "arguments": written}
        return {"id": f"call_{next(self._ids):08x}", "type": "function", "function": function}


def _flat(content):
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content or [])


class _Http(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        received = {name.lower(): value for name, value in self.headers.items()}
        status, headers, answer = self.server.owner.respond(self.path, received, body)
        data, kind = json.dumps(answer).encode(), "application/json"
        if isinstance(answer, EventStream):
            events = (f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in answer)
            data, kind = "".join(events).encode(), "text/event-stream"
        with suppress(ConnectionError):  # a client that timed out has gone
            self.send_response(status)
            for name, value in {"Content-Type": kind, **headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
