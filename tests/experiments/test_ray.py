"""Audits on a real Ray cluster, whose nodes are processes on this computer."""

import json
import os
import pickle
import signal
import subprocess
import sys

import pytest

from evolve import InputError
from evolve.audit.embedding import load_embedder
from evolve.commands.check import check_workspace
from evolve.common.protocol import Job
from evolve.measuring.auditors.base import Variant
from evolve.measuring.auditors.remote import RemoteAuditor, pack
from evolve.proof.verify import verify
from evolve.store.history import stored_rollouts
from evolve.workspace.loading import load_workspace
from tests.support.jobs import logged, survivors, until
from tests.support.ray_nodes import ON_LOOPBACK, Cluster, processes_in
from tests.support.workspaces import make_workspace, tree, worker_workspace

ON_RAY = {"executor": "ray", "concurrency": 4}
KILLS_ITS_ACTOR = """
import psutil
log("starts")
if LOG.read_text().count("starts") <= {times}:
    next(p for p in psutil.Process().parents() if p.cmdline()[0].startswith("ray::")).kill()
    sys.exit()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its nodes cannot read `cluster.hidden`, and log their calls in the folder above."""
    (hidden := tmp_path_factory.mktemp("cluster") / "workspaces").mkdir()
    variables = {"AGENT_LOG": str(hidden.parent / "calls.log"), "AGENT_SECONDS": "0.1"}
    with Cluster(hidden, variables) as cluster:
        cluster.add_node("stays")
        yield cluster


def start(root, env, command="run"):
    approve = ("--approve", check_workspace(root)["contract"])
    line = [sys.executable, "-m", "evolve", "-C", root, command, "--json", *approve]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(line, env=os.environ | env, text=True, start_new_session=True, **pipes)


@pytest.mark.slow
def test_on_a_cluster(cluster, cli, monkeypatch, subtests):
    """One test, so that parallel test processes do not each start a cluster."""
    monkeypatch.setenv("SERVICE_PASS", "hunter2-hunter2")
    # The first counts its losses, so it runs before a dead node can add one.
    losses = lose_actors_as_they_start, lose_a_node, kill_the_run
    for case in (*losses, run_a_built_in_audit, refuse_what_cannot_run):
        with subtests.test(case.__name__):
            (cluster.hidden.parent / "calls.log").write_text("")
            case(cluster, cluster.hidden / case.__name__, cli)


def lose_a_node(cluster, root, _):
    log, settings = cluster.hidden.parent, ON_RAY | {"resources": {"cpus": 0.5}}
    worker_workspace(root, audit=settings, credentials=["SERVICE_PASS"])
    cluster.add_node("dies")
    with start(root, cluster.env) as run:
        until(lambda: len(logged(log, "dies")) > 10 or run.poll() is not None)
        cluster.kill_node("dies")
        printed, said = run.communicate()
    assert run.returncode == 0, said
    result = json.loads(printed)
    assert result["verdict"] == "confirmed"
    assert verify(root).mismatches == []
    rollouts = list(stored_rollouts(root))
    assert result["spent"]["void"] > 0 and not any(rollout.gap for rollout in rollouts)
    assert any("[SERVICE_PASS]" in rollout.note for rollout in rollouts)
    assert not any(b"hunter2" in content for content in tree(root).values())
    jobs = [line.split()[1] for line in logged(log, "-gate-")]
    assert len(set(jobs)) == len(jobs) <= result["spent"]["rollouts"]
    assert survivors(log) == []


def lose_actors_as_they_start(cluster, folder, _):
    for times, returncode in ((2, 0), (99, 1)):
        (cluster.hidden.parent / "calls.log").write_text("")
        root = worker_workspace(folder / str(times), audit=ON_RAY | {"concurrency": 1})
        agent, misdeed = root / "agent.py", KILLS_ITS_ACTOR.format(times=times)
        agent.write_text(agent.read_text().replace("def rollout(", misdeed + "def rollout(", 1))
        with start(root, cluster.env, "measure") as run:
            said = run.communicate()[1]
        assert run.returncode == returncode, said
        assert ("Ray lost its node or actor" in said) == bool(returncode)
        assert "packages" not in said


