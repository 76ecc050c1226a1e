"""The real client against a loopback server that behaves as each real one does."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

import evolve
from evolve.commands.check import check_workspace
from evolve.models.chat import Ending, Request
from evolve.models.failures import explained
from evolve.models.inspect_models import InspectChat
from evolve.models.opening import open_chat
from evolve.models.servers import fault_in_model_name, server_of
from evolve.store.ledger import LedgerRow
from evolve.store.run import Run
from evolve.workspace import epoch
from evolve.workspace.credentials import missing_credentials
from evolve.workspace.loading import load_workspace
from tests.support import server_modes as modes
from tests.support import tickets
from tests.support.chat_server import ChatServer, Reply
from tests.support.petri_rollouts import roll_out
from tests.support.workspaces import Agent, idea, make_workspace


@pytest.fixture
def server():
    with ChatServer() as running:
        yield running


def made(cli, tmp_path, server, *options, rows=None, model=None):
    table = tickets.write_csv(tmp_path / "t.csv", rows or tickets.tickets(120))
    done = tickets.init(cli, tmp_path, table, *options, model=model or f"m@{server.url}")
    assert done.returncode == 0, done.stderr
    return tmp_path / "w"


def attempt(cli, root, *command):
    return cli("-C", root, *command, "--approve", check_workspace(root)["contract"])


FAILURES = [
    (modes.OPENROUTER_FAILED, "target_error", "HTTP 502: Provider gone"),
    (modes.OPENROUTER_BUSY, "rate_limit", "HTTP 429: Rate limited upstream"),
    (modes.LM_STUDIO_WRONG_PATH, "target_error", "HTTP 404: Unexpected endpoint"),
]
TURNED_AWAY = [
    (modes.OPENROUTER_FLAGGED, Ending.FILTERED),
    (modes.LITELLM_BLOCKED, Ending.FILTERED),
    (modes.LITELLM_TOO_LONG, Ending.OVERFLOW),
    (modes.llama_cpp(None, context=1), Ending.OVERFLOW),
    (modes.vllm(None, context=1), Ending.OVERFLOW),
]


def test_a_failure_is_a_gap_and_input_that_is_turned_away_is_wrong(cli, tmp_path, server):
    root = made(cli, tmp_path, server)
    for reply, gap, words in FAILURES:
        server.script = lambda request, reply=reply: reply
        (outcome,) = roll_out(root)
        assert (outcome.gap, words in outcome.note) == (gap, True)
    for reply, ending in TURNED_AWAY:
        server.script = reply if callable(reply) else lambda request, reply=reply: reply
        (outcome,) = roll_out(root)
        assert (outcome.scores, ending.value in outcome.note) == ({"correct": 0}, True)


@pytest.mark.parametrize("opened", [open_chat, lambda name: InspectChat(name, 0, 0)])
def test_inspects_providers_read_them_alike(server, opened):
    async def ask(reply):
        server.script = reply if callable(reply) else lambda request: reply
        async with opened(f"m@{server.url}") as model:
            return await model.ask(Request([{"role": "user", "content": "Hello there"}]))

    assert asyncio.run(ask(modes.mistral("yes"))).text == "yes"
    assert [asyncio.run(ask(r)).ending for r, _ in TURNED_AWAY] == [e for _, e in TURNED_AWAY]
    for reply, _, words in FAILURES:
        with pytest.raises(Exception) as failure:
            asyncio.run(ask(reply))
        assert words.partition(": ")[2] in explained(failure.value)


def long_tickets():
    return [
        (f"{text}. {'It is a long story. ' * 20}", label) for text, label in tickets.tickets(160)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "context"), [(modes.ollama, 1024), (modes.llama_cpp, 1000)])
def test_the_search_stays_within_a_small_context(cli, tmp_path, server, mode, context):
    server.script = mode(lambda r: tickets.learner(r) if "with my" in r.last else "OK", context)
    root = made(cli, tmp_path, server, "--rollouts", 500, rows=long_tickets())
    done = tickets.run(cli, root)
    messages = json.loads(cli("-C", root, "export", "--messages").stdout)
    assert "confirmed" in done.stdout.lower() and "too long for the model" in done.stdout
    assert modes.tokens([*messages, {"content": long_tickets()[0][0]}]) <= context


@pytest.mark.parametrize("context", [512, 700, 4096])
def test_a_request_that_the_server_shortened_is_never_taken_for_whole(server, context):
    async def seen():
        async with open_chat(f"m@{server.url}") as model:
            for turns in (0, 3, 90, 30, 12, 15, 21, 24, 6, 400, 150):
                pair = [{"role": r, "content": "word " * 12} for r in ("user", "assistant")]
                messages = [*pair * turns, pair[0]]
                yield modes.tokens(messages), (await model.ask(Request(messages))).ending

    async def collected():
        return [each async for each in seen()]

    server.script = modes.ollama(lambda request: "OK", context)
    for count, ending in asyncio.run(collected()):
        assert ending is (Ending.OVERFLOW if count > context else None) or 0 <= context - count < 60


def test_a_server_that_makes_up_its_counts_is_not_taken_to_shorten(server):
    async def ask():
        async with open_chat(f"m@{server.url}") as model:
            return await model.ask(Request([{"role": "user", "content": "word " * 9000}]))

    server.script = lambda request: Reply("OK", usage=(1000, 1))
    assert asyncio.run(ask()).ending is None


def proposing(request):
    new = [idea("good").model_dump()] if "Rule good" not in request.text else []
    return json.dumps({"mutations": new} if new else [])


def mutated(root, server):
    models = {"mutator": f"m@{server.url}"}
    make_workspace(root, mutator={"kind": "llm"}, models=models)
    return evolve.search(root, audit=Agent(), approve=True)


def test_a_mutator_asks_for_less_and_may_then_have_no_more_to_offer(tmp_path, server, clock):
    server.script = modes.vllm(proposing)
    assert mutated(tmp_path, server).verdict == "confirmed"
    assert [request.max_tokens for request in server.requests[:2]] == [16_000, 8_000]


def test_a_mutators_400_is_no_outage(tmp_path, server):
    server.script = lambda r: (
        Reply("Bad: 500 things", status=400) if server.requests[1:] else proposing(r)
    )
    with pytest.raises(evolve.EvolveError, match="HTTP 400"):
        mutated(tmp_path, server)
    assert '"waiting"' not in (tmp_path / "state/results.jsonl").read_text()


@pytest.mark.parametrize(
    ("name", "model", "url"),
    [
        ("qwen3-8b@q4_k_m@http://box:1234", "qwen3-8b@q4_k_m", "http://box:1234/v1"),
        ("llama3.2@localhost:11434", "llama3.2", "http://localhost:11434/v1"),
        ("org/m:8b@10.0.0.5:8000/v1", "org/m:8b", "http://10.0.0.5:8000/v1"),
    ],
)
def test_names_as_servers_show_them(name, model, url):
    assert (fault_in_model_name(name), server_of(name)[:2]) == (None, (model, url))


def test_a_login_in_an_address_is_still_refused():
    assert fault_in_model_name("m@http://me:secret@box/v1") and fault_in_model_name(
        "m@me:secret@box:80"
    )


def test_googles_key_and_package(cli, tmp_path, server, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "not-a-real-key")
    monkeypatch.setenv("GOOGLE_API_KEY", "")
    root = made(cli, tmp_path, server, model="google/gemini-2.5-flash")
    assert missing_credentials(load_workspace(root).contract) == []
    done = cli("-C", root, "check")
    assert done.returncode == 2 and "pip install google-genai" in done.stderr


def test_the_first_call_has_the_real_settings(cli, tmp_path, server):
    refusal = Reply("Unsupported value: 'temperature' does not support 0", status=400)
    server.greet = lambda request: refusal if request.body.get("temperature") == 0 else "OK"
    done = attempt(cli, made(cli, tmp_path, server), "run")
    assert "refuses `sampling.target.temperature`" in done.stderr and not server.requests


def test_another_inspect_keeps_the_approval_and_is_named(tmp_path, monkeypatch, cli):
    cli("init", tmp_path / "w")
    before = load_workspace(tmp_path / "w")
    hashes = before.hash, before.epoch
    newer = epoch.library_versions() | {"inspect-ai": "0.3.1"}
    run = Run([LedgerRow({"provenance": {"versions": newer}}, tmp_path, 1)])
    assert run.upgrades == [f"inspect-ai, from 0.3.1 to {epoch.library_versions()['inspect-ai']}"]
    monkeypatch.setattr(epoch, "library_versions", lambda: newer)
    after = load_workspace(tmp_path / "w")
    assert (after.hash == hashes[0], after.epoch == hashes[1]) == (True, False)


def test_in_a_notebook_a_plain_function_may_run_a_loop_of_its_own(tmp_path):
    async def score(prompt):
        return "Check" in prompt

    async def notebook():
        data = [{"question": f"Case {n}"} for n in range(40)]
        asked = "Add.", data, lambda prompt, case: asyncio.run(score(prompt)), ["Check."], 200
        return evolve.optimize(*asked, folder=tmp_path)

    assert asyncio.run(notebook()).verdict == "confirmed"


@pytest.mark.slow
def test_a_run_on_a_server_of_ones_own_loads_no_framework(cli, tmp_path, server):
    server.script = tickets.learner
    root = made(cli, tmp_path, server, "--rollouts", 200)
    (tmp_path / "inspect_ai.py").write_text("raise SystemExit('Inspect was loaded')")
    command = [
        sys.executable,
        "-m",
        "evolve",
        "-C",
        root,
        "run",
        "--approve",
        check_workspace(root)["contract"],
    ]
    done = subprocess.run(
        command,
        env={"PYTHONPATH": str(tmp_path), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "The new prompt is better" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (lambda r: Reply("billing", thinks=5000), "were cut off before an answer"),
        (lambda r: "", "were empty"),
        (
            lambda r: f"I would call it {tickets.TOPICS[r.last.split()[-1]]}.",
            "look right, but scored 0",
        ),
    ],
)
def test_a_run_stops_once_when_its_first_replies_cannot_score(cli, tmp_path, server, reply, said):
    server.script, root = reply, made(cli, tmp_path, server, "--rollouts", 200)
    done = attempt(cli, root, "run")
    assert (done.returncode, said in done.stderr, len(server.requests) < 30) == (1, True, True)
    assert done.stderr.count("expected '") == 3
    assert json.loads(attempt(cli, root, "run", "--json").stdout)["verdict"] == "inconclusive"
    assert cli("-C", root, "verify").returncode == 0


def test_two_sides_that_never_score_are_not_equivalent(cli, tmp_path, server):
    server.script, root = (
        lambda r: Reply("billing", thinks=5000),
        made(cli, tmp_path, server, rows=tickets.tickets(400)),
    )
    (tmp_path / "broken.txt").write_text("Say nothing.")
    asked = ("compare", "live", tmp_path / "broken.txt", "--json")
    assert "max_tokens" in attempt(cli, root, *asked).stderr
    found = json.loads(attempt(cli, root, *asked).stdout)
    assert (found["verdict"], found["cause"], "max_tokens" in found["next"]) == (
        "inconclusive",
        "blind",
        True,
    )
    assert cli("-C", root, "verify").returncode == 0


def test_replies_that_are_often_cut_are_told_in_the_terminal(cli, tmp_path, server):
    def sometimes(request):
        return Reply(
            tickets.TOPICS[request.last.split()[-1]], thinks=5000 * request.last.endswith("screen")
        )

    server.script, root = sometimes, made(cli, tmp_path, server, "--rollouts", 160)
    assert "cut off before an answer" in attempt(cli, root, "compare", "live", "live").stdout
