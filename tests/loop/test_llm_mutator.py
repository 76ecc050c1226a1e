"""The LLM mutator over HTTP, against a scripted loopback server."""

import json

import pytest

import evolve
from evolve import ApprovalNeeded, EvolveError, InputError, Mutation
from evolve.loop.check import check_workspace
from evolve.mutators.llm import read_reply
from tests.support.chat_server import ChatServer, Reply
from tests.support.workspaces import Agent, idea, make_workspace, rows

MODEL = "openai-api/loop/mutator"
POOL = json.dumps({"mutations": [idea(name).model_dump() for name in ("idle", "good", "bad")]})


@pytest.fixture
def server(monkeypatch):
    with ChatServer(lambda request: POOL) as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


def workspace(root, **contract):
    defaults = {
        "mutator": {"kind": "llm", "surfaces": ["prompt"]},
        "models": {"mutator": MODEL},
        "prices": {MODEL: {"input": 10, "output": 100}},
        "sampling": {"mutator": {"max_retries": 0, "max_tokens": 1000}},
        "stop": {"failures_in_a_row": 3},
    }
    return make_workspace(root, **defaults | contract)


def test_it_reads_the_evidence_and_its_cost_is_in_the_ledger(tmp_path, server):
    result = evolve.search(workspace(tmp_path), audit=Agent(), approve=True)
    first, second, *_ = (json.loads(request.last) for request in server.requests)
    assert [mutation.section for mutation in result.kept] == ["good"]
    assert (first["program"], first["champion"]["prompt"]) == (
        "Make fewer errors.",
        {"role": "You help {user}."},
    )
    assert "Parcel s" in first["worst_rollouts"][0]["scenario"]
    assert [past["section"] for past in second["past_proposals"]] == [
        "prompt.idle",
        "prompt.good",
        "prompt.bad",
    ]
    assert not any("Parcel h" in request.text for request in server.requests)
    used = [row["usage"] for row in rows(tmp_path, "mutations", "answered")]
    cost = sum(usage["input"] * 10 + usage["output"] * 100 for usage in used) / 1e6
    assert result.spent.usd_by_role == {"mutator": pytest.approx(cost)}
    assert cost > 0


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply(POOL, finish_reason="length"), "cut off"),
        (Reply(""), "empty"),
        (Reply("I'm sorry, I can't help with that."), "no mutation"),
        (Reply(status=401), "LOOP_API_KEY"),
        (Reply(status=429), "RateLimit"),
    ],
)
def test_an_unusable_reply_never_becomes_policy_and_retries_are_bounded(
    tmp_path, server, reply, said
):
    server.script = lambda request: reply
    with pytest.raises(EvolveError, match=f"mutator failed 3 times.*{said}"):
        evolve.search(workspace(tmp_path), audit=Agent(), approve=True)
    assert len(server.requests) == 3
    assert rows(tmp_path, "mutations", "proposed") == []


def test_no_call_is_made_that_the_cap_could_not_pay_for(tmp_path, server):
    workspace(
        tmp_path, budget={"rollouts": 500, "usd": 0.1}, audit={"kind": "python", "worst_usd": 0}
    )
    result = evolve.search(tmp_path, audit=Agent(), approve=True)
    assert (server.requests, result.spent.usd) == ([], 0)
    assert "usd" in result.reason


def test_no_call_is_made_without_approval_a_price_or_a_key(tmp_path, server, monkeypatch):
    with pytest.raises(ApprovalNeeded):
        evolve.search(workspace(tmp_path), audit=Agent())
    with pytest.raises(InputError, match=f"prices: .*{MODEL}` has no price"):
        check_workspace(workspace(tmp_path, prices={}, budget={"rollouts": 500, "usd": 9}))
    monkeypatch.delenv("LOOP_API_KEY")
    assert check_workspace(workspace(tmp_path))["missing_credentials"] == ["LOOP_API_KEY"]
    with pytest.raises(InputError, match="LOOP_API_KEY must be set"):
        evolve.search(tmp_path, audit=Agent(), approve=True)
    assert server.requests == []


@pytest.mark.parametrize(
    "wrapper",
    ["{}", "Here [1] you go:\n```json\n{}\n```", '<think>{{"surface": "draft"}}</think>{}'],
)
def test_prose_fences_and_reasoning_may_stand_around_the_reply(wrapper):
    mixed = json.dumps({"mutations": [idea("good").model_dump(), {"surface": "budget"}]})
    assert [isinstance(item, Mutation) for item in read_reply(wrapper.format(mixed))] == [
        True,
        False,
    ]
