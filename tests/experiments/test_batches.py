"""A finished rollout is never paid for twice, and one that never started is never charged."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import pytest

import evolve
from evolve import EvolveError
from evolve.commands.check import check_workspace
from evolve.common.protocol import Gap, scored
from evolve.proof.verify import verify
from evolve.store.history import stored_rollouts
from tests.support.workspaces import RUBRIC, Agent, idea, make_workspace

# Simulated. It stalls at the bill's nth line while the file `stall` holds n.
AGENT = """
import time
from pathlib import Path
from evolve_agent import run_audit

def rollout(policy, job):
    bill, stall = Path("bill"), Path("stall")
    if stall.exists() and bill.exists() and len(bill.read_text().split()) >= int(stall.read_text()):
        Path("stalled").touch()
        time.sleep(600)
    with bill.open("a") as file:
        print(job["seed"], file=file)
    if Path("broken").exists():
        raise KeyError("choices")
    return {"scores": {"errors": 50}, "cost_usd": "0.25"}

run_audit(rollout)
"""


def batched(root, **contract):
    audit = {"kind": "command", "run": ["python", "-S", "agent.py"], "batch": 24}
    audit |= {"concurrency": 1, "worst_usd": 1}
    make_workspace(
        root, search=25, rubric={"errors": RUBRIC["errors"]}, queue=[], audit=audit, **contract
    )
    (root / "agent.py").write_text(AGENT)
    (root / "evolve_agent.py").write_bytes(Path(evolve.agent.__file__).read_bytes())
    return root


def bill(root):
    return (root / "bill").read_text().split()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, "edit"])
def test_each_finished_rollout_of_a_batch_outlives_a_stop(tmp_path, stop):
    program = batched(tmp_path) / "program.md"
    (tmp_path / "stall").write_text("23")
    approve = ("--approve", check_workspace(tmp_path)["contract"])
    command = [sys.executable, "-m", "evolve", "-C", tmp_path, "measure", *approve]
    original = program.read_text()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and not (tmp_path / "stalled").exists():
            time.sleep(0.005)
        if stop == "edit":
            program.write_text(original + "More prose.")
        else:
            run.send_signal(stop)
    assert (run.returncode, len(list(stored_rollouts(tmp_path)))) == (1, 23)
    program.write_text(original)
    (tmp_path / "stall").unlink()
    subprocess.run(command, check=True, capture_output=True)
    assert sorted(bill(tmp_path)) == sorted(f"s{n}" for n in range(25))
    assert verify(tmp_path).mismatches == []


@pytest.mark.parametrize("call", ["pathlib.Path.write_text", "pathlib.Path.write_bytes", "fsync"])
def test_rollouts_that_a_full_disk_kept_from_starting_are_not_charged(tmp_path, call):
    name = "os.fsync" if call == "fsync" else call
    real = os.fsync if call == "fsync" else getattr(Path, call.rpartition(".")[2])

    def full(target, *data, **options):
        launched = any(file.stat().st_size for file in tmp_path.glob("state/rollouts/*"))
        if "scratch" in str(target) or (call == "fsync" and launched):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(target, *data, **options)

    batched(tmp_path)
    for _ in range(2):
        with patch(name, full), pytest.raises(EvolveError, match=f"{tmp_path}.*No space left"):
            evolve.search(tmp_path, approve=True)
    spent = evolve.search(tmp_path, approve=True).spent
    assert (spent.rollouts, spent.usd) == (len(bill(tmp_path)), 0.25 * len(bill(tmp_path)))
    assert verify(tmp_path).mismatches == []


def test_the_jobs_that_a_failing_command_hands_back_are_not_charged(tmp_path):
    (batched(tmp_path) / "broken").touch()
    with pytest.raises(EvolveError, match="KeyError"):
        evolve.search(tmp_path, approve=True)
    (tmp_path / "broken").unlink()
    assert len(bill(tmp_path)) < 24
    assert evolve.search(tmp_path, approve=True).spent.rollouts == len(bill(tmp_path))


@pytest.mark.parametrize("cost", ["2.50", " $2.5", 2.5])
def test_a_cost_that_is_text_counts_against_the_cap(tmp_path, cost):
    audit = {"kind": "python", "worst_usd": 0.01}
    make_workspace(tmp_path, queue=[idea("good")], audit=audit, budget={"rollouts": 99, "usd": 10})
    agent = Agent(twist=lambda a, p, s, scores: {"scores": scores, "cost_usd": cost})
    assert evolve.search(tmp_path, audit=agent).spent.usd == 2.5 * len(agent.calls) == 10


@pytest.mark.parametrize("cost", [1e308, 10**400, -1, "2,50", "nan", float("inf"), True, [2]])
def test_a_cost_that_is_no_amount_is_refused_by_name(cost):
    outcome = scored("job", {"scores": {"errors": 1}, "cost_usd": cost})
    assert (outcome.gap, outcome.cost_usd) == (Gap.INVALID_COST, None)
    assert outcome.note.startswith(f"`cost_usd` was {cost!r:.40}")


@pytest.mark.parametrize(("score", "said"), [("0", "the text '0'"), ([0], r"\[0\]")])
def test_a_score_that_is_no_number_is_named_as_it_was_given(tmp_path, score, said):
    with pytest.raises(EvolveError, match=f"errors was {said}, not a number"):
        evolve.search(make_workspace(tmp_path, queue=[]), audit=lambda p, s: {"errors": score})
