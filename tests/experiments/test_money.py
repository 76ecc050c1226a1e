"""Prices, caps and keys, under default settings."""

import json
import re
import shlex
from collections import Counter

import pytest
from inspect_ai.model import ModelOutput, ModelUsage

import evolve
from evolve.commands.check import check_workspace
from evolve.common.money import DEFAULT_USD, Tokens
from evolve.models.inspect_models import tokens_of
from evolve.models.names import FAST_MODEL, SMALL_MODEL, STRONG_MODEL
from evolve.models.prices import cost_of, listed_price
from evolve.models.servers import server_of
from evolve.workspace.loading import load_workspace
from tests.support import tickets
from tests.support.chat_server import ChatServer, Reply
from tests.support.pages import block
from tests.support.workspaces import Agent, idea, make_workspace, rows

CASES = [{"question": f"Case {n}"} for n in range(60)]


@pytest.fixture
def table(tmp_path):
    return tickets.write_csv(tmp_path / "cases.csv", tickets.tickets())


@pytest.mark.parametrize("usage", [(100, 10), None])
@pytest.mark.parametrize("rollouts", [200, 5000])
def test_a_mutator_that_is_always_cut_off_is_stopped(tmp_path, caplog, rollouts, usage):
    with (
        ChatServer(lambda request: Reply("{", finish_reason="length", usage=usage)) as server,
        pytest.raises(evolve.EvolveError, match=r"budget\.mutator_tokens.*cut off"),
    ):
        evolve.optimize("Go.", CASES, lambda p, c: 0, f"m@{server.url}", rollouts, folder=tmp_path)
    assert 100_000 < sum(request.max_tokens for request in server.requests) <= 200_000
    assert "200,000 tokens" in caplog.text


def test_init_prices_a_hosted_model_and_writes_a_cap(cli, tmp_path, table):
    options = ("--mutator", STRONG_MODEL, "--rubric", "It is polite.")
    done = tickets.init(cli, tmp_path, table, *options, model=SMALL_MODEL)
    checked = check_workspace(tmp_path / "w")
    cost, budget = checked["cost"], load_workspace(tmp_path / "w").contract.budget
    calls = {use["role"]: use["calls"] for use in cost["roles"]}
    assert calls["target"] == calls["judge"] == budget.rollouts and calls["mutator"] > 0
    assert cost["expected_usd"] == pytest.approx(sum(use["usd"] for use in cost["roles"]))
    assert 0 < cost["expected_usd"] < budget.usd == cost["worst_usd"]
    assert f"${budget.usd:.2f}" in done.stdout and checked["warnings"][1:] == []


@pytest.mark.parametrize("worst", [{}, {"worst_usd": 0.001}])
def test_a_run_with_no_cap_of_its_own_stops_at_the_default(tmp_path, worst):
    with ChatServer(
        lambda r: Reply(json.dumps(idea(f"n{len(server.requests)}").model_dump()))
    ) as server:
        model = f"m@{server.url}"
        make_workspace(
            tmp_path,
            audit={"kind": "python", **worst},
            mutator={"kind": "llm"},
            models={"mutator": model},
            prices={model: {"input": 0, "output": 400_000}},
            sampling={"mutator": {"max_tokens": 10}},
        )
        spent = evolve.search(tmp_path, audit=Agent(), approve=True).spent
    assert DEFAULT_USD - 4 <= spent.usd <= DEFAULT_USD + 0.5
    assert spent.usage["mutator"].calls == len(server.requests)


@pytest.mark.parametrize(
    "model",
    [
        SMALL_MODEL,
        FAST_MODEL,
        STRONG_MODEL,
        "grok/grok-4",
        "grok-4@https://api.x.ai/v1",
        "openai/azure/gpt-4o",
        "openrouter/openai/gpt-4o",
        "openai-api/deepseek/deepseek-chat",
    ],
)
def test_hosted_models_have_prices(model):
    assert 0 < listed_price(model).input < listed_price(model).output


@pytest.mark.parametrize("model", ["gpt-4o@http://localhost:8000", "ollama/llama3", "openai/none"])
def test_an_unknown_price_is_no_price(model):
    assert cost_of(Tokens(model, 1, 1), {}) is None


def test_a_cache_write_costs_more_than_input():
    written, read = (
        cost_of(Tokens(SMALL_MODEL, **{k: 1000}), {}) for k in ("cache_write", "input")
    )
    assert written > read


def test_reasoning_that_only_the_total_counts_is_output():
    usage = ModelUsage(
        input_tokens=50, output_tokens=10, total_tokens=20_100, input_tokens_cache_read=50
    )
    assert tokens_of("m", ModelOutput(usage=usage)).output == 20_000


