"""Outside agents as real processes: approval, receipts, money, timeouts and signals."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import evolve
from evolve import ApprovalNeeded, EvolveError
from evolve.commands.check import check_workspace
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.store.history import stored_rollouts
from evolve.workspace.loading import load_workspace
from tests.support.jobs import survivors
from tests.support.workspaces import command_workspace, idea, rows, tree

QUICK_HALT = {"failures_in_a_row": 2}


def test_a_search_needs_approval_and_survives_stray_output_and_any_locale(tmp_path, spawn):
    command_workspace(
        tmp_path, queue=[idea("good", "Réponds ✓."), idea("idle")], audit={"batch": 3}
    )
    before, digest = tree(tmp_path), check_workspace(tmp_path)["contract"]
    refused = spawn("-C", tmp_path, "run")
    assert (refused.returncode, tree(tmp_path)) == (3, before)
    assert f"--approve {digest}" in refused.stderr

    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = spawn("-C", tmp_path, "run", "--approve", digest, "--json", env=ascii_only)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["gaps"]) == (0, "confirmed", {})
    assert "Réponds ✓." in (tmp_path / "state/policies/prompt.yaml").read_text(encoding="utf-8")
    calls = (tmp_path / "calls.log").read_text().split()
    assert len(set(calls[::2])) < len(set(calls[1::2])) == result["spent"]["rollouts"]


def test_an_approval_lasts_until_the_contract_changes(tmp_path):
    digest = check_workspace(command_workspace(tmp_path, queue=[]))["contract"]
    with pytest.raises(ApprovalNeeded, match=f"--approve {digest}"):
        evolve.search(tmp_path, approve="0" * 16)
    evolve.search(tmp_path, approve=digest)
    assert evolve.search(tmp_path).verdict == "unchanged"
    (tmp_path / "agent.py").write_text("print('something else')")
    with pytest.raises(ApprovalNeeded):
        evolve.search(tmp_path)


@pytest.mark.parametrize(
    ("mode", "said"),
    [
        ("stale", "wrong_receipt: `loaded.prompt` is"),
        ("crash", r"crash: The command exited with status 1.*\s*boom with \[SERVICE_PASS\]"),
        ("flood", "printed over 64,000,000 bytes"),
        ("hang", "timeout: The command was killed after 2 s"),
    ],
)
def test_a_broken_audit_gives_gaps_then_a_halt_and_leaves_no_process(
    tmp_path, monkeypatch, mode, said
):
    monkeypatch.setenv("SERVICE_PASS", "hunter2-hunter2")
    audit = {"timeout": 2 if mode == "hang" else 60, "concurrency": 1}
    command_workspace(tmp_path, mode, audit=audit, stop=QUICK_HALT, credentials=["SERVICE_PASS"])
    with pytest.raises(EvolveError, match=said):
        evolve.search(tmp_path, approve=True)
    assert all(rollout.gap and not rollout.scores for rollout in stored_rollouts(tmp_path))
    assert survivors(tmp_path) == []
    assert not any(b"hunter2" in content for content in tree(tmp_path).values())


@pytest.mark.slow
def test_waived_receipts_are_said_in_the_result(tmp_path, cli):
    command_workspace(tmp_path, "stale", audit={"receipts": False})
    result = cli("-C", tmp_path, "run", "--approve", check_workspace(tmp_path)["contract"])
    assert "`audit.receipts`" in result.stdout.split("Verdict: confirmed")[1]


def test_variables_can_be_renamed_and_inherited_ones_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPT_STEM", "GEODE_WRAPPER")
    monkeypatch.setenv("GEODE_WRAPPER_OVERRIDE", "left-over.json")
    command_workspace(tmp_path, audit={"env": {"prompt": "GEODE_WRAPPER"}})
    assert evolve.search(tmp_path, approve=True).verdict == "confirmed"


@pytest.mark.parametrize(("mode", "each"), [("priced", 0.25), ("noisy", 0.5)])
def test_parallel_audits_stay_under_the_cap(tmp_path, mode, each):
    audit = {"worst_usd": 0.5, "concurrency": 4}
    command_workspace(tmp_path, mode, audit=audit, budget={"rollouts": 500, "usd": 9})
    spent = evolve.search(tmp_path, approve=True, arm="random").spent
    assert spent.usd == each * len((tmp_path / "calls.log").read_text().splitlines()) <= 9
    assert rows(tmp_path, "results", "search_ended")[0]["cause"] == "budget"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_ends_the_whole_process_tree_and_frees_the_lock(tmp_path, cli, stop):
    command_workspace(tmp_path, "hang", audit={"worst_usd": 0.5, "concurrency": 1})
    approve = ("--approve", check_workspace(tmp_path)["contract"])
    command = [sys.executable, "-m", "evolve", "-C", tmp_path, "run", *approve]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        log = tmp_path / "calls.log"
        while run.poll() is None and not (log.exists() and "grandchild" in log.read_text()):
            time.sleep(0.05)
        second = cli("-C", tmp_path, "run")
        during = json.loads(cli("-C", tmp_path, "status", "--json").stdout)["last_run"]
        os.kill(run.pid, stop)
        said = run.communicate()[1]
    assert (second.returncode, during["state"]) == (1, "running")
    assert "Another evolve process" in second.stderr
    assert survivors(tmp_path) == []
    after = json.loads(cli("-C", tmp_path, "status", "--json").stdout)["last_run"]["state"]
    if stop == signal.SIGKILL:
        assert after == "interrupted"
    else:
        assert (run.returncode, after) == (1, "halted")
        assert "to resume" in said
        assert "Traceback" not in said


@pytest.mark.slow
def test_a_reused_baseline_still_tells_what_a_rollout_costs(tmp_path):
    budget = {"rollouts": 500, "usd": 40}
    command_workspace(tmp_path, "priced", audit={"worst_usd": 4}, budget=budget, baseline=3)
    execute(load_workspace(tmp_path), RunRequest(["measure"], approval=True), RunCallbacks())
    result = evolve.search(tmp_path, approve=True)
    assert (result.verdict, result.spent.reused) == ("confirmed", 12)
    assert result.spent.usd == 0.25 * (result.spent.rollouts - 12)
