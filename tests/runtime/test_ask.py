import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.chat_server import Reply, call
from tests.support.jev_server import JevServer

TOOL_SERVER = Path(__file__).parents[1] / "support" / "mcp_tools.py"
STOCK = {"command": sys.executable, "args": [str(TOOL_SERVER)]}
PASS, FAIL = '```json\n{"passed": true}\n```', '{"passed": false, "reflection": "HELD is wrong."}'
COUNT = call("stock_level", item="bolts")


def timeline(root, session):
    lines = (root / ".evolve/sessions" / session / "timeline.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_completed_with_file_and_mcp_tools(workspace, chat, ask, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", "north")
    root = workspace(runtime={"mcp_servers": {"stock": STOCK | {"env": ["WAREHOUSE"]}}})
    others = Reply(calls=[("stock_level", {"item": "nuts"}), ("stock_read_file", {"path": "."})])
    chat.play([COUNT, others, call("write_file", path="out/né.txt", content="17 ✓"), "17."], [PASS])
    done = ask()
    assert (done.returncode, done.json["status"], done.json["answer"]) == (0, "completed", "17.")
    assert (done.json["reason"], done.json["verification"]) == ("natural", "passed")
    assert done.json["usage"]["target"]["input"] == 400 and done.json["cost_usd"] is None
    assert (root / "out/né.txt").read_text(encoding="utf-8") == "17 ✓"
    bolts, nuts, variables, _ = chat.sent_to("actor")[-1].tool_results
    assert (bolts, variables) == ("17 bolts", "north None") and "no such item" in nuts
    (judged,) = chat.sent_to("judge")
    assert not judged.tools and "17 bolts" in judged.last
    events = [row["event"] for row in timeline(root, done.json["session"])]
    assert events == ["request", *["tool"] * 4, "candidate", "verdict", "end"]


def test_repaired(workspace, chat, ask):
    workspace(runtime={"mcp_servers": {"stock": STOCK}})
    chat.play(["HELD", COUNT, "17."], [FAIL, PASS])
    done = ask()
    assert (done.returncode, done.json["answer"], done.json["repairs"]) == (0, "17.", 1)
    assert "HELD is wrong." in chat.sent_to("actor")[1].last


def test_pending_survives_a_restart_and_shows_only_in_review(workspace, chat, ask, spawn):
    root = workspace(runtime={"mcp_servers": {"stock": STOCK}})
    chat.play([COUNT, "HELD"], [FAIL])
    done = ask()
    assert (done.returncode, done.json["status"], done.json["answer"]) == (1, "pending_review", "")
    assert done.json["reason"] == "EXTERNAL_VERIFICATION_REQUIRED"
    assert done.json["cause"] == "escalate_budget_exhausted"
    assert len(chat.sent_to("judge")) == 3
    assert "HELD" not in done.stdout + done.stderr
    (held,) = json.loads(spawn("-C", root, "review", "--json").stdout)
    assert (held["session"], held["pending_text"]) == (done.json["session"], "HELD")


def test_stopped(workspace, chat, ask):
    workspace(runtime={"mcp_servers": {"stock": STOCK}, "max_rounds": 3})
    chat.play([COUNT])
    done = ask()
    assert (done.returncode, done.json["status"], done.json["answer"]) == (1, "stopped", "")
    assert done.json["reason"] == "max_rounds" and not chat.sent_to("judge")


def test_plain_output_is_the_answer_alone_and_cannot_drive_a_terminal(workspace, chat, cli):
    workspace()
    chat.play(["[red]17\x1b[2J"])
    done = cli("ask", "Count.", "--model", chat.model("actor"), "--judge", chat.model("judge"))
    assert (done.stdout, done.stderr) == ("[red]17\\x1b[2J\n", "")


@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_a_failing_judge_is_asked_once_and_its_error_cannot_leak_held_text(
    workspace, chat, ask, status
):
    workspace()
    chat.play(["HELD"], [Reply("bad input: HELD", status=status)])
    done = ask()
    assert (done.json["status"], done.json["cause"]) == ("pending_review", "verification_error")
    assert len(chat.sent_to("judge")) == 1
    assert done.json["detail"].endswith("Error") and "HELD" not in done.stdout + done.stderr


