"""The LLM mutator over HTTP, against a scripted loopback server."""

import itertools
import json
import random
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import evolve
from evolve import ApprovalNeeded, EvolveError, InputError, Mutation
from evolve.commands.check import check_workspace
from evolve.mutators.llm import read_reply
from tests.support.chat_server import ChatServer, Reply
from tests.support.provider_servers import MessagesServer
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


def shown_failures(told):
    return [case for group in told["failures"] for case in group["cases"]]


def test_it_reads_the_evidence_and_its_cost_is_in_the_ledger(tmp_path, server):
    result = evolve.search(workspace(tmp_path), audit=Agent(), approve=True)
    first, second, *_ = (json.loads(request.last) for request in server.requests)
    assert [mutation.section for mutation in result.kept] == ["good"]
    assert (first["program"], first["champion"]["prompt"]) == (
        "Make fewer errors.",
        {"role": "You help {user}."},
    )
    assert "Parcel s" in shown_failures(first)[0]["scenario"]
    assert [past["section"] for past in second["past_proposals"] if "section" in past] == [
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
        (Reply(status=429), "HTTP 429"),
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


def written(*names):
    return json.dumps({"mutations": [idea(name).model_dump() for name in names]})


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        (f"A draft: {written('draft')}\n</think>\n{written('a')}", ["a"]),
        (f"{written('draft')}</Reasoning>{written('a')}", ["a"]),
        (f"[THINK]{written('draft')}[/THINK]{written('a')}", ["a"]),
        (f"<|channel|>analysis{written('draft')}<|channel|>final<|message|>{written('a')}", ["a"]),
        (f"<think>{written('draft')}", [None]),
        (written("a", "b").replace("Rule a.", " the new text"), [None, "b"]),
        (written("a", "b").replace("Rule a.", "End with </think>\n"), ["a", "b"]),
        (written("a", "b", "c").replace("Rule b.", 'Say "hi"'), ["a", None, "c"]),
        (written("a_short_name", "b", "c").replace("Rule b.", "The new text."), [None, None, "c"]),
    ],
)
def test_the_answer_counts_and_nothing_in_it_vanishes(reply, found):
    assert [getattr(item, "section", None) for item in read_reply(reply)] == found


def test_a_passage_can_be_replaced_without_the_rest_of_its_section():
    edits = [idea("role", "serve").model_dump() | {"replaces": old} for old in ("help", "aid")]
    champion = evolve.Policy(prompt={"role": "You help {user}."})
    good, bad = read_reply(json.dumps(edits), champion)
    assert good.value == "You serve {user}."
    assert "exactly once" in bad.reason


def test_each_request_has_fresh_failures_some_successes_and_estimates(tmp_path, server):
    def audit(policy, seed):
        return {"errors": 40 * (int(seed.id[1:]) > 4) * ("good" not in policy.prompt), "harm": 0}

    names = (f"idle{n}" for n in itertools.count())
    server.script = lambda request: written(*itertools.islice(names, 8))
    evolve.search(
        workspace(tmp_path, search=30, budget={"rollouts": 250}), audit=audit, approve=True
    )
    told = [json.loads(request.last) for request in server.requests]
    first, second = ({each["seed"] for each in shown_failures(asked)} for asked in told[:2])
    assert (len(first), first & second) == (13, set())
    assert [each["scores"]["errors"] for each in told[0]["good_rollouts"]] == [0] * 3
    assert any("estimated_gain" in past for past in told[-1]["past_proposals"])


def test_a_noisy_run_does_not_call_the_model_for_every_free_place(tmp_path, server):
    def audit(policy, seed):
        # One change helps a little, so that something is on trial to the end.
        chance = 0.55 - 0.15 * ("rule0" in policy.prompt)
        return {"errors": 100 * (rng.random() < chance), "harm": 0}

    rng, names = random.Random(0), (f"rule{n}" for n in itertools.count())
    server.script = lambda r: written(*itertools.islice(names, 2 * (len(server.requests) < 4)))
    evolve.search(workspace(tmp_path, stop={}, search=20), audit=audit, approve=True)
    assert "pooled" in [row["screen"] for row in rows(tmp_path, "results", "moved")]
    assert len(server.requests) <= 10


