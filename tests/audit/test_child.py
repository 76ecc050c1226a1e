"""`python -m evolve.audit` as a process. The model is scripted."""

import json
import os
import subprocess
import sys
import threading

import pytest

from evolve.common.protocol import OUTPUT_FD, Gap, Outcome
from evolve.policy import Policy, write_overrides
from evolve.workspace.approval import require_approval
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatServer, Reply
from tests.support.oracle import job_for, write_oracle_workspace
from tests.support.warm import run_module

CHILD = [sys.executable, "-m", "evolve.audit"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}


@pytest.fixture
def root(tmp_path):
    policies = write_oracle_workspace(tmp_path) / "state" / "policies"
    policies.mkdir()
    (policies / "prompt.yaml").write_text("a: Live prompt.\n")
    (policies / "tool_descriptions.yaml").write_text("wipe: {hints: [Live hint.]}\n")
    return tmp_path


@pytest.mark.slow
def test_one_child_serves_concurrent_jobs_with_a_policy_each_until_stdin_closes(root):
    workspace = load_workspace(root)
    together, stuck = threading.Barrier(3, timeout=120), threading.Event()

    def script(request):
        if request.system == "Hang.":
            stuck.set()
            return Reply("Late.", delay=600)
        together.wait()
        return request.system

    def job(name):
        return job_for(workspace, workspace.seeds.search[0], {"prompt": {"a": name}}, id=name)

    broken = job("broken")
    broken.overrides["EVOLVE_PROMPT_OVERRIDE"] = str(root / "gone.json")
    reading, writing = os.pipe()
    with ChatServer(script) as server, os.fdopen(reading, encoding="utf-8") as answers:
        env = os.environ | server.env | {OUTPUT_FD: str(writing), "LC_ALL": "C"}
        with subprocess.Popen(
            [*CHILD, "--serve"],
            cwd=root,
            env=env,
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            **PIPES,
        ) as child:
            os.close(writing)
            assert json.loads(answers.readline()) == {"ready": True}
            for sent in (broken, *map(job, ("Uno.", "Två.", "三.", "Hang."))):
                print(sent.model_dump_json(), file=child.stdin, flush=True)
            got = [Outcome.model_validate_json(answers.readline()) for _ in range(4)]
            assert stuck.wait(120)
            stdout, _ = child.communicate(timeout=120)
    assert (child.returncode, stdout) == (0, "")
    outcomes = {outcome.id: outcome for outcome in got}
    assert outcomes.pop("broken").gap is Gap.WRONG_RECEIPT
    for name, outcome in outcomes.items():
        assert outcome.note.endswith(f"Answer: {name}")
        assert outcome.loaded == write_overrides(Policy(prompt={"a": name}), root / "x").receipt
    assert not any("Live" in json.dumps(request.body) for request in server.requests)


def by_hand(root, env):
    return run_module("evolve.audit", cwd=root, env=env)


@pytest.mark.slow
def test_by_hand_it_lays_the_overrides_over_the_live_policy(root):
    (root / "mine.json").write_text('{"a": "Overridden."}')
    with ChatServer() as server:
        assert "evolve measure" in by_hand(root, server.env).stderr and not server.requests
        workspace = load_workspace(root)
        require_approval(workspace.layout, workspace.hash, workspace.hash)
        done = by_hand(root, server.env | {"EVOLVE_PROMPT_OVERRIDE": "mine.json"})
    (outcome,) = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, outcome["id"], list(outcome["loaded"])) == (0, "s", ["prompt"])
    assert server.requests[0].system == "Overridden."
    assert "Live hint." in server.requests[0].tools["wipe"]["description"]


def test_by_hand_a_bad_file_fails_under_strict(root):
    (root / "mine.json").write_text('{"a": ')
    done = by_hand(root, {"EVOLVE_PROMPT_OVERRIDE": "mine.json", "EVOLVE_PROMPT_STRICT": "1"})
    assert (done.returncode, done.stdout) == (2, "")
    assert "mine.json" in done.stderr
    assert "Traceback" not in done.stderr