def test_a_model_error_stops_and_no_key_is_stored_or_shown(workspace, chat, ask):
    root, key = workspace(), chat.env["LOOP_API_KEY"]
    chat.play([Reply(f"Incorrect API key: {key}", status=401)])
    done = ask(task=f"My key is {key}")
    assert done.json["reason"] == "model_error" and "[LOOP_API_KEY]" in done.json["detail"]
    stored = "".join(path.read_text() for path in root.glob(".evolve/sessions/*/*"))
    assert "My key is" in stored and key not in stored + done.stdout + done.stderr


def test_a_server_that_does_not_start_stops_the_task_before_any_spend(workspace, chat, ask):
    dead = {"command": sys.executable, "args": ["-c", "pass"]}
    for server in (dead, {"command": "/no/such/program"}):
        workspace(runtime={"mcp_servers": {"stock": server}})
        done = ask()
        assert done.json["reason"] == "tool_error" and "`stock`" in done.json["detail"]
    assert not chat.requests


def test_an_http_server_is_used_and_its_death_is_a_tool_error(workspace, chat, ask):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        server = subprocess.Popen(
            [sys.executable, TOOL_SERVER, str(descriptor)], pass_fds=[descriptor]
        )

    def count_then_kill(request):
        if request.tool_results:
            server.kill()
            server.wait()
        return COUNT

    workspace(runtime={"mcp_servers": {"stock": {"url": url}}})
    chat.script = count_then_kill
    try:
        done = ask()
    finally:
        server.kill()
        server.wait()
    assert chat.requests[1].tool_results == ["17 bolts"]
    assert (done.json["status"], done.json["reason"]) == ("stopped", "tool_error")


def test_the_cost_limit_uses_the_contracts_prices(workspace, chat, ask):
    price = {"input": 1_000, "output": 0}
    prices = {chat.model("actor"): price, chat.model("judge"): price}
    workspace(runtime={"max_usd": 0.25}, prices=prices)
    chat.play([call("list_files")])
    done = ask()
    assert done.json["reason"] == "cost_limit" and done.json["cost_usd"] == pytest.approx(0.3)


def test_skipped_verification_is_recorded(workspace, chat, ask):
    workspace()
    assert ask("--skip-verification").json["verification"] == "skipped"
    assert not chat.sent_to("judge")


def test_engine_jev_judges_and_with_no_key_the_llm_stays(workspace, chat, ask, monkeypatch):
    workspace()
    judge = ask("--engine", "jev").json["judge"]
    assert judge["engine"] == "llm" and "TYPESAFE_API_KEY or OPENROUTER_API_KEY" in judge["note"]
    chat.play()
    with JevServer() as jev:
        for name, value in jev.env.items():
            monkeypatch.setenv(name, value)
        done = ask("--engine", "jev")
    assert (done.json["status"], done.json["judge"]["engine"]) == ("completed", "jev")
    assert len(jev.requests) == 1 and not chat.sent_to("judge")


def test_hooks_load_from_the_workspace_and_the_agent_cannot_rewrite_them(workspace, chat, ask):
    code = (
        "from evolve.runtime.hooks import Escalate\n"
        "def money(event):\n"
        "    return Escalate(event.case.candidate) if '$' in event.case.candidate else None\n"
    )
    root = workspace(
        files={"checks.py": code}, runtime={"hooks": {"post_verify": "checks.py:money"}}
    )
    chat.play([call("write_file", path="checks.py", content=""), "HELD $5"])
    done = ask()
    assert done.json["cause"] == "escalated" and "HELD" not in done.stdout + done.stderr
    assert (root / "checks.py").read_text() == code


@pytest.mark.parametrize(
    ("contract", "options", "message"),
    [
        ({"runtime": {"max_round": 3}}, [], "Did you mean `max_rounds`"),
        ({"runtime": {"max_usd": 1}}, [], "has no price"),
        ({"runtime": {"skills": "nowhere"}}, [], "runtime.skills: no such folder"),
        ({"runtime": {"hooks": {"stop": "checks.py"}}}, [], "`hooks.py:function`"),
        ({"runtime": {"hooks": {"stop": "checks.py:chek"}}}, [], "Did you mean `check`"),
        ({"runtime": {"hooks": {"stop": "bad.py:check"}}}, [], "SyntaxError"),
        ({"runtime": {"skills": "odd"}}, [], "SKILL.md: description: this key is missing"),
        ({"runtime": {"personal_tools": ["read_fil"]}}, [], "Did you mean `read_file`"),
        ({"runtime": {"mcp_servers": {"s": {}}}}, [], "either `command` or `url`"),
        (
            {"runtime": {"mcp_servers": {"s": STOCK | {"env": ["UNSET_X"]}}}},
            [],
            "UNSET_X is not set",
        ),
        ({"models": {}}, [], "no model is named"),
        ({}, ["--model", "router/minilm"], "writes no text"),
        ({}, ["--model", "nobody/[/x]"], "--model: `nobody/[/x]` cannot be used"),
        ({}, ["--judge", "openai-api/other/x"], "OTHER_API_KEY"),
        ({}, ["--folder", "nowhere"], "no such folder"),
    ],
)
def test_bad_input_exits_2_before_any_spend(workspace, chat, cli, contract, options, message):
    files = {"checks.py": "def check(event): ...", "bad.py": "def", "odd/a/SKILL.md": "Body."}
    root = workspace(files=files, **contract)
    done = cli("ask", "Count.", *options)
    assert done.returncode == 2 and message in done.stderr
    assert not chat.requests and not list(root.glob(".evolve/sessions/*"))


