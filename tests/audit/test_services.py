"""Keys, names, prices and failures of the services that a run depends on. All are scripted."""

import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from datetime import date
from pathlib import Path
from unittest.mock import patch

import pytest
from inspect_ai.model import GenerateConfig
from inspect_ai.tool import ToolInfo

from evolve.commands.check import check_workspace
from evolve.commands.first_calls import try_models
from evolve.common.errors import EvolveError
from evolve.common.protocol import Gap
from evolve.engine.outages.symptoms import symptom_of
from evolve.measuring.auditors.base import Auditor, Variant
from evolve.measuring.measure import Order, RolloutRunner
from evolve.models import names as model_names
from evolve.models.inspect_models import open_model
from evolve.store.vcs import commit_state, head_commit
from evolve.workspace.contract import Sampling
from evolve.workspace.layout import Layout
from evolve.workspace.loading import load_workspace
from evolve.workspace.model_advice import ignored_settings, model_warnings, retirement
from tests.support.chat_server import ChatServer, Reply
from tests.support.oracle import audit_first_seed, write_oracle_workspace
from tests.support.provider_servers import SERVERS, MessagesServer, ResponsesServer

ROOT = Path(__file__).parents[2]
QUOTA = {
    "chat": Reply("You exceeded your current quota.", status=429, code="insufficient_quota"),
    "messages": Reply("Your credit balance is too low to access the Anthropic API.", status=400),
}


@pytest.fixture(autouse=True)
def _own_environment():
    with patch.dict(os.environ):
        yield


@pytest.fixture
def serve():
    servers = []

    def start(kind=ChatServer, script=lambda request: "Done."):
        servers.append(kind(script))
        os.environ.update(servers[-1].env)
        return servers[-1]

    yield start
    for server in servers:
        server.close()


def test_only_the_suggested_models_are_named_and_none_is_shut_down():
    suggested = {model_names.SMALL_MODEL, model_names.FAST_MODEL, model_names.STRONG_MODEL}
    files = [*ROOT.glob("evolve/**/*.py"), *ROOT.glob("evolve/**/*.md"), *ROOT.glob("docs/*.md")]
    name = re.compile(r"(?:openai/gpt|anthropic/claude)-[\w.-]*\w")
    named = {found for file in files for found in name.findall(file.read_text("utf-8"))}
    assert named == suggested and not any(map(retirement, suggested))


def test_check_warns_of_a_retired_model_and_of_settings_that_are_dropped(tmp_path):
    models = {"target": "anthropic/claude-sonnet-4-5", "verifier": "openai/gpt-5-mini-2025-08-07"}
    write_oracle_workspace(tmp_path, models=models, sampling={"target": {"temperature": 0}})
    assert "`sampling.target.temperature`" in " ".join(check_workspace(tmp_path)["warnings"])
    said = " ".join(model_warnings(load_workspace(tmp_path).contract, date(2026, 12, 1)))
    assert "was shut down on 2026-11-30" in said and "recommends `claude-sonnet-5-5`" in said
    assert "will be shut down on 2026-12-11" in said


@pytest.mark.parametrize(
    ("model", "effort"),
    [
        (model_names.STRONG_MODEL, None),
        (model_names.SMALL_MODEL, None),
        (model_names.SMALL_MODEL, "none"),
        ("openai/gpt-6.2-sol", "none"),
        ("openai/gpt-5.4", None),
        ("openai/gpt-5.4", "low"),
        ("openai-api/loop/any", "low"),
    ],
)
def test_the_settings_called_ignored_are_those_that_inspect_leaves_out(serve, model, effort):
    kinds = {"anthropic": MessagesServer, "openai": ResponsesServer, "openai-api": ChatServer}
    server = serve(kinds[model.partition("/")[0]])
    sampling = Sampling(temperature=0, top_p=0.5, reasoning_effort=effort)
    asyncio.run(open_model(model, GenerateConfig(**sampling.model_dump())).generate("Hi."))
    absent = [key for key in ("temperature", "top_p") if key not in server.requests[0].raw]
    assert ignored_settings(model, sampling) == absent


