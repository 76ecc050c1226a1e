"""Both judges over HTTP, through their real clients."""

import asyncio
import json

import pytest
from inspect_ai.model import ChatMessageTool, ContentImage

from evolve.decide.jev import JevEngine
from evolve.models.inspect_models import open_model
from evolve.runtime import Case, Cause, ChoiceJudge, LlmJudge
from tests.support.agent import Rig, endless
from tests.support.chat_server import Reply, call
from tests.support.jev_server import JevReply, JevServer, choosing

LOOK = call("look")
LABELS = ("supported", "contradicted", "insufficient_evidence")


@pytest.fixture
def jev():
    with JevServer() as server:
        server.judge = ChoiceJudge(JevEngine("typesafe", "jev-1.13.0", server.url, "test-key"))
        yield server


def verdict(*probabilities, labels=LABELS, **changes):
    answer = {"type": "choice", "choice": "supported", "confidence": 0.9} | changes
    return {"verdict": answer | {"probabilities": dict(zip(labels, probabilities, strict=False))}}


def in_turn(*scripts):
    steps = endless(scripts)
    return lambda request: next(steps)(request)


def test_the_llm_judge_forgives_form_but_not_doubt(chat):
    passes = '{"passed": true}'
    replies = {
        passes: True,
        f"Sure:\n```json\n{passes}\n```\nAll {{good}}.": True,
        'Verdict: {"passed": true, "rubric_misses": [], "reflection": null, "score": 1}.': True,
        '{"passed": false}': False,
        "It passed.": None,
        '{"passed": "yes"}': None,
        '{"passed": true, "rubric_misses": ["wrong"]}': None,
        f'It says\n```\n{passes}\n```\nbut {{"passed": false}}': None,
    }
    chat.play(judge=[*replies, Reply(passes, finish_reason="length")])
    judge = LlmJudge(open_model(chat.model("judge")))

    async def verdicts():
        return [await judge.verify(Case("Count.", "17"), 60) for _ in range(len(replies) + 1)]

    found = [None if each.error else each.passed for each in asyncio.run(verdicts())]
    assert found == [*replies.values(), None]


def test_jev_gets_one_choice_with_the_contract_and_current_evidence(jev):
    result = Rig(LOOK, "42", judge=jev.judge).run()
    (request,) = jev.requests
    assert result.answer == "42" and result.usage["verifier"].input == 80
    assert tuple(request.questions["verdict"]["criteria"]) == LABELS
    assert request.state["task_contract"]["instructions"] == "Be useful."
    assert request.state["current_evidence"][0]["result"] == "look says 42"
    assert (request.state["request"], request.state["candidate"]) == ("Do it.", "42")


@pytest.mark.parametrize(
    ("label", "check"),
    [("contradicted", "Compare each claim"), ("insufficient_evidence", "Get the missing evidence")],
)
def test_anything_but_supported_retries_with_a_fixed_check(jev, label, check):
    jev.script = in_turn(choosing(label), choosing("supported", p=0.4))
    rig = Rig("41", "42", judge=jev.judge)
    assert [each.score for each in rig.run().verdicts] == [0, 1]
    assert check in rig.sent()[1].messages[-1].text


@pytest.mark.parametrize(
    "reply",
    [
        {},
        {"other": verdict(1, 0, 0)["verdict"]},
        verdict(1, 0, 0) | {"more": {"type": "from_the_future"}},
        {"verdict": {"type": "noul", "noul": 1.0}},
        verdict(1, 0),
        verdict(1, 0, 0, 0, labels=(*LABELS, "maybe")),
        verdict(1.2, -0.2, 0),
        verdict(float("nan"), 0, 0),
        verdict(0.9, 0.05, 0.03),
        verdict(0.2, 0.7, 0.1),
        verdict(1, 0, 0, choice="maybe"),
        verdict(1, 0, 0, confidence=7),
        JevReply(status=429),
        JevReply(status=500),
    ],
)
def test_a_bad_jev_reply_is_a_verification_error_after_one_request(jev, reply):
    jev.script = lambda request: reply
    result = Rig("42", judge=jev.judge).run()
    assert (result.cause, result.answer, len(jev.requests)) == (Cause.VERIFICATION_ERROR, "", 1)


def test_a_jev_timeout_is_a_verification_error_after_one_request(jev):
    jev.script = lambda request: JevReply(verdict(1, 0, 0), delay=600)
    result = Rig("42", judge=jev.judge, settings={"judge_seconds": 4}).run()
    assert (result.cause, len(jev.requests)) == (Cause.VERIFICATION_ERROR, 1)


@pytest.mark.parametrize(
    ("label", "cause"), [("supported", None), ("insufficient_evidence", Cause.VERIFICATION_ERROR)]
)
def test_jev_is_told_of_an_image_and_is_not_asked_twice_for_want_of_it(jev, label, cause):
    async def screenshot(output, calls):
        image = ContentImage(image="data:image/png;base64,AAAA")
        return [ChatMessageTool(content=[image], tool_call_id=calls[0].id)]

    jev.script = choosing(label)
    assert Rig(LOOK, "It is red.", judge=jev.judge, execute=screenshot).run().cause is cause
    (request,) = jev.requests
    assert "image was left out" in str(request.state) and "AAAA" not in str(request.state)


def test_jev_reflects_with_a_fixed_check_and_tries_again_after_a_bad_answer(jev):
    jev.script = in_turn(lambda request: {}, choosing("incomplete"), choosing("supported"))
    rig = Rig(LOOK, LOOK, "42", judge=jev.judge, policy={"reflection": {"system_prompt": "Doubt."}})
    assert rig.run().answer == "42" and not rig.sent("reflect")
    assert jev.requests[0].questions["evidence"]["instructions"].startswith("Doubt.")
    first, second = (data for event, data in rig.events if event == "reflection")
    assert not first["usable"] and rig.sent()[1].messages[-1].role == "tool"
    assert (second["hypothesis"], second["confidence"]) == ("", None)
    assert "Name what the request still lacks" in rig.sent()[2].messages[-1].text


def test_personal_observations_never_reach_jev(jev):
    settings = {"personal_tools": "look", "reflection": "on"}
    rig = Rig(LOOK, "42", judge=jev.judge, settings=settings)
    assert rig.run().cause is Cause.VERIFICATION_ERROR and not jev.requests
    assert json.loads(rig.sent("reflect")[0].messages[-1].text)["current_evidence"]
