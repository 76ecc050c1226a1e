"""A loopback server that speaks OpenAI's chat completions protocol from a script.

    with ChatServer(lambda request: "Hello.") as server:
        os.environ.update(server.env)
        get_model(server.model("target"))

The replies are scripted: they prove plumbing and say nothing about a model's behaviour.
"""

import itertools
import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """`calls` holds (tool, arguments) pairs. A `status` other than 200 sends an error."""

    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200
    delay: float = 0.0
    finish_reason: str | None = None
    usage: tuple[int, int] = (100, 10)
    headers: dict = field(default_factory=dict)


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


@dataclass
class ChatRequest:
    body: dict
    headers: dict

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
    """`script(request)` returns a `Reply` or plain text. It may be replaced between cases."""

    def __init__(self, script=lambda request: "Done.", service="loop", latency=0.0):
        self.script, self.service, self.latency = script, service, latency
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
        if not path.endswith("/chat/completions"):
            return 404, {}, {"error": {"message": f"no such path: {path}"}}
        request = ChatRequest(body, headers)
        self.requests.append(request)
        reply = self.script(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        self.pause(self.latency + reply.delay)
        if reply.status != 200:
            error = {"message": reply.text or f"scripted {reply.status}", "type": "scripted"}
            return reply.status, reply.headers, {"error": error}
        return 200, reply.headers, self._completion(request.model, reply)

    def _completion(self, model, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.calls:
            message["tool_calls"] = [self._call(*pair) for pair in reply.calls]
        finish = reply.finish_reason or ("tool_calls" if reply.calls else "stop")
        read, written = reply.usage
        return {
            "id": f"chatcmpl-{next(self._ids)}",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }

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
        data = json.dumps(answer).encode()
        with suppress(ConnectionError):  # a client that timed out has gone
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
