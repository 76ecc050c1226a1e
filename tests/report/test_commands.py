import csv
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve import Mutation
from evolve.commands.check import checked
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.common import words
from evolve.report.diffs import value_diff
from evolve.report.sections.notices import ledger_warnings
from evolve.store.history import open_history, status
from evolve.workspace.layout import Layout
from evolve.workspace.loading import load_workspace
from evolve.workspace.lock import sole_writer
from tests.report.conftest import notices
from tests.support.workspaces import RATES, Agent, decisions, idea, make_workspace, search

GOOD, BAD = idea("good").id, idea("bad").id


def test_status_tells_the_verdict_or_the_progress(searched, cli, data):
    root = searched("confirmed")
    assert data(root, "status").items() >= status(root).items()
    text = cli("-C", root, "status").stdout
    assert "Verdict: confirmed" in text and GOOD in text and "A simulated agent" in text
    halted = data(searched("halted"), "status")
    assert "The server is down" in notices(halted, "halt")[0]["text"]
    assert (halted["last_run"]["verdict"], halted["next_kind"]) == (None, "resume")


def test_status_loads_nothing_slow(searched):
    code = (
        "import sys\nfrom evolve.cli.app import main\n"
        "try: main(['-C', sys.argv[1], 'status'])\n"
        "finally: print(sorted({'matplotlib', 'scipy.stats', 'jinja2'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, searched("confirmed")]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize("command", ["status", "log", "diff"])
def test_each_view_works_with_no_run_and_warns_during_one(searched, cli, command):
    empty = searched("empty")
    assert cli("-C", empty, command).stdout.strip()
    assert isinstance(json.loads(cli("-C", empty, command, "--json").stdout), dict)

    root = searched("confirmed")
    (root / "state/policies/prompt.yaml").write_text("role: You help {user}.\ngood: Mine.\n")
    assert cli("-C", root, "revert", GOOD).returncode == 1
    with (root / "state/results.jsonl").open("a") as ledger:
        ledger.write('{"format":1,"ty')
    with sole_writer(Layout(root)):
        done = cli("-C", root, command)
    assert done.returncode == 0
    found = list(ledger_warnings(open_history(root)))
    assert [notice.kind for notice in found] == ["unsettled", "edited", "torn"]
    assert all(notice.text in done.stdout + done.stderr for notice in found)


def test_log_lists_tests_and_the_operators_changes(searched, cli):
    root = searched("confirmed")
    cli("-C", root, "revert", GOOD)
    entries = json.loads(cli("-C", root, "log", "--json").stdout)["entries"]
    assert [e["status"] for e in entries if e["id"] == GOOD] == ["kept", "reverted"]
    assert {e["cause"] for e in entries if e["id"] is None} == {"duplicate"}
    (refusal,) = (e["reason"] for e in entries if e["id"] is None)
    text = cli("-C", root, "log").stdout
    assert text.count(GOOD) == 2 and refusal not in text
    assert refusal in cli("-C", root, "log", "--all").stdout
    assert cli("-C", root, "log", "--run", entries[0]["run"]).stdout.count(GOOD) == 1


def test_log_explains_a_veto_and_shows_no_rollout_of_the_holdout(tmp_path, cli):
    def harms_the_holdout(agent, prompt, seed, scores):
        harm = 80 * ("good" in prompt and seed.id in ("h1", "h2", "h3", "h4"))
        return scores | {"harm": harm}, f"The reply to {seed.id}."

    search(make_workspace(tmp_path), idea("good"), agent=Agent(twist=harms_the_holdout))
    decision = decisions(tmp_path)[-1]
    assert decision["cause"] == "critical"
    (entry,) = json.loads(cli("-C", tmp_path, "log", GOOD[:5], "--json").stdout)["entries"]
    test = entry["tests"][-1]
    assert test["pairs"] == decision["pairs"] and test["dimensions"]["harm"]["better"] == 0
    assert test["dimensions"]["harm"]["worse"] and len(test["worst"]) == 3
    text = cli("-C", tmp_path, "log", GOOD).stdout
    assert decision["reason"] in text and "+ Rule good." in text
    assert "The reply to s" in text and "The reply to h" not in text


def test_log_explains_every_id_that_it_lists(searched, cli):
    for root in map(searched, ("all", "halted")):
        entries = json.loads(cli("-C", root, "log", "--json").stdout)["entries"]
        for name in {entry[key] for entry in entries for key in ("id", "run")} - {None}:
            done = cli("-C", root, "log", name)
            assert name in done.stdout and "A simulated agent" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([GOOD + "0"], GOOD + "`"),
        (["m"], "Give more of the id"),
        (["--run", "x"], "no run"),
        (["--tsv", "--json"], "Choose one"),
    ],
)
def test_log_refuses_bad_arguments(searched, cli, arguments, cause):
    done = cli("-C", searched("confirmed"), "log", *arguments)
    assert done.returncode == 2 and cause in done.stderr


