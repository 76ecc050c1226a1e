import asyncio

import pytest
from inspect_ai.util import LimitExceededError

from evolve.runtime import Reason, Status
from evolve.runtime.hooks import Hooks
from tests.support.agent import FAIL, HANG, PASS, Rig, ScriptedJudge
from tests.support.chat_server import Reply, call

LOOK = call("look")
THOUGHT = '{"hypothesis": "42", "confidence": 0.9, "next_check": "Say so."}'
SCOUT = {"agent_contracts": {"scout": {"role": "Looks."}}}
DELEGATE = call("delegate", agent="scout", task="Look.")


class Signal(Exception):
    pass


def every_call_has_a_reply(messages):
    asked = [each.id for m in messages if m.role == "assistant" for each in m.tool_calls or ()]
    return asked == [m.tool_call_id for m in messages if m.role == "tool"]


@pytest.mark.parametrize(
    ("replies", "settings", "reason"),
    [
        ([LOOK, "42"], {}, Reason.NATURAL),
        ([LOOK, "42"], {"max_rounds": 2}, Reason.FORCED_TEXT),
        ([Reply("42", finish_reason="max_tokens")], {}, Reason.ACTIONABLE_PARTIAL),
    ],
)
def test_deliverable_stops_are_verified(replies, settings, reason):
    rig = Rig(*replies, settings=settings)
    result = rig.run()
    assert (result.status, result.reason, result.answer) == (Status.COMPLETED, reason, "42")
    assert len(rig.judge.cases) == 1
    assert bool(rig.sent()[-1].tools) == (reason is not Reason.FORCED_TEXT)


@pytest.mark.parametrize(
    ("replies", "options", "reason"),
    [
        ([LOOK], {"settings": {"max_rounds": 3}}, Reason.MAX_ROUNDS),
        ([HANG], {"settings": {"max_seconds": 0.01}}, Reason.TIME_LIMIT),
        ([LOOK], {"settings": {"max_usd": 2}, "price": lambda tokens: 1}, Reason.COST_LIMIT),
        ([LOOK, "42"], {"settings": {"max_usd": 2}}, Reason.COST_LIMIT),
        ([LOOK], {"settings": {"max_context_tokens": 130}}, Reason.CONTEXT_LIMIT),
        ([Reply("Too long", finish_reason="model_length")], {}, Reason.CONTEXT_LIMIT),
        ([call("broken")], {}, Reason.REPEATED_FAILURE),
        ([call("invented")], {}, Reason.REPEATED_FAILURE),
        ([LOOK, TimeoutError()], {}, Reason.MODEL_ERROR),
        ([LOOK], {"execute": lambda output, calls: 1 / 0}, Reason.TOOL_ERROR),
    ],
)
def test_other_stops_have_no_answer_and_are_saved(replies, options, reason):
    saved = []
    rig = Rig(*replies, checkpoint=lambda messages, result: saved.append(result), **options)
    result = rig.run()
    assert (result.status, result.reason, result.candidate) == (Status.STOPPED, reason, "")
    assert result.detail and not rig.judge.cases
    assert saved[-1] is result and rig.events[-1][0] == "end"
    assert every_call_has_a_reply(rig.messages)


def test_a_limit_that_is_switched_off_is_not_applied():
    off = dict.fromkeys(["max_rounds", "max_seconds", "max_failures"])
    assert Rig(*[call("broken")] * 40, "42", settings=off).run().rounds == 41
    assert Rig("42", settings={"max_seconds": 1e-9}, timed=False).run().answer == "42"


def test_cancellation_saves_the_result_and_goes_on():
    saved = []

    async def cancel_during_a_tool(output, calls):
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    rig = Rig(LOOK, execute=cancel_during_a_tool, checkpoint=lambda _, result: saved.append(result))
    with pytest.raises(asyncio.CancelledError):
        rig.run()
    assert saved[-1].reason is Reason.CANCELLED and every_call_has_a_reply(rig.messages)


