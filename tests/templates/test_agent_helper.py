import json
import os
import shutil
import subprocess
import sys

import pytest

from evolve import agent
from evolve.policy import SURFACES, Policy, write_overrides

AGENT = """
from helper import run_audit

def rollout(policy, job):
    if job["text"] == "crash":
        raise KeyError("lost")
    if job["text"] == "bare":
        return {"length": 1}
    length = float("nan") if job["text"] == "nan" else len(policy["prompt"].pop("a"))
    return {"scores": {"length": length}, "note": " ".join(policy)}

run_audit(rollout)
"""


@pytest.fixture
def start(tmp_path):
    """Runs an agent that has a copy of the helper and no packages at all."""
    shutil.copy(agent.__file__, tmp_path / "helper.py")
    (tmp_path / "main.py").write_text(AGENT)
    jobs = [{"id": text, "text": text} for text in ("é", "crash", "nan", "bare", "last")]
    (tmp_path / "request").write_text(json.dumps(jobs, ensure_ascii=False), encoding="utf-8")
    files = {"EVOLVE_REQUEST": "request", "EVOLVE_OUTPUT": "output", "LC_ALL": "C"}

    def run(variables):
        command, env = [sys.executable, "-S", "main.py"], os.environ | files | variables
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=False)

    return run


def test_each_job_gets_the_policy_and_a_receipt_and_a_failure_is_a_gap(start, tmp_path):
    snapshot = write_overrides(Policy(prompt={"a": "Sé"}), tmp_path / "policy")
    assert start(snapshot.variables).returncode == 0
    lines = [json.loads(line) for line in (tmp_path / "output").read_text().splitlines()]
    assert [line["scores"] for line in lines] == [{"length": 2}, None, None, None, {"length": 2}]
    assert all(line["loaded"] == snapshot.receipt for line in lines)
    assert lines[0]["note"].split() == list(SURFACES)
    assert lines[1]["note"] == "KeyError: 'lost'"


@pytest.mark.parametrize("path", ["", "gone.json", "request", "main.py"])
def test_under_strict_a_bad_file_ends_the_process(start, tmp_path, path):
    done = start({"EVOLVE_PROMPT_OVERRIDE": path, "EVOLVE_PROMPT_STRICT": "1"})
    assert done.returncode == 1
    assert done.stderr.startswith(b"EVOLVE_PROMPT_OVERRIDE: ")
    assert not (tmp_path / "output").read_text()


def test_without_strict_a_bad_file_is_reported_and_gets_no_receipt(monkeypatch, capsys):
    monkeypatch.setenv("EVOLVE_PROMPT_OVERRIDE", "gone.json")
    policy, loaded = agent.load_policy()
    assert (policy["prompt"], loaded) == ({}, {})
    assert "is ignored" in capsys.readouterr().err
