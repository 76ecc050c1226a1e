"""Two variants are compared with no arm, whatever the kind of audit. The models are scripted."""

import random
import sys
from contextlib import closing

import pytest

from evolve.common.protocol import Job
from evolve.engine.budget import Budget
from evolve.engine.dispatch import Dispatcher, Work
from evolve.events.records import Rollout
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order, RolloutRunner, open_auditor
from evolve.proof.comparison import Comparison
from evolve.proof.final_test import FINAL
from evolve.proof.plans import sizes_of
from evolve.proof.rules import Question
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatServer
from tests.support.oracle import write_oracle_workspace
from tests.support.workspaces import Agent, command_workspace, idea, make_workspace


def compare(workspace, before, after, function=None):
    seeds = [seed.id for seed in workspace.seeds.search]
    question = Question(before.policy.hash, after.policy.hash, seeds, 40, sizes_of(workspace))
    sides = (Order(variant, "trial", "") for variant in (before, after))
    plan = FINAL.plan(question, random.Random(0))
    pairs = Comparison(plan, *sides, workspace.objective, workspace.epoch)
    budget = Budget(workspace.contract.budget, worst=0, slots=2)

    def record(event):
        budget.apply(event)
        if isinstance(event, Rollout):
            pairs.put(event.slot, event)

    def next_work(affordable):
        orders, first = pairs.orders(1), budget.rollouts
        return Work(lambda: runner.measure(orders, first)) if orders else None

    with closing(open_auditor(workspace, function)) as auditor:
        runner = RolloutRunner(workspace, auditor, workspace.epoch, "job", "0")
        dispatcher = Dispatcher(budget, record, sync=lambda: None)
        while not (decision := pairs.decision()):
            dispatcher.fill(next_work)
            dispatcher.collect()
    return decision


@pytest.mark.slow
def test_two_policies_under_a_function_and_under_a_command(tmp_path):
    for root, function in (
        (make_workspace(tmp_path / "function"), Agent()),
        (command_workspace(tmp_path / "command"), None),
    ):
        workspace = load_workspace(root)
        plain, tuned = Variant(workspace.policy), Variant(idea("good").apply(workspace.policy))
        assert compare(workspace, plain, tuned, function).cause == "gain"
        assert compare(workspace, tuned, plain, function).cause == "no_gain"


@pytest.mark.slow
def test_another_models_gain_is_measured_and_earns_no_keep(tmp_path, monkeypatch):
    with ChatServer(lambda r: "Thursday." if r.model == "large" else "No idea.") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        root = write_oracle_workspace(tmp_path, seed={"expect": {"contains": "Thursday"}})
        workspace = load_workspace(root)
        larger = Variant(workspace.policy, {"target": server.model("large")})
        decision = compare(workspace, Variant(workspace.policy), larger)
    assert (decision.keep, decision.estimate.gain) == (False, 1)
    assert decision.cause == "incomplete"


def test_a_command_gives_results_while_its_batch_still_runs(tmp_path):
    script = (
        "import json, os, time\n"
        "jobs = json.load(open(os.environ['EVOLVE_REQUEST']))\n"
        "for job in jobs:\n"
        "    while job is jobs[-1] and not os.path.exists('go'):\n"
        "        time.sleep(0.01)\n"
        "    with open(os.environ['EVOLVE_OUTPUT'], 'a') as out:\n"
        "        print(json.dumps({'id': job['id'], 'scores': {'errors': 1}}), file=out)\n"
    )
    audit = {"run": [sys.executable, "-c", script], "batch": 3, "receipts": False, "timeout": 60}
    workspace = load_workspace(command_workspace(tmp_path, audit=audit))
    with closing(open_auditor(workspace)) as auditor:
        jobs = [Job(id=name, seed="s", text="Hello.") for name in "abc"]
        outcomes = auditor.run(Variant(workspace.policy), jobs)
        first = next(outcomes)
        (tmp_path / "go").touch()
        assert [(each.id, each.gap) for each in (first, *outcomes)] == [(n, None) for n in "abc"]