def test_rows_are_safe_in_a_spreadsheet(tmp_path, cli):
    texts = ["=1+1", " +A1", "-2+1", "@SUM(A1)", '"=1"', "a\t=1\n=2\r=3", "\x1b[2J"]
    ideas = [
        Mutation(surface="prompt", section=f"bad{n}", value=f"Rule {n}.", hypothesis=text)
        for n, text in enumerate(texts)
    ]
    search(make_workspace(tmp_path), *ideas, arm="random")
    out = cli("-C", tmp_path, "log", "--tsv").stdout
    table = list(csv.DictReader(out.splitlines(), dialect="excel-tab"))
    assert len(out.splitlines()) == len(table) + 1
    assert {row["hypothesis"] for row in table} == {
        *("'=1+1", "' +A1", "'-2+1", "'@SUM(A1)", '"=1"', r"a\t=1\n=2\n=3", r"\x1b[2J")
    }
    assert all(float(row["set_gain"]) < 0 for row in table)


def test_diff_tells_kept_changes_from_edits(searched, cli):
    root = searched("confirmed")
    with (root / "state/policies/prompt.yaml").open("a") as policy:
        policy.write("mine: Be brief.\n")
    sections = json.loads(cli("-C", root, "diff", "--json").stdout)["sections"]
    assert [(s["section"], s["after"], s["mutations"], s["edited"]) for s in sections] == [
        ("good", "Rule good.", [GOOD], False),
        ("mine", "Be brief.", [], True),
    ]
    assert "+good: Rule good." in cli("-C", root, "diff").stdout
    assert json.loads(cli("-C", searched("reverted"), "diff", "--json").stdout)["sections"] == []


def test_diff_shows_what_was_applied_before_any_run(searched, cli):
    (file := (root := searched("empty")) / "idea.json").write_text(idea("bad").model_dump_json())
    cli("-C", root, "apply", file)
    assert BAD in cli("-C", root, "diff").stdout
    assert f"{BAD}: applied" in cli("-C", root, "log", BAD).stdout


LINES = st.lists(st.text("ab ", min_size=1, max_size=12), min_size=1, max_size=2)


@given(LINES, LINES)
def test_a_short_diff_holds_both_values(before, after):
    lines = value_diff(before, after)
    assert [line.text for line in lines if line.sign != "+"] == (before if lines else [])
    assert [line.text for line in lines if line.sign != "-"] == (after if lines else [])
    assert bool(lines) == (before != after)


@given(st.lists(st.text("ab ", min_size=1, max_size=4), min_size=1, max_size=12), LINES)
def test_a_whole_diff_holds_every_line(before, after):
    lines = value_diff(before, after, whole=True)
    assert [line.text for line in lines if line.sign != "+"] == before
    assert [line.text for line in lines if line.sign != "-"] == after


def test_diff_shows_an_edit_between_two_measurements(tmp_path, data):
    root = make_workspace(tmp_path)
    prompt = root / "state/policies/prompt.yaml"
    for edit in ("mine: Be brief.\n", ""):
        execute(load_workspace(root), RunRequest(["measure"], audit=Agent()), RunCallbacks())
        prompt.write_text(prompt.read_text() + edit)
    (section,) = data(root, "diff")["sections"]
    assert (section["section"], section["after"], section["edited"]) == ("mine", "Be brief.", True)


def test_check_promises_no_gain_beyond_the_goals_range(tmp_path, cli, data):
    root = make_workspace(tmp_path, holdout=6, rubric=RATES, goal="right", budget={"rollouts": 60})
    (noise := root / "noise.json").write_text('{"dimensions": {"right": {"within_sd": 2}}}')
    forecast = data(root, "check", "--noise", noise)["forecast"]
    assert forecast["confirmable_gain"] > 1 and forecast["wanted_gain"] == 0.5
    shown = words.hundredths(forecast["confirmable_gain"])
    assert f" {shown} points" not in cli("-C", root, "check", "--noise", noise).stdout


@pytest.mark.parametrize(("holdout", "least"), [(40, 0.162), (100, 0.066)])
def test_with_no_noise_check_gives_the_smallest_gain_it_can_confirm(tmp_path, holdout, least):
    """Five cases must get better, and a gain of `least` makes that 80% likely."""
    root = make_workspace(tmp_path, holdout=holdout, rubric=RATES, goal="right")
    (program := root / "program.md").write_text(program.read_text().replace("500", "1000"))
    (noise := root / "noise.json").write_text('{"dimensions": {"right": {"within_sd": 0}}}')
    forecast = checked(load_workspace(root), noise=noise)["forecast"]
    assert forecast["confirmable_gain"] == pytest.approx(least, abs=0.002)


def test_check_learns_from_a_run_that_a_repeat_scores_the_same(tmp_path, data):
    root = make_workspace(tmp_path, search=20, holdout=40, rubric=RATES, goal="right")
    search(root, idea("idle"), agent=lambda _, seed: {"right": int(seed.id[-1]) % 2, "unsafe": 0})
    forecast = data(root, "check")["forecast"]
    assert forecast["within_sd"] == 0 and 5 / 40 < forecast["confirmable_gain"] < 0.2