def test_a_schema_is_asked_for_until_the_server_refuses_it(tmp_path, server):
    server.script = lambda r: Reply(status=400) if "response_format" in r.body else POOL
    assert evolve.search(workspace(tmp_path), audit=Agent(), approve=True).kept
    asked = [request.body.get("response_format") for request in server.requests]
    assert "replaces" in json.dumps(asked[0]["json_schema"])
    assert not any(asked[1:])


@pytest.mark.parametrize(
    ("effort", "thinks"), [(None, 12_000), ("medium", 20_000), ("high", 30_000)]
)
def test_the_default_limit_leaves_room_to_think(tmp_path, server, effort, thinks):
    server.script = lambda request: Reply(POOL, thinks=thinks)
    workspace(tmp_path, sampling={"mutator": {"reasoning_effort": effort}})
    assert evolve.search(tmp_path, audit=Agent(), approve=True).kept
    assert not any("cut off" in row["reason"] for row in rows(tmp_path, "mutations", "refused"))


def test_anthropics_thinking_budget_stays_under_the_default_limit(tmp_path, monkeypatch):
    with MessagesServer(lambda request: Reply(POOL, thinks=10_000)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        models = {"mutator": server.model("claude-haiku-4-5")}
        workspace(tmp_path, models=models, sampling={"mutator": {"reasoning_effort": "medium"}})
        assert evolve.search(tmp_path, audit=Agent(), approve=True).kept
    assert server.requests[0].raw["thinking"]["budget_tokens"] < server.requests[0].max_tokens


def test_no_figure_of_the_holdout_reaches_a_later_run(tmp_path, server):
    def overfit(agent, sections, seed, scores):
        return scores | {"errors": 99} if "good" in sections and seed.id[0] == "h" else scores

    agent = Agent(twist=overfit)
    verdicts = [evolve.search(workspace(tmp_path), audit=agent, approve=True).verdict for _ in "12"]
    assert verdicts[0] == "unchanged"
    assert any("tested, and not kept" in request.last for request in server.requests)
    assert not any("holdout" in request.last.lower() for request in server.requests)


@pytest.mark.parametrize(("minutes", "kept"), [(2, True), (13, False)])
def test_a_slow_mutator_does_not_cut_the_run_short(tmp_path, server, monkeypatch, minutes, kept):
    clock, agent = SimpleNamespace(now=0.0), Agent()
    for module in ("engine.recorder", "measuring.measure"):
        monkeypatch.setattr(f"evolve.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))

    def audit(policy, seed):
        clock.now += 0.5
        return agent(policy, seed)

    def slowly(request):
        if len(server.requests) == 1:
            time.sleep(0.1)  # the last rollouts of the baseline end first
            clock.now += 60 * minutes
        return Reply(POOL, delay=0.7 * (len(server.requests) == 1))

    server.script = slowly
    workspace(tmp_path, budget={"rollouts": 500, "minutes": 12})
    assert bool(evolve.search(tmp_path, audit=audit, approve=True).kept) == kept
    assert "Rule good." in (tmp_path / "state/mutations.jsonl").read_text()


@pytest.mark.slow
def test_it_sees_the_tasks_own_prompt_tools_and_both_ends_of_a_transcript(tmp_path, server):
    shutil.copytree(
        Path(__file__).parents[1] / "fixtures/inspect_tasks", tmp_path, dirs_exist_ok=True
    )
    long = "".join(f"Step {n}. " for n in range(900))
    server.script = lambda request: POOL if request.model == "mutator" else long + "No."
    workspace(
        tmp_path,
        goal="match",
        rubric={"match": {"tier": "auxiliary", "better": "higher", "range": [0, 1]}},
        audit={"kind": "inspect", "task": "tasks.py@with_tools"},
        models={"mutator": MODEL, "target": server.model("target")},
        budget={"rollouts": 70, "candidates": 1},
    )
    evolve.search(tmp_path, approve=True)
    told, sent = json.loads(server.sent_to("mutator")[0].last), server.sent_to("target")[0]
    assert told["sent"]["system"] == sent.system
    assert [tool["description"] for tool in told["sent"]["tools"]] == [
        sent.tools["add"]["description"]
    ]
    failure = shown_failures(told)[0]
    assert long[:500] in failure["transcript"] and long[-500:] in failure["transcript"]
    assert failure["expected"].isdigit()