@pytest.mark.parametrize("protocol", SERVERS)
@pytest.mark.slow
def test_a_model_that_is_gone_is_found_by_one_cheap_call(serve, tmp_path, protocol):
    server = serve(SERVERS[protocol])
    models = {role: server.model(role) for role in ("target", "verifier", "mutator")}
    workspace = load_workspace(
        write_oracle_workspace(tmp_path, models=models, mutator={"kind": "llm"})
    )
    server.greet = lambda r: Reply("Gone.", status=404 if r.model == "mutator" else 429)
    try_models(workspace, proposing=False)
    assert [request.max_tokens for request in server.greetings] == [16, 16]
    with pytest.raises(EvolveError, match=r"models\.mutator.*404"):
        try_models(workspace, proposing=True)


def test_a_run_with_a_dead_mutator_pays_for_no_rollout(serve, tmp_path, cli):
    server = serve()
    server.greet = lambda r: Reply(status=401) if r.model == "mutator" else "OK"
    models = {role: server.model(role) for role in ("target", "mutator")}
    write_oracle_workspace(tmp_path, models=models, mutator={"kind": "llm"})
    done = cli("-C", tmp_path, "run", "--approve", check_workspace(tmp_path)["contract"])
    assert (done.returncode, server.requests) == (1, []) and "LOOP_API_KEY" in done.stderr


def charged(root):
    workspace, outcome = load_workspace(root), audit_first_seed(root)

    class Replay(Auditor):
        def run(self, variant, jobs):
            return [outcome.model_copy(update={"id": jobs[0].id})]

    order = Order(Variant(workspace.policy), "baseline", "s")
    (rollout,) = RolloutRunner(workspace, Replay(), "", "", "").measure([order], 0)
    return sum(rollout.usd.values())


@pytest.mark.parametrize(
    ("protocol", "reply", "usd"),
    [
        ("chat", Reply("Hi.", usage=None), 5),
        ("responses", Reply("Hi.", usage=None), 5),
        ("chat", Reply("Hi.", usage=(0, 0)), 5),
        ("messages", Reply("Hi.", usage=(1_000_000, 0), cache_write=1_000_000), 2.25),
    ],
)
def test_no_usage_costs_the_worst_and_a_cache_write_its_own_price(
    serve, tmp_path, protocol, reply, usd
):
    model = serve(SERVERS[protocol], lambda request: reply).model("target")
    prices = {model: {"input": 1, "output": 1}}
    write_oracle_workspace(
        tmp_path, models={"target": model}, prices=prices, audit={"worst_usd": 5}
    )
    assert charged(tmp_path) == pytest.approx(usd)


@pytest.mark.parametrize("provider", ["openrouter", "together", "deepseek", "fireworks", "ollama"])
def test_compatible_providers_get_optional_parameters_and_one_request(serve, provider):
    server = serve(lambda script: ChatServer(script, provider), lambda r: Reply(status=500))
    optional = {"properties": {"verbose": {"type": "boolean", "description": "More."}}}
    tool = ToolInfo(name="lookup", description="Finds it.", parameters=optional)
    with pytest.raises(Exception, match=r"500|InternalServerError"):
        asyncio.run(open_model(f"{provider}/some/model").generate("Hi.", [tool]))
    (request,) = server.requests
    assert not request.tools["lookup"].get("strict")


def test_keys_in_an_env_file_are_found_and_masked(tmp_path):
    root = write_oracle_workspace(tmp_path / "w")
    assert check_workspace(root)["missing_credentials"]
    os.environ["LOOP_BASE_URL"] = "set already"
    (tmp_path / ".env").write_bytes(
        b'\xef\xbb\xbfLOOP_API_KEY="from-the-file"\r\nLOOP_BASE_URL=x\r\n'
    )
    assert check_workspace(root)["missing_credentials"] == []
    assert load_workspace(root).masker.text("from-the-file") == "[LOOP_API_KEY]"
    assert os.environ["LOOP_BASE_URL"] == "set already"