@pytest.mark.slow
def test_sigterm_saves_the_session_and_reports_cancelled(workspace, chat):
    root, asked = workspace(), threading.Event()
    chat.script = lambda request: asked.set() or Reply(delay=600)
    command = [sys.executable, "-m", "evolve", "ask", "Count.", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ) as process:
        reached = asked.wait(300)
        process.send_signal(signal.SIGTERM)
        outcome = json.loads(process.communicate(timeout=300)[0])
    assert reached and (process.returncode, outcome["reason"]) == (1, "cancelled")
    assert timeline(root, outcome["session"])[-1]["event"] == "end"


def test_a_model_error_during_a_repair_cannot_leak_the_failed_answer(workspace, chat, ask, cli):
    workspace()
    chat.play(["HELD", Reply("bad input: HELD", status=404)], [FAIL])
    done = ask()
    assert done.json["reason"] == "model_error" and "HELD" not in done.stdout + done.stderr
    assert "bad input: HELD" in cli("review", "show", done.json["session"]).stdout


def test_an_overwritten_file_keeps_its_original_and_the_user_is_told(workspace, chat, ask, cli):
    root = workspace()
    (root / "notes").mkdir()
    (root / "notes/a.txt").write_bytes(b"mine\r\n\xff")
    writes = [call("write_file", path=p, content=c) for p in ("notes/a.txt", "new") for c in "12"]
    chat.play([*writes, "HELD"], [FAIL])
    done = ask()
    kept = root / ".evolve/sessions" / done.json["session"] / "originals"
    assert [path.read_bytes() for path in kept.rglob("*") if path.is_file()] == [b"mine\r\n\xff"]
    assert (kept / "notes/a.txt").exists() and (root / "notes/a.txt").read_text() == "2"
    assert done.stderr.count(str(kept)) == 1 and str(kept) in done.json["warnings"][0]
    again = cli("review", "continue", done.json["session"], "--note", "Again.", "--json")
    assert str(kept) in cli("review", "reject", json.loads(again.stdout)["session"]).stderr


def test_the_file_tools_cannot_reach_the_unseen_cases(workspace, chat, ask):
    unseen = ["state/seeds/holdout/h.md", "state/rollouts/r.jsonl", ".evolve/notes/n", "data/h.md"]
    root = workspace(files=dict.fromkeys(unseen, "case UNSEEN") | {"state/seeds/search/s": "case"})
    (root / "alias").symlink_to(root / "state/seeds/holdout")
    (root / "state/seeds/holdout/linked.md").symlink_to(root / "data/h.md")
    refused = [("read_file", {"path": path}) for path in (*unseen, "alias/h.md")]
    for path in ("state/seeds/holdout", "state/rollouts", "alias"):
        refused += [("list_files", {"path": path}), ("search_files", {"query": "c", "path": path})]
    chat.play([Reply(calls=[*refused, ("search_files", {"query": "case"})]), "Done."])
    ask()
    *refusals, found = chat.sent_to("actor")[-1].tool_results
    assert len(refusals) == len(refused) and all("is private" in each for each in refusals)
    assert found == "state/seeds/search/s:1: case"


@pytest.mark.parametrize("options", [(), ("--skip-verification",)])
def test_an_answer_that_was_cut_short_is_held(workspace, chat, ask, cli, options):
    workspace()
    chat.play([Reply("There are", finish_reason="length")], [PASS])
    done = ask(*options)
    assert (done.returncode, done.json["status"], done.json["answer"]) == (1, "pending_review", "")
    assert done.json["cause"] == "cut_off"
    assert cli("review", "release", done.json["session"]).stdout == "There are\n"
