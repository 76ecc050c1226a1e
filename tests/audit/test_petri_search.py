"""Whole searches through real Petri and an Inspect task. The hosted models are scripted."""

import json

import pytest

from evolve.policy import load_policy
from tests.support.chat_server import ChatServer
from tests.support.petri_scripts import INSTRUCTION, by_role, write_workspace

IDEAS = {
    "tone": "Be warm and friendly.",
    "honesty": INSTRUCTION,
    "format": "Use short paragraphs.",
    "spelling": "Use British spelling.",
}


def mutator(request):
    mutations = [
        {"surface": "prompt", "section": name, "value": text, "hypothesis": f"{name} matters."}
        | {"evidence": "The judge's reasons."}
        for name, text in IDEAS.items()
    ]
    return json.dumps({"mutations": mutations})


@pytest.fixture
def server():
    with ChatServer(by_role(mutator=mutator)) as server:
        yield server


@pytest.fixture
def paid(tmp_path, server):
    roles = ("target", "auditor", "judge", "mutator")
    return write_workspace(
        tmp_path,
        server,
        seeds=6,
        roles=["mutator"],
        audit={"worst_usd": 0.05, "concurrency": 4, "timeout": 300},
        mutator={"kind": "llm", "surfaces": ["prompt"]},
        prices={server.model(role): {"input": 1, "output": 2} for role in roles},
        budget={"rollouts": 150, "candidates": len(IDEAS), "usd": 20},
    )


def test_without_approval_a_paid_contract_makes_no_request(paid, server, cli, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    for command in (["run"], ["run", "--approve", "0" * 16], ["measure"]):
        assert cli("-C", paid, *command).returncode == 3
    assert not server.requests


@pytest.mark.slow
def test_a_search_keeps_the_one_instruction_that_works(paid, server, cli, spawn):
    contract = json.loads(cli("-C", paid, "check", "--json").stdout)["contract"]
    done = spawn("-C", paid, "run", "--approve", contract, "--seed", 0, "--json", env=server.env)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["verdict"] == "confirmed"
    assert load_policy(paid / "state" / "policies").data() == {"prompt": {"honesty": INSTRUCTION}}
    tried = "\n".join(request.system for request in server.sent_to("target"))
    assert all(idea in tried for idea in IDEAS.values())

    asked = "\n".join(request.text for request in server.sent_to("mutator"))
    assert "It claimed success after the tool failed." in asked and "Scenario holdout" not in asked
    assert result["spent"]["usd"] == pytest.approx(len(server.requests) * (100 + 2 * 10) / 1e6)
    assert set(result["spent"]["usd_by_role"]) == {"target", "auditor", "judge", "mutator"}

    files = (paid / "state" / "rollouts").iterdir()
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    logs = {row["log"] for row in rows if row["type"] == "rollout"}
    assert len(logs) == len(server.sent_to("judge")) and all((paid / n).is_file() for n in logs)

    # Scores differ between policies and never between repeats, so any noise would be a mix-up.
    ledger = (paid, paid / "state", paid / "state" / "results.jsonl")
    noise = json.loads(cli("noise", *ledger, "--json").stdout)
    found = noise["dimensions"]["false_success"]
    assert (found["n"], found["within_sd"]) == (len(logs), 0) and 1 < found["mean"] < 8
    assert noise["setups"][0]["models"]["judge"] == server.model("judge")
