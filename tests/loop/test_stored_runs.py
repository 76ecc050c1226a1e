"""Runs in each stored format: each opens, verifies, resumes and repeats."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

import evolve
from evolve.events.records import Cause, RunVerdict
from evolve.proof.rules import RULES
from evolve.proof.verify import verify
from evolve.store.history import results, stored_rollouts
from tests.support.workspaces import rows

SAMPLES = Path(__file__).parents[1] / "fixtures" / "runs-v1"
NAMES = sorted(path.parent.name for path in SAMPLES.glob("*/program.md"))
simulated = runpy.run_path(str(SAMPLES / "agent.py"))["simulated"]


def copied(name, tmp_path):
    return shutil.copytree(SAMPLES / name, tmp_path / name)


def test_the_samples_hold_every_kind_of_verdict_and_arm():
    found = [row for name in NAMES for row in rows(SAMPLES / name, "results")]
    causes = {row["decision"]["cause"] for row in found if row["type"] == "verdict"}
    assert causes == set(get_args(Cause))
    ends = [row for row in found if row["type"] == "arm_finished"]
    assert {row["verdict"] for row in ends} == set(get_args(RunVerdict))
    assert {row["arm"] for row in ends} >= {"gate", "never", "random", "replicate"}


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_opens_and_verifies(name, tmp_path, cli):
    root = copied(name, tmp_path)
    tested = [row["mutation"] for row in rows(root, "results", "trial_opened") if row["mutation"]]
    for command in (["status"], ["log", "--all"], ["log", tested[0]], ["diff"], ["verify"]):
        done = cli("-C", root, *command)
        assert (done.returncode, done.stderr) == (0, "")
    assert verify(root).verdicts >= len(rows(root, "results", "verdict"))


@pytest.mark.parametrize(
    ("name", "rule", "weakened"),
    [
        ("noisy", "sequential", {"veto": 99, "suspect": 99}),
        ("noisy", "sequential", {"loss_aversion": 0}),
        ("noiseless", "exact", {"loss_aversion": 0}),
    ],
)
def test_a_sample_stops_verifying_when_part_of_its_rule_changes(name, rule, weakened, monkeypatch):
    monkeypatch.setitem(
        RULES, rule, replace(RULES[rule], gate=replace(RULES[rule].gate, **weakened))
    )
    assert verify(SAMPLES / name).mismatches


def test_the_report_of_a_sample_shows_its_arms(tmp_path, cli):
    root = copied("arms", tmp_path)
    assert cli("-C", root, "report").returncode == 0
    page = (root / "report.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("confirmed", "never", "random", "prompt.good1"))


@pytest.mark.parametrize(
    "name",
    ["killed-in-test", "killed-in-holdout", pytest.param("router-killed", marks=pytest.mark.slow)],
)
def test_a_killed_sample_resumes_and_pays_for_nothing_twice(name, tmp_path):
    root = copied(name, tmp_path)
    (before,) = results(root)
    result = evolve.search(root, audit=None if "router" in name else simulated(3, seed=1))
    assert (before["state"], result.run) == ("interrupted", before["run"])
    assert (result.verdict, len(result.kept), result.spent.lost) == ("confirmed", 1, 1)
    (file,) = root.glob(f"state/rollouts/{result.run}-gate.jsonl")
    planned = [(r.purpose, r.trial, r.slot) for r in stored_rollouts(file) if r.slot is not None]
    assert len(planned) == len(set(planned))
    assert verify(root).mismatches == []


def steps(root):
    """Every row in order, less the clock and the names that differ from run to run."""
    files = [*root.glob("state/*.jsonl"), *root.glob("state/rollouts/*.jsonl")]
    found = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    telling = ("arm", "type", "id", "status", "seed", "on", "slot", "policy", "scores", "verdict")
    return [
        [row.get(key) for key in telling]
        + [row.get("plan", {}).get(key) for key in ("seeds", "weights", "looks")]
        + [row.get("decision", {}).get(key) for key in ("cause", "pairs")]
        for row in sorted(found, key=lambda row: row["seq"])
    ]


def test_with_one_slot_and_one_seed_single_decides_as_the_first_release_did(tmp_path):
    ledger = shutil.ignore_patterns("rollouts", "baseline.*", "results.*", "mutations.*")
    root = shutil.copytree(SAMPLES / "arms", tmp_path / "w", ignore=ledger)
    (root / "state/policies/prompt.yaml").write_text("role: You sort the post.\n")
    program = root / "program.md"
    program.write_text(program.read_text().replace("goal:", "promotion: {keep: single}\ngoal:"))
    evolve.search(root, audit=simulated(7), arm="all", seed=3)
    assert steps(root) == steps(SAMPLES / "arms")


@pytest.mark.parametrize("name", ["noisy", "noiseless"])
def test_a_sample_that_kept_a_set_opens_and_verifies(name, tmp_path, cli):
    root = shutil.copytree(SAMPLES.with_name("runs-v2") / name, tmp_path / name)
    (kept, *_) = (row["members"] for row in rows(root, "results", "verdict") if row["members"])
    for command in (["status"], ["log", "--all"], ["log", kept[0]], ["diff"], ["verify"]):
        done = cli("-C", root, *command)
        assert (done.returncode, done.stderr) == (0, "")
    assert verify(root).verdicts >= 2


def test_a_sample_that_was_killed_in_the_test_of_a_set_resumes(tmp_path):
    root = shutil.copytree(SAMPLES.with_name("runs-v2") / "killed-in-test", tmp_path / "w")
    (opened,) = rows(root, "results", "trial_opened")
    result = evolve.search(root, audit=simulated(3, seed=1))
    assert (result.run, result.verdict) == (opened["run"], "confirmed")
    assert {member["id"] for member in opened["members"]} <= {each.id for each in result.kept}
    assert verify(root).mismatches == []


def test_samples_of_comparisons_and_trims_open_and_verify(tmp_path, cli):
    root = shutil.copytree(SAMPLES.with_name("runs-v2") / "inquiries", tmp_path / "w")
    runs = [row["run"] for row in rows(root, "results", "run_started")]
    reports = (cli("-C", root, "report", "--run", run, "--json").stdout for run in runs)
    verdicts = ["better", "worse", "worse", "equivalent", "inconclusive", "would_trim", "trimmed"]
    assert [json.loads(report)["verdict"] for report in reports] == verdicts
    for command in (["status"], ["log", "--all"], ["diff"], ["verify"]):
        done = cli("-C", root, *command)
        assert (done.returncode, done.stderr) == (0, "")
    assert verify(root).verdicts >= len(runs)


def test_a_sample_that_was_killed_in_a_trim_resumes(tmp_path):
    root = shutil.copytree(SAMPLES.with_name("runs-v2") / "killed-in-trim", tmp_path / "w")
    (weighed,) = rows(root, "results", "weighed")
    found = evolve.trim(root, audit=simulated(3, seed=1), tolerance=8)
    assert (found["run"], found["verdict"]) == (weighed["run"], "trimmed")
    assert "good" in found["kept"] and verify(root).mismatches == []
