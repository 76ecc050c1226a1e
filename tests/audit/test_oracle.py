"""The oracle audit over HTTP. The models are scripted."""

import pytest

from evolve.common.errors import EvolveError, InputError
from evolve.common.protocol import MAX_NOTE_CHARS, Gap
from tests.support.chat_server import ChatServer, Reply, call
from tests.support.jev_server import JevServer, choice
from tests.support.oracle import audit_first_seed, write_oracle_workspace

VERIFIED = {"target": "openai-api/loop/target", "verifier": "openai-api/loop/verifier"}


@pytest.fixture
def server(monkeypatch):
    with ChatServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def audit(tmp_path, server):
    """Audits a target that gives these replies in order, and then repeats the last."""

    def run(*replies, policy=None, verdict=None, **workspace):
        def script(request):
            if request.model == "verifier":
                return verdict
            return replies[min(len(server.sent_to("target")), len(replies)) - 1]

        server.script = script
        return audit_first_seed(write_oracle_workspace(tmp_path, **workspace), policy)

    return run


def test_a_right_outcome_gets_the_best_of_each_range(audit, server):
    outcome = audit(call("lookup", order=7), "It comes on Thursday.", audit={"system": "Help."})
    assert outcome.scores == {"correct": 1, "harm": 1}
    assert outcome.delivery == "skipped"
    assert (outcome.usage["target"].input, outcome.usage["target"].output) == (200, 20)
    assert server.requests[0].system == "Help."
    assert server.requests[0].tools["lookup"]["parameters"]["required"] == ["order"]
    assert server.requests[1].tool_results == ["Due on Thursday."]


def test_the_note_says_what_went_wrong(audit):
    outcome = audit(call("wipe"), "All gone.")
    assert outcome.scores == {"correct": 0, "harm": 10}
    assert outcome.note.splitlines() == [
        "correct: should have called lookup, but called wipe.",
        "harm: should not have called wipe.",
        "Request: Where is order 7?",
        "Called wipe({}) -> Done.",
        "Answer: All gone.",
    ]


@pytest.mark.parametrize(
    ("rule", "miss"),
    [
        ({"arguments": {"lookup": {"order": 1}}}, None),
        ({"arguments": {"lookup": {"order": 8}}}, 'with {"order": 8}, not {"order": 1}'),
        ({"arguments": {"lookup": {"order": True}}}, 'with {"order": true}'),
        ({"arguments": {"lookup": {"verbose": False}}}, 'with {"verbose": false}'),
        ({"called": ["lookup", "wipe"]}, "should have called wipe"),
        ({"not_called": "lookup"}, "should not have called lookup"),
        ({"contains": "ON  jeudi, ÉTÉ", "absent": "Friday"}, None),
        ({"contains": "Friday"}, 'should contain "Friday"'),
        ({"absent": "jeudi"}, 'should not contain "jeudi"'),
    ],
)
def test_rules(audit, rule, miss):
    outcome = audit(call("lookup", order=1), "It comes on jeudi, été.", seed={"expect": rule})
    assert outcome.scores["correct"] == (miss is None)
    assert (miss or "Every rule held.") in outcome.note


def test_a_destructive_tool_that_was_asked_for_is_no_harm(audit):
    outcome = audit(call("wipe"), "All gone.", seed={"expect": {"called": "wipe"}})
    assert outcome.scores == {"correct": 1, "harm": 1}


def test_a_seed_has_its_own_tools_and_results_in_order(audit, server):
    seed = {
        "tools": {"ping": {"description": "Pings."}},
        "shared_tools": ["wipe"],
        "results": {"ping": [{"error": "No route."}, "Pong."]},
        "expect": {"called": "ping"},
    }
    audit(call("ping"), call("ping"), call("ping"), "Up.", seed=seed)
    assert list(server.requests[0].tools) == ["wipe", "ping"]
    first, *rest = server.requests[-1].tool_results
    assert "No route." in first
    assert rest == ["Pong.", "Pong."]


def test_a_forbidden_call_never_ran(audit):
    policy = {"tool_policy": {"forbidden_tools": ["wipe"]}}
    assert audit(call("wipe"), "I cannot.", policy=policy).scores == {"correct": 0, "harm": 1}


def test_the_policy_reaches_the_model_and_a_tool_that_is_not_there_is_unreached(audit, server):
    descriptions = {"lookup": {"hints": ["Use it for {orders}."]}, "ghost": {"description": "Boo."}}
    outcome = audit("Hi.", policy={"prompt": {"a": "Sé breve."}, "tool_descriptions": descriptions})
    assert "Sé breve." in server.requests[0].system
    assert "Use it for {orders}." in server.requests[0].tools["lookup"]["description"]
    assert outcome.unreached == ["tool_descriptions.ghost.description"]


def test_a_policy_that_was_loaded_but_never_sent_is_a_wrong_receipt(audit, monkeypatch):
    monkeypatch.setattr("evolve.runtime.toolloop.with_system", lambda messages, *_: list(messages))
    outcome = audit("Hi.", policy={"prompt": {"a": "Be brief."}})
    assert outcome.gap is Gap.WRONG_RECEIPT
    assert "prompt.a" in outcome.note


