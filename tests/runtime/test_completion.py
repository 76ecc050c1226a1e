import asyncio
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolve.policy.runtime_settings import RuntimeSettings
from evolve.runtime import Case, Cause, LlmJudge, Observation, Status, Verdict, make_judge
from evolve.runtime.hooks import Accept, Continue, Escalate, Hooks, Revise, Strengthen
from tests.support.agent import FAIL, FINAL_FAIL, HANG, PASS, Rig, ScriptedJudge, endless, play
from tests.support.chat_server import Reply, call

BROKEN = Verdict.unusable("garbled")
BLOCKED = Reply("Blocked.", finish_reason="content_filter")


def always(decision):
    return [lambda event: decision]


@pytest.mark.parametrize(
    ("verdict", "hooks", "cause", "judged"),
    [
        (FAIL, Hooks(), Cause.BUDGET_EXHAUSTED, 3),
        (FINAL_FAIL, Hooks(), Cause.NOT_RETRYABLE, 1),
        (BROKEN, Hooks(), Cause.VERIFICATION_ERROR, 1),
        (ValueError(), Hooks(), Cause.VERIFICATION_ERROR, 1),
        (BROKEN, Hooks(post_verify=always(Revise())), Cause.VERIFICATION_ERROR, 1),
        (FAIL, Hooks(post_verify=always(Accept())), Cause.ACCEPTED_FAILURE, 1),
        (PASS, Hooks(post_verify=always(Accept()) + always(Escalate())), Cause.ESCALATED, 1),
        (PASS, Hooks(post_verify=always(Revise())), Cause.BUDGET_EXHAUSTED, 3),
        (PASS, Hooks(stop=always(Continue())), Cause.BUDGET_EXHAUSTED, 3),
        (FINAL_FAIL, Hooks(stop=always(Continue())), Cause.NOT_RETRYABLE, 1),
        (PASS, Hooks(pre_verify=always(Strengthen(misses=["x"]))), Cause.BUDGET_EXHAUSTED, 3),
        (PASS, Hooks(pre_verify=always(Accept())), Cause.HOOK_ERROR, 0),
        (PASS, Hooks(pre_verify=[lambda event: Strengthen("one text")]), Cause.HOOK_ERROR, 0),
        (PASS, Hooks(post_verify=[lambda event: sys.exit()]), Cause.HOOK_ERROR, 1),
        (PASS, Hooks(stop=[lambda event: 1 / 0]), Cause.HOOK_ERROR, 1),
    ],
)
def test_what_is_held(verdict, hooks, cause, judged):
    rig = Rig("42", judge=ScriptedJudge(verdict), hooks=hooks)
    result = rig.run()
    assert (result.status, result.answer, result.pending_text) == (Status.PENDING_REVIEW, "", "42")
    assert (result.cause, len(rig.judge.cases)) == (cause, judged)


def test_a_hook_or_judge_that_hangs_or_is_missing_fails_closed():
    release = threading.Event()
    for hook in (lambda event: release.wait(), lambda event: play(HANG)):
        rig = Rig("42", hooks=Hooks(stop=[hook]), settings={"hooks": {"timeout": 0.02}})
        assert rig.run().detail.endswith("timed out")
    release.set()
    slow = Rig("42", judge=ScriptedJudge(HANG), settings={"judge_seconds": 0.01})
    assert slow.run().cause is Rig("42", judge=None).run().cause is Cause.VERIFICATION_ERROR


def test_the_judge_gets_at_most_120_seconds_and_never_more_than_is_left():
    roomy, tight = Rig("42"), Rig("42", settings={"max_seconds": 100})
    roomy.run(), tight.run()
    assert roomy.judge.timeouts == [120] and tight.judge.timeouts[0] < 100


def test_requirements_reach_the_judge_and_all_guidance_reaches_the_repair():
    async def once(event):
        return Continue("Add units.") if event.repairs_left == 2 else None

    hooks = Hooks(pre_verify=always(Strengthen(["Cite."])), stop=[once])
    judge = ScriptedJudge(FAIL, PASS)
    rig = Rig("41", "42", judge=judge, hooks=hooks, settings={"requirements": "Be brief."})
    result = rig.run()
    assert (result.answer, result.repairs, result.verdicts[0].score) == ("42", 1, 0)
    assert judge.cases[1].requirements == ("Be brief.", "Cite.")
    assert judge.cases[1].request == "Do it."
    assert all(text in rig.sent()[1].messages[-1].text for text in ("Look again.", "Add units."))


