"""Long-lived workers: a policy with each job, and what a crash, a hang or a bad line costs."""

import sys

import pytest

import evolve
from evolve import EvolveError, InputError
from evolve.common.protocol import Gap
from evolve.measuring.auditors import pool
from evolve.proof.verify import verify
from evolve.workspace.loading import load_workspace
from tests.support.jobs import auditing, logged, survivors, until
from tests.support.workspaces import command_workspace, worker_workspace

# A worker with no `run_audit`. It answers each job with the line that the job's text holds.
ECHO = """
import json, os, sys
def send(line):
    with open(os.environ["EVOLVE_OUTPUT"], "ab") as output:
        output.write(line.encode() + b"\\r\\n\\n")
send('\\ufeff{"ready": true}')
for job in map(json.loads, sys.stdin):
    send(job["text"].replace("ID", job["id"]))
"""


@pytest.mark.parametrize(("kind", "most_starts"), [("plain", 3), ("async", 1)])
def test_a_search_starts_the_agent_once_a_worker(tmp_path, kind, most_starts):
    worker_workspace(tmp_path, kind, audit={"concurrency": 3})
    result = evolve.search(tmp_path, approve=True, seed=0)
    assert (result.verdict, verify(tmp_path).mismatches) == ("confirmed", [])
    assert len(logged(tmp_path, "-gate-")) == result.spent.rollouts
    assert 1 <= len(logged(tmp_path, "started")) <= most_starts
    assert survivors(tmp_path) == []


def test_async_rollouts_run_side_by_side_each_under_its_own_policy(tmp_path):
    with auditing(worker_workspace(tmp_path, "async")) as submit:
        jobs = {name: submit("meet 4", name) for name in "abcd"}
        assert all(f"['{name}']" in job.result().note for name, job in jobs.items())
    assert len(logged(tmp_path, "started")) == 1


def test_a_crash_costs_only_the_jobs_on_that_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_PASS", "hunter2-hunter2")
    with auditing(
        worker_workspace(tmp_path, "async", audit={"batch": 2, "concurrency": 2})
    ) as submit:
        beside = submit("meet 9")
        until(lambda: logged(tmp_path, "meeting"))
        assert (beside.done(), submit("crash").result().gap) == (False, Gap.CRASH)
        assert "status 7. boom with [SERVICE_PASS]" in beside.result().note
        assert submit("fine").result().scores


def test_a_hung_worker_is_killed_and_replaced_while_the_others_go_on(tmp_path):
    with auditing(worker_workspace(tmp_path, audit={"timeout": 1.5})) as submit:
        hung = submit("hang")
        [line] = until(lambda: logged(tmp_path, "grandchild"))
        assert submit("fine").result().scores
        assert hung.result().gap == Gap.TIMEOUT
        (tmp_path / "calls.log").write_text(line + "\n")
        assert survivors(tmp_path) == []
        assert [bool(job.result().scores) for job in map(submit, "ab")] == [True, True]


def test_an_async_job_is_cancelled_at_its_timeout(tmp_path):
    with auditing(worker_workspace(tmp_path, "async", audit={"timeout": 1})) as submit:
        assert submit("stall").result().gap == Gap.TIMEOUT
        assert logged(tmp_path, "cancelled")
        assert submit("fine").result().scores


@pytest.mark.parametrize(("kind", "text"), [("plain", "raise"), ("async", "exit")])
def test_a_rollout_that_raises_is_a_gap_and_its_worker_lives_on(tmp_path, kind, text):
    with auditing(worker_workspace(tmp_path, kind)) as submit:
        assert submit(text).result().gap == Gap.UNSCORED
        assert submit("read").result().scores
        assert submit("x" * 300_000 + "\ud83d").result().scores
    assert len(logged(tmp_path, "started")) == 1


@pytest.mark.parametrize(
    ("line", "gap", "said"),
    [
        ('{"id": "ID", "scores": {"errors": 1}}', Gap.WRONG_RECEIPT, "`loaded.prompt` is missing"),
        ('{"id": "ID", "scores": {"a": 1}, "loaded": {"prompt": "0"}}', Gap.WRONG_RECEIPT, "is 0"),
        ('{"id": "ID", "scores": null, "started": false, "note": "é"}', Gap.UNSCORED, "é"),
        ("Done!", Gap.CRASH, "not a JSON object with an `id`"),
        ('{"scores": {}}', Gap.CRASH, "not a JSON object with an `id`"),
    ],
)
def test_a_bad_answer_is_a_gap_that_says_why(tmp_path, line, gap, said):
    # The wrapper closes descriptors, as `npm run` does.
    wrapper = "import subprocess, sys; subprocess.run([sys.executable, '-S', 'agent.py'])"
    worker_workspace(tmp_path, audit={"run": [sys.executable, "-S", "-c", wrapper]})
    (tmp_path / "agent.py").write_text(ECHO)
    with auditing(tmp_path) as submit:
        outcome = submit(line).result()
    assert outcome.gap == gap
    assert said in outcome.note


def test_a_command_that_is_no_worker_is_refused_before_any_rollout(tmp_path):
    command_workspace(tmp_path / "old", audit={"workers": True})
    worker_workspace(tmp_path / "early", "early")
    for name, cause in (("old", "EVOLVE_PROMPT_OVERRIDE"), ("early", "inside the rollout")):
        with pytest.raises(EvolveError, match=rf"(?s)could not start.*{cause}.*workers: false"):
            evolve.search(tmp_path / name, approve=True)
        assert not (tmp_path / name / "state/rollouts").exists()


def test_a_worker_that_cannot_be_replaced_costs_nothing_and_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "RETRY_SECONDS", 0.3)
    with auditing(worker_workspace(tmp_path)) as submit:
        (tmp_path / "refuse").touch()
        submit("crash").result()
        refused = submit("fine").result()
        assert (refused.gap, refused.cost_usd) == (Gap.CRASH, 0)
        assert "the database is down" in refused.note
        (tmp_path / "refuse").unlink()
        assert until(lambda: submit("fine").result().scores)


def test_where_rollouts_run_is_no_part_of_the_epoch(tmp_path):
    elsewhere = {"workers": False, "executor": "ray", "resources": {"cpus": 2}}
    roots = worker_workspace(tmp_path / "a"), worker_workspace(tmp_path / "b", audit=elsewhere)
    here, there = map(load_workspace, roots)
    assert (here.epoch == there.epoch, here.hash == there.hash) == (True, False)


def test_renamed_variables_are_refused_with_workers(tmp_path):
    with pytest.raises(InputError, match="workers: false"):
        load_workspace(worker_workspace(tmp_path, audit={"env": {"prompt": "OTHER"}}))