@pytest.mark.parametrize("error", [Signal(), LimitExceededError("token", value=2, limit=1)])
def test_the_callers_signals_pass_through(error):
    async def execute(output, calls):
        raise error

    for rig in (
        Rig(error, signals=(Signal,)),
        Rig(LOOK, execute=execute, signals=(Signal,)),
        Rig("42", side=[error], settings={"planning": "on"}, signals=(Signal,)),
        Rig(DELEGATE, side=[error], policy=SCOUT, signals=(Signal,)),
        Rig("42", judge=ScriptedJudge(error), signals=(Signal,)),
    ):
        with pytest.raises(type(error)):
            rig.run()


def test_only_permitted_calls_run_and_replies_keep_their_order():
    calls = [("wipe", {}), ("look", {}), ("lok", {}), ("look", {}, "bad JSON")]
    rig = Rig(Reply(calls=calls), "42", policy={"tool_policy": {"forbidden_tools": ["wipe"]}})
    seen = rig.run().observations
    assert rig.executed == ["look"] and every_call_has_a_reply(rig.messages)
    assert [each.refused for each in seen] == [True, False, True, True]
    assert "Did you mean `look`" in seen[2].error and seen[3].error == "bad JSON"


def test_a_second_turn_has_new_tools_one_wrapper_and_its_own_evidence():
    rig = Rig(LOOK, "42", call("new"), "43", policy={"prompt": {"role": "WRAP"}})
    rig.run("First.")
    rig.tools = ["new"]
    assert [each.tool for each in rig.run("Second.").observations] == ["new"]
    assert rig.sent()[-1].messages[0].text == "WRAP\n\nBe useful."
    assert rig.messages[0].text == "Be useful."
    state = rig.judge.cases[-1].state()
    assert state["task_contract"]["instructions"] == "Be useful." and state["request"] == "Second."
    assert [each["result"] for each in state["current_evidence"]] == ["new says 42"]
    assert "look says 42" in str(state["earlier_conversation"])


@pytest.mark.parametrize(
    ("switch", "advice", "runs"),
    [("auto", None, False), ("auto", "Think.", True), ("on", None, True), (False, "Think.", False)],
)
def test_planning_and_reflection_follow_their_switches(switch, advice, runs):
    policy = {surface: {"system_prompt": advice} for surface in ("decomposition", "reflection")}
    rig = Rig(LOOK, "42", policy=policy, settings={"planning": switch, "reflection": switch})
    rig.run()
    assert (len(rig.sent("plan")), len(rig.sent("reflect"))) == (runs, runs)


def test_a_sub_agent_that_runs_out_of_rounds_fails_only_its_task():
    rig = Rig(DELEGATE, "No luck.", side=[LOOK], policy=SCOUT, settings={"max_rounds": 3})
    result = rig.run()
    assert result.answer == "No luck." and "`scout` stopped" in result.observations[-1].error
    assert [each.agent for each in result.observations] == ["scout"] * 3 + [None]
    assert result.usage["target"].input == 500


def test_a_replay_repeats_every_message_and_runs_no_side_step_again():
    recorded, hook_calls = [], []

    async def record(step):
        recorded.append(await step())
        return recorded[-1]

    async def replay(step):
        return recorded.pop(0)

    def conversation(aside):
        rig = Rig(
            Reply(calls=[("nothing", {}), *DELEGATE.calls]),
            "41",
            "42",
            side=['{"steps": ["Ask the scout"]}', "It is 42.", THOUGHT],
            policy=SCOUT,
            settings={"planning": "on", "reflection": "on"},
            judge=ScriptedJudge(FAIL, PASS),
            hooks=Hooks(stop=[hook_calls.append]),
            aside=aside,
            timed=False,
        )
        assert rig.run().answer == "42"
        return rig, rig.messages

    _, first = conversation(record)
    again, second = conversation(replay)
    assert first == second and len({message.id for message in first}) == len(first) == 10
    assert len(again.requests) == len(again.sent()) and not again.judge.cases
    assert len(hook_calls) == 2 and not recorded


def test_calls_that_share_an_id_keep_their_own_results():
    class OneId(Rig):
        async def _generate(self, request):
            output = await super()._generate(request)
            for each in output.message.tool_calls or ():
                each.id = "call"
            return output

    result = OneId(Reply(calls=[("broken", {}), ("look", {})]), "42").run()
    seen = [(each.tool, each.error) for each in result.observations]
    assert seen == [("broken", "it broke"), ("look", None)]