@pytest.mark.parametrize("protocol", QUOTA)
def test_a_spent_quota_is_named(serve, tmp_path, protocol):
    model = serve(SERVERS[protocol], lambda request: QUOTA[protocol]).model("target")
    outcome = audit_first_seed(write_oracle_workspace(tmp_path, models={"target": model}))
    assert outcome.gap is Gap.QUOTA and "quota or credit is used up" in outcome.note


@pytest.mark.slow
def test_a_rollout_waits_as_long_as_a_provider_asks(serve, tmp_path):
    times = []

    def limited(request):
        times.append(time.monotonic())
        return "Done." if times[1:] else Reply(status=429, headers={"Retry-After": "8"})

    models = {"target": serve(ChatServer, limited).model("target")}
    write_oracle_workspace(tmp_path, models=models, sampling={"target": {"max_retries": 1}})
    assert audit_first_seed(tmp_path).gap is None
    assert times[1] - times[0] >= 8


def test_a_wait_too_long_for_a_rollout_is_left_to_the_loop(serve, tmp_path):
    server = serve(ChatServer, lambda request: Reply(status=429, headers={"Retry-After": "450"}))
    models = {"target": server.model("target")}
    write_oracle_workspace(tmp_path, models=models, sampling={"target": {"max_retries": 1}})
    outcome = audit_first_seed(tmp_path)
    assert (symptom_of(outcome.gap, outcome.note), len(server.requests)) == (("pace", 450), 1)


def test_a_connection_error_names_the_address(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}/v1"
        os.environ.update(LOOP_API_KEY="any", LOOP_BASE_URL=f"http://me:secret@{address}")
        note = audit_first_seed(write_oracle_workspace(tmp_path)).note
        with pytest.raises(EvolveError, match=address):
            try_models(load_workspace(tmp_path), proposing=False)
    assert f"http://{address}" in note and "secret" not in note


def test_a_sha_256_repository_is_read_and_committed_to(tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path, *arguments], text=True).strip()

    git("init", "--quiet", "--object-format=sha256")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.com")
    assert head_commit(tmp_path) is None
    (tmp_path / "state/policies").mkdir(parents=True)
    (tmp_path / "state/policies/prompt.yaml").write_text("a: b\n")
    made = commit_state(Layout(tmp_path), "Keep")
    assert made == head_commit(tmp_path) == git("rev-parse", "HEAD") and len(made) == 64


def test_the_geode_recipe_starts_from_geodes_text_and_check_warns_without_it(tmp_path, cli):
    """A stand-in has the one name that the recipe takes from GEODE."""
    (tmp_path / "core/llm").mkdir(parents=True)
    (tmp_path / "core/llm/prompts.py").write_text('ROUTER_SYSTEM = "Base. {{skill_context}}"')
    page = (ROOT / "docs/command.md").read_text("utf-8").partition("## GEODE")[2]
    dump, init = map(shlex.split, re.search(r"```sh\n(.*?)\n```", page, re.S)[1].splitlines())
    text = subprocess.check_output([sys.executable, *dump[1:3]], cwd=tmp_path, text=True)
    (tmp_path / dump[-1]).write_text(text)
    cli("-C", tmp_path, *init[1:-1], tmp_path / init[-1])
    root = tmp_path / init[2]
    program = root / "program.md"
    renamed = "env: " + json.dumps({"prompt": "GEODE_WRAPPER"})
    program.write_text(program.read_text().replace("workers: true", renamed, 1))
    assert "".join(load_workspace(root).policy.prompt.values()).strip() == "Base. {skill_context}"
    assert "GEODE" not in str(check_workspace(root)["warnings"])
    (root / "state/policies/prompt.yaml").unlink()
    assert "GEODE" in str(check_workspace(root)["warnings"])
