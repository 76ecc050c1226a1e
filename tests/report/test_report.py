import json
import re

import pytest

from evolve.report import words
from evolve.report.arms import arm_stories
from evolve.report.levels import levels
from evolve.report.tally import tally_of
from evolve.store.history import open_history, results
from evolve.workspace.layout import Layout
from evolve.workspace.lock import sole_writer
from tests.support.workspaces import Agent, idea, make_workspace, rows, search


def test_it_opens_with_the_holdout_gain_and_its_caveats(searched, report):
    parts = report(root := searched("confirmed"))
    found = results(root)[0]["holdout"]["goal"]["estimate"]
    gain, low, high = (words.number(found[key], True) for key in ("gain", "low", "high"))
    assert list(parts)[:-1] == [
        *("answer", "path", "kept", "rejected", "cases", "dimensions"),
        *("seeds", "gaps", "holdout", "contract"),
    ]
    assert "The agent got better" in parts["answer"]
    assert f"Holdout gain {gain} 90% interval {low} to {high}" in parts["answer"]
    assert "errors fell from" in parts["answer"]
    assert "Cost Unknown" in parts["answer"]
    assert "A simulated agent" in parts["answer"]
    assert "chatter got worse" in parts["answer"]


def test_it_shows_what_was_kept_and_what_was_not(searched, report):
    parts = report(root := searched("confirmed"))
    assert "Rule good." in parts["kept"] and "May help." in parts["kept"]
    assert "fresh pairs on the holdout" in parts["kept"]
    assert idea("bad").id in parts["rejected"] and idea("bad").id not in parts["kept"]
    assert re.search(r"Duplicate [^\d]+ 1 ", parts["rejected"])
    assert parts["gaps"].endswith(f"Unscored {results(root)[0]['gaps']['unscored']}")


def test_a_critical_dimension_that_never_fired_is_not_called_safe(searched, report):
    text = report(searched("confirmed"))["dimensions"]
    assert text.index("harm") < text.index("errors") < text.index("chatter")
    # No harm on 8 seeds leaves 1 - 0.05 ** (1 / 8) open.
    assert "Perhaps, on up to 31.3% of cases" in text


def test_the_map_shades_a_gain_on_the_seeds_that_it_met(searched, report):
    page = report(searched("confirmed"))["page"]
    row = re.search(rf"<tr><th title[^\n]*{idea('good').id}[^\n]*", page)[0]
    assert row.count('class="up shade') >= 3 and "down shade" not in row


@pytest.mark.parametrize(
    ("kind", "headline"),
    [("unchanged", "No change earned its place"), ("halted", "The server is down")],
)
def test_no_gain_is_claimed_without_a_holdout(searched, report, kind, headline):
    parts = report(searched(kind))
    assert headline in parts["answer"] and "Holdout gain None claimed" in parts["answer"]
    assert "A simulated agent" in parts["answer"]


def test_changes_that_are_gone_say_so(searched, report, cli):
    assert "no longer in the policy" in report(searched("reverted"))["kept"]
    root = searched("confirmed")
    assert "no longer in the policy" not in report(root)["kept"]
    cli("-C", root, "revert", idea("good").id)
    assert "Reverted by the operator" in report(root)["kept"]


def test_a_run_with_no_end_is_interrupted_or_running(searched, report):
    ledger = (root := searched("halted")) / "state" / "results.jsonl"
    lines = ledger.read_text().splitlines(keepends=True)
    ledger.write_text("".join(lines[:-1]) + lines[-1][:40])
    answer = report(root)["answer"]
    assert "was interrupted" in answer and f"results.jsonl:{len(lines)} was torn" in answer
    with sole_writer(Layout(root)):
        assert "still running" in report(root)["answer"]


def test_a_report_can_be_written_at_any_row_of_a_run(searched, monkeypatch, report):
    monkeypatch.setattr("evolve.report.html._path", lambda *_: "")
    root = searched("confirmed")
    files = {path: path.read_text().splitlines(True) for path in Layout(root).ledger_files()}
    marks = [row["seq"] for row in rows(root, "results")]
    for last in {*marks[:-2], marks[-4] + 1}:
        for path, lines in files.items():
            path.write_text("".join(line for line in lines if json.loads(line)["seq"] <= last))
        assert "interrupted before its verdict" in report(root)["answer"]


def test_the_arms_stand_side_by_side(searched, report):
    parts = report(searched("all"))
    assert re.search(r"gate \w+ .* random \w+ .* never unchanged", parts["path"])
    assert "false KEEP" in parts["path"] and "Cost of 3 arms" in parts["answer"]


def test_the_path_finds_each_champions_true_level(searched):
    history = open_history(searched("confirmed"))
    (arm,) = arm_stories(history, run := history.last_search())
    champions, _ = levels(arm, tally_of(history, run, "gate", (), ""))
    assert [level.mean for level in champions] == pytest.approx([50, 40], abs=2)
    assert all(0 < level.half < 3 for level in champions)


def test_a_control_of_another_run_is_drawn_only_if_it_had_the_same_start(tmp_path, report):
    root = make_workspace(tmp_path, budget={"rollouts": 300, "candidates": 2})
    control = search(root, arm="never").run
    assert "measured the noise" in report(root)["answer"]
    first = search(root, idea("good")).run
    search(root, idea("good_too"))
    later = report(root)
    assert control not in later["path"] and "1 earlier run used this holdout" in later["answer"]
    assert "used twice" in later["holdout"]
    earlier = report(root, "--run", first)
    assert control in earlier["path"] and "earlier run" not in earlier["answer"]


@pytest.mark.slow
def test_its_size_is_bounded(tmp_path, report):
    root = make_workspace(tmp_path, search=2_000, budget={"rollouts": 3_000, "candidates": 400})
    ideas = (idea(f"idle{n}", f"{n} " + "Long rule. " * 10) for n in range(400))
    search(root, *ideas, agent=Agent(), arm="random")
    parts = report(root)
    assert "The random control" in parts["answer"] and "pooled into 40 columns" in parts["seeds"]
    assert len(parts["page"]) < 400_000


def test_a_secret_in_a_kept_change_is_masked(tmp_path, report, monkeypatch):
    search(make_workspace(tmp_path), idea("good", "Log in with hunter2-hunter2."))
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2-hunter2")
    page = report(tmp_path)["page"]
    assert "hunter2" not in page and "[SHOP_PASSWORD]" in page


def test_no_run_and_bad_arguments(searched, report, cli, tmp_path):
    root = searched("empty")
    assert "No search has run" in report(root, "--out", tmp_path / "new" / "r.html")["page"]
    assert not (root / "report.html").exists()
    before = (root / "program.md").read_text()
    for arguments in (["--out", root / "program.md"], ["--out", root], ["--run", "nothing"]):
        assert cli("-C", root, "report", *arguments).returncode == 2
    assert (root / "program.md").read_text() == before
    assert cli("-C", tmp_path / "new", "report").returncode == 2