def test_a_query_straight_after_the_host_names_no_server():
    assert server_of("m@http://localhost?api_key=SECRET") is None


def test_a_key_in_a_url_is_refused_and_never_shown(cli, tmp_path, table):
    done = tickets.init(cli, tmp_path, table, model="m@http://127.0.0.1:9/v1?api_key=SECRET")
    assert (done.returncode, "SECRET" in done.stderr, (tmp_path / "w").exists()) == (
        2,
        False,
        False,
    )
    make_workspace(tmp_path, models={"target": "m@http://127.0.0.1:9/v1?api_key=SECRET"})
    done = cli("-C", tmp_path, "check")
    assert (done.returncode, "SECRET" in done.stderr) == (2, False)


@pytest.mark.slow
def test_a_key_goes_only_to_its_own_server_and_the_result_counts_each_role(
    cli, tmp_path, table, monkeypatch
):
    def script(request):
        return "GRADE: I" if request.model == "judge" else json.dumps(idea("good").model_dump())

    with ChatServer(tickets.learner) as near, ChatServer(script) as far:
        options = (
            "--mutator",
            f"writer@{far.url}",
            "--judge",
            f"judge@{far.url}",
            "--rollouts",
            300,
        )
        tickets.init(cli, tmp_path, table, *options, "--rubric", "Polite.", model=f"m@{near.url}")
        monkeypatch.setenv("LOCAL_API_KEY", "whose-key-is-it")
        refused = cli("-C", tmp_path / "w", "run")
        assert refused.returncode == 2 and not near.greetings and not far.greetings
        monkeypatch.delenv("LOCAL_API_KEY")
        monkeypatch.setenv(variable := server_of(far.url).key_variable, "the-far-key")
        assert variable in refused.stderr
        told = json.loads(tickets.run(cli, tmp_path / "w", "--json").stdout)
    keys = [{r.headers["authorization"] for r in server.requests} for server in (near, far)]
    assert keys == [{"Bearer none"}, {"Bearer the-far-key"}]
    usage = rows(tmp_path / "w", "results", "arm_finished")[0]["spent"]["usage"]
    assert {role: used["calls"] for role, used in usage.items()} == {
        "target": len(near.requests),
        "judge": len(far.sent_to("judge")),
        "mutator": len(far.sent_to("writer")),
    }
    assert told["verdict"] == "inconclusive"


@pytest.mark.parametrize("reads_failures", [False, True])
def test_a_case_that_never_scores_gets_few_tries_and_is_named(tmp_path, cli, reads_failures):
    def refusing(agent, sections, seed, scores):
        if seed.id in ("s1", "s2"):
            raise ValueError("HTTP 400")
        return scores

    agent, ideas = Agent(twist=refusing), iter([idea("good"), *(idea(f"n{n}") for n in range(60))])
    make_workspace(tmp_path, search=30, holdout=30, budget={"rollouts": 800})
    evolve.search(
        tmp_path,
        audit=agent,
        propose=lambda b: (reads_failures and b.failures, next(ideas, None))[1],
    )
    tries = Counter(seed for _, seed in agent.calls)
    assert max(tries["s1"], tries["s2"]) <= 10
    cli("-C", tmp_path, "report")
    assert re.search(r"s1(,| and) s2", (tmp_path / "report.html").read_text())


@pytest.mark.slow
@pytest.mark.usefixtures("same_draws")
def test_the_page_on_a_cheaper_model_works(cli, tmp_path, monkeypatch):
    def answer(request):
        knows = tickets.TOPICS[re.search(r"with my (\w+)", request.last)[1]]
        return knows if request.model == "big" else tickets.learner(request)

    monkeypatch.chdir(tmp_path)
    tickets.write_csv("cases.csv", tickets.tickets(260))
    (prompt := tmp_path / "prompt.txt").write_text(tickets.PROMPT)
    with ChatServer(answer) as server:
        script = block("docs/cheaper.md", "sh").replace(FAST_MODEL, f"small@{server.url}")
        for line in script.replace(STRONG_MODEL, f"big@{server.url}").splitlines():
            words = shlex.split(line, comments=True)[1:]
            words += ["--rollouts", "600"] * ("init" in words)
            if {"run", "compare"} & set(words):
                words += ["--json", "--approve", check_workspace(tmp_path / "cheap")["contract"]]
            done = cli(*words)
            assert done.returncode == 0, done.stderr
            if "compare" in words:
                told = json.loads(done.stdout)
    assert (told["verdict"], told["a"]["model"][:3]) == ("equivalent", "big")
    assert "<demo>" in prompt.read_text()
