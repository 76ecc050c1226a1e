"""Both engines over HTTP, through their real clients."""

import asyncio
import json

import pytest

from evolve.decide import Choice, Noul, Score, admit, decide
from evolve.decide.jev import find_jev
from evolve.decide.llm import LlmEngine
from evolve.models.inspect_models import open_model
from tests.support.chat_server import ChatServer, Reply
from tests.support.jev_server import JevReply, JevServer

QUESTIONS = {
    "pick": Choice("Which?", {"a": "A", "b": "B"}),
    "holds": Noul("True?"),
    "rank": Score("How good?", ["bad", "good"]),
}
PICK, RANK = {"probabilities": {"a": 0.25, "b": 0.75}}, {"probabilities": {"0": 0.4, "1": 0.6}}
FROM_LLM = {"pick": PICK, "holds": {"noul": 0.1}, "rank": RANK}
LEGEND = {"0": "bad", "1": "good"}
FROM_JEV = {
    "pick": PICK | {"type": "choice", "choice": "b", "confidence": 0.5},
    "holds": {"type": "noul", "noul": 0.1},
    "rank": RANK | {"type": "score", "score": 0.6, "confidence": 0.2, "legend": LEGEND},
}


@pytest.fixture
def serve(monkeypatch):
    servers = []

    def start(server):
        servers.append(server)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.close()


def ask(engine):
    return asyncio.run(decide(engine, {"text": "naïve"}, QUESTIONS))


def test_both_engines_answer_all_three_contracts_alike(serve):
    chat = serve(ChatServer(lambda request: f"```json\n{json.dumps(FROM_LLM)}\n```"))
    jev = serve(JevServer(lambda request: FROM_JEV))
    by_llm, by_jev = ask(LlmEngine(open_model(chat.model("judge")))), ask(find_jev())
    assert by_llm.answers == by_jev.answers == admit(QUESTIONS, FROM_JEV)
    assert admit(QUESTIONS, json.loads(json.dumps(by_llm.raw))) == by_llm.answers
    assert (by_llm.usage.input, by_jev.usage.input) == (100, 80)
    assert (by_llm.model, by_jev.model) == (chat.model("judge"), "typesafe/jev-1.13.0")
    (to_llm,), (to_jev,) = chat.requests, jev.requests
    assert json.loads(to_llm.last)["state"] == to_jev.state == {"text": "naïve"}
    assert to_jev.questions["rank"]["criteria"] == ["bad", "good"] and not to_llm.tools


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("I think b.", "inadmissible"),
        (json.dumps(FROM_LLM | {"pick": PICK | {"choice": "a"}}), "not the most probable"),
        (json.dumps(FROM_LLM | {"rank": RANK | {"score": 1}}), "not the expectation"),
        (Reply(json.dumps(FROM_LLM), finish_reason="length"), "inadmissible"),
        (Reply(status=429), "RateLimitError"),
        (Reply(status=500), "InternalServerError"),
    ],
)
def test_the_llm_engine_fails_after_one_request(serve, reply, error):
    chat = serve(ChatServer(lambda request: reply))
    decision = ask(LlmEngine(open_model(chat.model("judge"))))
    assert not decision.admitted and not decision.answers and error in decision.error
    assert len(chat.requests) == 1


def test_auto_prefers_typesafe_and_never_falls_back(serve):
    assert find_jev() is None
    routed = serve(JevServer(lambda request: FROM_JEV, provider="openrouter"))
    assert find_jev("typesafe") is None and ask(find_jev()).admitted
    assert routed.requests[0].model == "typesafe/jev-1.13"
    assert routed.requests[0].headers["authorization"] == "Bearer openrouter-test-key"
    direct = serve(JevServer(lambda request: JevReply(status=500)))
    assert not ask(find_jev()).admitted and "test-key" not in repr(find_jev())
    assert (len(direct.requests), len(routed.requests)) == (1, 1)
