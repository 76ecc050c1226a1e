"""A loopback server that speaks TypeSafe's System One protocol from a script."""

from dataclasses import dataclass, field

from tests.support.chat_server import JsonServer


@dataclass
class JevReply:
    answers: dict = field(default_factory=dict)
    status: int = 200
    delay: float = 0.0
    usage: tuple[int, int] = (80, 1)


@dataclass
class JevRequest:
    body: dict
    headers: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def state(self):
        return self.body["state"]

    @property
    def questions(self):
        return self.body["questions"]


def choice(label, question, p=0.9):
    """An admissible answer to a Choice, with the rest of the probability spread evenly."""
    others = (1 - p) / (len(question["criteria"]) - 1)
    probabilities = {each: p if each == label else others for each in question["criteria"]}
    return {"type": "choice", "choice": label, "confidence": p, "probabilities": probabilities}


def choosing(label, p=0.9):
    """A script that gives every Choice this answer."""
    return lambda request: {name: choice(label, q, p) for name, q in request.questions.items()}


class JevServer(JsonServer):
    """`script(request)` returns a `JevReply`, or just its answers."""

    def __init__(self, script=None, provider="typesafe"):
        self.script, self.provider = script or choosing("supported"), provider
        super().__init__()

    @property
    def env(self):
        stem = self.provider.upper()
        return {f"{stem}_BASE_URL": self.url, f"{stem}_API_KEY": f"{self.provider}-test-key"}

    def respond(self, path, headers, body):
        if path != "/v1/systemone":
            return 404, {}, {"detail": f"no such path: {path}"}
        request = JevRequest(body, headers)
        self.requests.append(request)
        reply = self.script(request)
        reply = reply if isinstance(reply, JevReply) else JevReply(reply)
        self.pause(reply.delay)
        if reply.status != 200:
            return reply.status, {}, {"detail": f"scripted {reply.status}"}
        usage = dict(zip(("input_tokens", "output_tokens"), reply.usage, strict=True))
        return 200, {}, {"model": request.model, "usage": usage, "answers": _rounded(reply.answers)}


def _rounded(value):
    """Jev gives two decimals."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return round(value, 2) if isinstance(value, float) else value