def kill_the_run(cluster, root, _):
    worker_workspace(root, audit=ON_RAY | {"workers": False})
    (root / "state/seeds/search/0.md").write_text("hang")
    for stop in (signal.SIGTERM, signal.SIGKILL):
        (cluster.hidden.parent / "calls.log").write_text("")
        with start(root, cluster.env) as run:
            until(lambda: logged(cluster.hidden.parent, "grandchild"))
            run.send_signal(stop)
            said = run.communicate()[1]
        assert survivors(cluster.hidden.parent) == []
        assert "Traceback" not in said
        assert stop == signal.SIGKILL or "to resume" in said


def run_a_built_in_audit(cluster, root, cli):
    cli("init", root, "--template", "inspect")
    load_embedder("all-MiniLM-L6-v2")  # the nodes can download nothing
    program = root / "program.md"
    program.write_text(program.read_text().replace("concurrency: 8", "executor: ray"))
    with start(root, cluster.env, "measure") as run:
        said = run.communicate()[1]
    assert run.returncode == 0, said
    rollouts = list(stored_rollouts(root))
    assert {rollout.scores["includes"] for rollout in rollouts} == {0, 1}
    assert all((root / rollout.log).stat().st_size for rollout in rollouts)


def refuse_what_cannot_run(cluster, folder, _):
    gpu = worker_workspace(folder / "gpu", audit=ON_RAY | {"resources": {"gpus": 1}})
    unpinned = worker_workspace(folder / "unpinned", audit=ON_RAY)
    (unpinned / "helper.py").touch()
    (unpinned / "agent.py").write_text("import helper")
    for root, cause in ((gpu, "and 0 GPUs"), (unpinned, "only pinned files")):
        with start(root, cluster.env) as run:
            said = run.communicate()[1]
        assert run.returncode
        assert cause in said
        assert not (root / "state/rollouts").exists()


@pytest.mark.slow
def test_with_no_cluster_one_is_started_and_ended(tmp_path):
    env = ON_LOOPBACK | {"RAY_ADDRESS": "local", "AGENT_LOG": str(tmp_path / "calls.log")}
    env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # keeps it on loopback
    with start(worker_workspace(tmp_path, "async", audit=ON_RAY), env) as run:
        printed, said = run.communicate()
    assert json.loads(printed)["verdict"] == "confirmed", said
    assert until(lambda: not processes_in([run.pid]))
    assert survivors(tmp_path) == []


def test_a_remote_auditor_gets_the_pinned_files_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_LOG", str(tmp_path / "calls.log"))
    root = worker_workspace(
        tmp_path / "w", audit={"run": ["./go.sh"], "pins": ["../lib", "agent.py"]}
    )
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/python").write_text(sys.executable)
    (root / "go.sh").write_text('#!/bin/sh\nexec "$(cat ../lib/python)" agent.py\n')
    (root / "go.sh").chmod(0o755)
    (root / ".env").write_text("# private\n")
    workspace, remote = load_workspace(root), RemoteAuditor()
    parcel = pack(workspace)
    root.rename(tmp_path / "gone")
    assert remote.open(parcel) is None
    order = Variant(workspace.policy), Job(id="j", seed="s0", text="Hello")
    reply = pickle.loads(remote.run(pickle.dumps(order)))
    remote.close()
    assert "['.evolve', 'agent.py', 'go.sh', 'program.md', 'state']" in reply.outcome.note


def test_a_python_audit_cannot_go_to_ray(tmp_path):
    with pytest.raises(InputError) as error:
        load_workspace(make_workspace(tmp_path, audit={"kind": "python", "executor": "ray"}))
    assert error.value.key == "audit.executor"
