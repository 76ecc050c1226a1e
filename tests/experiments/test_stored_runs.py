"""Runs in each stored format: each opens and verifies, and a new run goes on from it."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

import evolve
from evolve.events.records import Cause, RunVerdict
from evolve.policy import load_policy
from evolve.proof.rulebook import TESTS
from evolve.proof.verify import verify
from evolve.store.history import open_history, results
from tests.support.workspaces import idea, proposing, rows

SAMPLES = Path(__file__).parents[1] / "fixtures" / "runs-v1"
NAMES = sorted(path.parent.name for path in SAMPLES.glob("*/program.md"))
simulated = runpy.run_path(str(SAMPLES / "agent.py"))["simulated"]


def copied(name, tmp_path):
    return shutil.copytree(SAMPLES / name, tmp_path / name)


def test_the_samples_hold_every_kind_of_verdict_and_arm():
    found = [row for name in NAMES for row in rows(SAMPLES / name, "results")]
    causes = {row["decision"]["cause"] for row in found if row["type"] == "verdict"}
    assert causes == set(get_args(Cause)) - {"label"}
    ends = [row for row in found if row["type"] == "arm_finished"]
    assert {row["verdict"] for row in ends} == set(get_args(RunVerdict)) - {"inconclusive"}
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
        TESTS, rule, replace(TESTS[rule], gate=replace(TESTS[rule].gate, **weakened))
    )
    assert verify(SAMPLES / name).mismatches


def test_the_report_of_a_sample_shows_its_arms(tmp_path, cli):
    root = copied("arms", tmp_path)
    assert cli("-C", root, "report").returncode == 0
    page = (root / "report.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("confirmed", "never", "random", "prompt.good1"))


@pytest.mark.parametrize(
    "name", ["runs-v1/killed-in-test", "runs-v1/killed-in-holdout", "runs-v2/killed-in-test"]
)
def test_a_new_run_goes_on_from_the_champion_of_a_killed_sample(name, tmp_path):
    root = shutil.copytree(SAMPLES.parent / name, tmp_path / "w")
    (before,), champion = results(root), load_policy(root / "state/policies")
    result = evolve.search(root, audit=simulated(3, seed=1))
    assert [run["state"] for run in (before, *results(root))] == [
        "interrupted",
        "abandoned",
        "finished",
    ]
    assert rows(root, "results", "run_started")[-1]["policy"]["prompt"] == champion.prompt
    assert any(section.startswith("good") for section in result.champion.prompt)
    assert verify(root).mismatches == []


@pytest.mark.parametrize("name", ["noisy", "noiseless"])
def test_a_sample_that_kept_a_set_opens_and_verifies(name, tmp_path, cli):
    root = shutil.copytree(SAMPLES.with_name("runs-v2") / name, tmp_path / name)
    (kept, *_) = (row["members"] for row in rows(root, "results", "verdict") if row["members"])
    for command in (["status"], ["log", "--all"], ["log", kept[0]], ["diff"], ["verify"]):
        done = cli("-C", root, *command)
        assert (done.returncode, done.stderr) == (0, "")
    assert verify(root).verdicts >= 2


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
    found = evolve.trim(root, audit=simulated(3, seed=1), tolerance=8, yes=True)
    assert (found["run"], found["verdict"]) == (weighed["run"], "trimmed")
    assert "good" in found["kept"] and verify(root).mismatches == []


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("rounds", ["confirmed"]),
        ("labels", ["confirmed"]),
        ("pipeline", ["confirmed"]),
        ("unproved", ["unchanged", "unchanged"]),
    ],
)
def test_a_sample_of_a_search_in_rounds_opens_and_verifies(name, verdicts, tmp_path, cli):
    root = shutil.copytree(SAMPLES.with_name("runs-v3") / name, tmp_path / name)
    runs = results(root)
    assert [run["verdict"] for run in runs] == verdicts
    assert bool(runs[0]["unproved"]) == (name == "unproved")
    for command in (["status"], ["log", "--all"], ["report", "--run", runs[0]["run"]], ["verify"]):
        done = cli("-C", root, *command)
        assert (done.returncode, done.stderr) == (0, "")


def test_a_sample_that_was_killed_in_a_round_resumes(tmp_path):
    root = shutil.copytree(SAMPLES.with_name("runs-v3") / "killed-in-round", tmp_path / "w")
    (before,) = results(root)
    result = evolve.search(root, audit=simulated(3, seed=1), propose=proposing(idea("good2")))
    assert (result.run, result.verdict) == (before["run"], "confirmed")
    assert verify(root).mismatches == []


def test_harm_that_format_2_recorded_only_in_words_is_read_as_data():
    history = open_history(SAMPLES.with_name("runs-v2") / "noisy")
    dropped = [row.event for row in history.rows("mutations", ("screened",))]
    assert {event.id: event.harm for event in dropped if event.harm} == {
        idea("unsafe1").id: "critical"
    }