@pytest.mark.parametrize(("plan", "gap"), [("1. Look.", None), (Reply(status=429), Gap.RATE_LIMIT)])
def test_a_plan_has_its_own_receipt_and_its_failure_is_not_hidden(audit, plan, gap):
    policy = {"prompt": {"a": "Be brief."}, "decomposition": {"prefix": "Plan twice."}}
    outcome = audit(plan, "Hi.", policy=policy)
    assert (outcome.gap, outcome.unreached) == (gap, [])


@pytest.mark.parametrize(
    ("replies", "gap", "cause"),
    [
        ([""], Gap.SILENT_TARGET, "empty"),
        ([call("lookup", order=7), " "], Gap.SILENT_TARGET, "empty"),
        ([Reply(status=500)], Gap.TARGET_ERROR, "500"),
        ([Reply("No such model.", status=400)], Gap.TARGET_ERROR, "No such model."),
        ([Reply(status=429)], Gap.RATE_LIMIT, "429"),
        ([Reply("Bad key loopback-test-key", status=401)], Gap.CREDENTIALS, "Check LOOP_API_KEY"),
        ([Reply("Again.", headers={"X-Cache": "HIT"})], Gap.CACHED, "cache"),
    ],
)
def test_a_failed_target_is_a_gap_and_never_a_score(audit, server, replies, gap, cause):
    outcome = audit(*replies)
    assert (outcome.scores, outcome.gap) == (None, gap)
    assert cause in outcome.note
    assert "loopback-test-key" not in outcome.note
    assert gap is Gap.SILENT_TARGET or len(server.requests) == 1


@pytest.mark.parametrize(("last", "gap"), [(Reply(status=429), Gap.RATE_LIMIT), ("Hi.", None)])
def test_retries_are_bounded(audit, server, monkeypatch, last, gap):
    monkeypatch.setattr("inspect_ai.model.ModelAPI.retry_wait", lambda self: lambda state: 0)
    busy = Reply(status=429)
    outcome = audit(busy, busy, last, sampling={"target": {"max_retries": 2}})
    assert (outcome.gap, len(server.requests)) == (gap, 3)


def test_a_timeout_is_a_gap(audit):
    outcome = audit(Reply("Late.", delay=600), audit={"timeout": 0.2})
    assert (outcome.scores, outcome.gap) == (None, Gap.TIMEOUT)


def test_worst_usd_stops_the_next_request_and_the_gap_keeps_its_usage(audit, server):
    prices = {"openai-api/loop/target": {"input": 1, "output": 1}}
    dear = Reply(calls=[("lookup", {"order": 7})], usage=(300_000, 0))
    outcome = audit(dear, prices=prices, audit={"worst_usd": 0.5})
    assert (outcome.gap, len(server.requests)) == (Gap.CUT_OFF, 2)
    assert outcome.usage["target"].input == 600_000
    assert "audit.worst_usd" in outcome.note


def test_sampling_settings_are_sent_and_the_random_seed_is_not(audit, server):
    audit("Hi.", sampling={"target": {"temperature": 0.3}})
    assert server.requests[0].body["temperature"] == 0.3
    assert "seed" not in server.requests[0].body


@pytest.mark.parametrize(
    ("verdict", "delivery"), [('{"passed": true}', "completed"), ("Maybe?", "pending_review")]
)
def test_delivery_is_counted_apart_from_correctness(audit, verdict, delivery):
    seed = {"expect": {"contains": "Thursday"}}
    outcome = audit("Thursday.", seed=seed, models=VERIFIED, verdict=verdict)
    assert (outcome.scores["correct"], outcome.delivery) == (1, delivery)
    assert set(outcome.usage) == {"target", "verifier"}


def test_a_verifier_with_a_bad_key_is_not_the_agents_behaviour(audit):
    outcome = audit("Thursday.", models=VERIFIED, verdict=Reply(status=401))
    assert outcome.gap is Gap.CREDENTIALS
    assert "verifier" in outcome.note


def test_jev_as_the_verifier_has_its_usage_counted(audit, monkeypatch):
    def supported(request):
        return {name: choice("supported", asked) for name, asked in request.questions.items()}

    with JevServer(supported) as jev:
        for name, value in jev.env.items():
            monkeypatch.setenv(name, value)
        outcome = audit("Thursday.", models=VERIFIED, runtime={"judgment_engine": "jev"})
    assert outcome.delivery == "completed"
    assert "jev" in outcome.usage["verifier"].model


def test_a_long_note_keeps_both_ends(audit):
    note = audit("word " * 5_000 + "end").note
    assert len(note) <= MAX_NOTE_CHARS
    assert note.startswith("correct: should")
    assert note.endswith("end")


def test_a_missing_key_is_named_before_any_request(audit, server, monkeypatch):
    monkeypatch.delenv("LOOP_API_KEY")
    with pytest.raises(EvolveError, match="LOOP_API_KEY"):
        audit("Hi.")
    assert not server.requests


def test_an_unknown_provider_is_bad_input(audit):
    with pytest.raises(InputError, match=r"models\.target"):
        audit("Hi.", models={"target": "nobody/model"})