@pytest.mark.parametrize(
    ("reply", "miss", "judged"),
    [
        (" ", "empty_turn", 2),
        ('<tool_call>{"name": "look"}</tool_call>', "model_action_required", 2),
        (BLOCKED, "model_action_required", 0),
    ],
)
def test_the_judge_cannot_override_the_structural_check(reply, miss, judged):
    rig = Rig(reply)
    result = rig.run()
    assert result.status is Status.PENDING_REVIEW and len(rig.judge.cases) == judged
    assert all(verdict.rubric_misses == (miss,) for verdict in result.verdicts)


def test_a_skip_is_recorded_and_lasts_one_call():
    rig = Rig("42", judge=ScriptedJudge(FINAL_FAIL))
    assert rig.run(verify=False).delivery == "skipped"
    assert "verification_skipped" in dict(rig.events)
    assert rig.run().delivery == "pending_review"


def test_a_broken_timeline_changes_no_verdict():
    assert Rig(call("look"), "42", timeline=lambda event, data: 1 / 0).run().answer == "42"


def test_personal_observations_go_only_to_the_acting_model():
    personal = {"settings": {"personal_tools": ["lo*"]}}
    rig = Rig(call("look"), "42", **personal)
    assert rig.run().cause is rig.run("And again?").cause is Cause.VERIFICATION_ERROR
    scout = {"agent_contracts": {"scout": {"role": "Looks."}}}
    delegating = call("delegate", agent="scout", task="Look.")
    indirect = Rig(delegating, "42", side=[call("look"), "42"], policy=scout, **personal)
    assert indirect.run().cause is Cause.VERIFICATION_ERROR
    assert not rig.judge.cases and not indirect.judge.cases
    own = ScriptedJudge(PASS, model="scripted/actor")
    assert Rig(call("look"), "42", judge=own, **personal).run().answer == "42"
    assert Rig(call("wipe"), "42", **personal).run().answer == "42"


def test_the_judges_input_is_redacted_and_bounded(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "open-sesame-1")
    seen = [Observation("read", {"n": n}, "x" * 20_000) for n in range(300)]
    key = "sk-" + "a" * 30
    case = Case("Use open-sesame-1", "y" * 99_999, (*seen, Observation("read", {}, f"key {key}")))
    state = case.state()
    assert state["request"] == "Use [SHOP_TOKEN]" and state["older_evidence_left_out"] == 201
    assert state["current_evidence"][-1]["result"] == "key [redacted]"
    assert len(str(state)) < 90_000


@pytest.mark.parametrize("setting", ["off", False, "rule_based", "llm"])
def test_the_judge_cannot_be_switched_off(setting):
    assert isinstance(make_judge(RuntimeSettings(judgment_engine=setting), None), LlmJudge)


def scripts(*steps):
    return st.lists(st.sampled_from(steps), min_size=1, max_size=5)


QUIET = [None] * 6


@settings(max_examples=400)
@given(
    replies=scripts(*["42"] * 6, "", BLOCKED, call("look"), call("broken"), OSError()),
    verdicts=scripts(PASS, PASS, PASS, FAIL, FAIL, FINAL_FAIL, BROKEN, OSError(), HANG),
    pre=scripts(*QUIET, Strengthen(["Cite."]), Strengthen(misses=["x"]), Accept(), OSError()),
    post=scripts(*QUIET, Accept(), Accept(), Revise(), Escalate(), True, OSError()),
    stop=scripts(*QUIET, Continue(), Continue(), Accept(), OSError()),
    budget=st.integers(0, 3),
    verify=st.sampled_from([True] * 9 + [False]),
)
def test_no_answer_without_a_pass_or_a_skip_and_repairs_stay_in_budget(
    replies, verdicts, pre, post, stop, budget, verify
):
    said = {}

    def hook(point, script):
        steps = endless(script)

        async def decide(event):
            said[point] = next(steps)
            return await play(said[point])

        return [decide]

    hooks = Hooks(hook("pre", pre), hook("post", post), hook("stop", stop))
    judge, limits = ScriptedJudge(*verdicts), {"repairs": budget, "judge_seconds": 0.001}
    rig = Rig(*replies, judge=judge, hooks=hooks, settings=limits)
    result = asyncio.run(rig.turn(verify=verify))

    repairs = sum("was not delivered" in message.text for message in rig.messages)
    candidates = [m for m in rig.messages if m.role == "assistant" and not m.tool_calls]
    assert result.repairs == repairs <= budget
    assert len(judge.cases) <= len(candidates) <= repairs + 1
    assert all(isinstance(each, Verdict) and not each.error for each in judge.given[:-1])
    if result.status is not Status.COMPLETED:
        assert result.answer == ""
    elif not verify:
        assert result.delivery == "skipped" and not judge.cases
    else:
        assert len(judge.cases) == len(candidates) and judge.given[-1] is PASS
        assert judge.cases[-1].candidate == result.answer == "42"
        assert said["pre"] in (None, Strengthen(["Cite."]))
        assert said["post"] in (None, Accept()) and said["stop"] is None
