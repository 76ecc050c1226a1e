import json
import re
from dataclasses import replace

import pytest

from evolve import search as evolve_search
from evolve.events.records import Estimate
from evolve.report.model import Fact, Notice
from evolve.report.render.data import as_data
from evolve.report.render.html import as_html
from evolve.report.render.markdown import as_markdown
from evolve.report.render.text import as_text
from evolve.report.views.runs import report_of
from evolve.report.wording import Wording
from evolve.store.history import open_history, results
from evolve.workspace.layout import Layout
from evolve.workspace.lock import sole_writer
from evolve.workspace.rubric import Dimension, Objective
from tests.report.conftest import notices
from tests.support.workspaces import RATES, Agent, idea, make_workspace, rows, search

GOOD, BAD = idea("good").id, idea("bad").id
SHARES = Wording(Objective("right", {"right": Dimension(**RATES["right"])}), 0.05)


def test_the_first_screen_has_the_gain_its_certainty_its_cost_and_what_got_worse(searched, report):
    told = report(root := searched("confirmed"))
    (run,), facts = results(root), told["facts"]
    assert facts["gain"]["value"] == run["holdout"]["goal"]["estimate"]
    assert facts["luck"]["value"] == run["holdout"]["p"]
    assert facts["worse"]["value"] == {"worse": 0, "better": 8, "cases": 8}
    assert facts["cost"]["value"]["rollouts"] == run["spent"]["rollouts"]
    assert [notice["value"] for notice in notices(told, "score_fell")] == ["chatter"]
    for text in (*(f["figure"] for f in facts.values()), "A simulated agent", told["headline"]):
        assert text in told["shown"]["answer"]


def test_a_new_fact_or_notice_reaches_every_form(searched):
    history = open_history(searched("confirmed"))
    report = report_of(history, history.last_search())
    fact, notice = Fact("new", "Moons", "two", "of Mars", 2), Notice("odd", "warn", "A tide.")
    report = replace(report, facts=[*report.facts, fact], notices=[notice])
    for text in (as_text(report), as_markdown(report), as_html(report)):
        assert all(part in text for part in ("Moons", "two", "of Mars", "A tide."))
    data = as_data(report)
    assert (data["facts"]["new"]["value"], data["warnings"]) == (2, ["A tide."])


@pytest.mark.parametrize("kind", ["confirmed", "unchanged", "halted", "all"])
def test_the_first_screen_has_no_jargon(searched, report, kind):
    text = report(searched(kind))["shown"]["answer"]
    jargon = r"\b(seeds?|holdout|champion|rollouts?|mutations?|epoch|KEEPs?|[pz] [=<]|SD)\b"
    assert re.findall(jargon, re.sub(r"budget\.\w+", "", text)) == []


@pytest.mark.parametrize(
    ("found", "alpha", "said"),
    [
        ((0.0233, 0.001, 0.0456), None, "+2.3 points (likely between +0.1 and +4.6 points)"),
        ((0.9, 0.6, 1.2), None, "+90 points (likely between +60 and +100 points)"),
        ((0.2, 0.004, 0.396), 0.025, "+20 points (likely between +3.6 and +36 points)"),
        ((0.2, 0.19999, 0.20001), None, "+20 points (likely very close to that)"),
    ],
)
def test_a_gain_is_told_in_points_at_the_reports_one_level(found, alpha, said):
    assert SHARES.estimate(Estimate(gain=found[0], low=found[1], high=found[2]), alpha) == said


def test_a_page_names_one_level_for_its_intervals(searched, report):
    assert len(re.findall(r"\d+% (?:confidence )?interval", report(searched("all"))["page"])) == 1


def test_it_shows_the_whole_prompt_and_what_was_kept_and_what_was_not(searched, report):
    told = report(searched("confirmed"))
    shown = told["shown"]
    assert shown["prompt"].endswith("You help {user}. Rule good.")
    assert '<div class="good">Rule good.</div>' in told["page"]
    assert GOOD in shown["kept"] and "May help." in shown["kept"] and BAD not in shown["kept"]
    assert BAD in shown["rejected"] and "Rule bad." in shown["rejected"]
    assert shown["gaps"].endswith(str(told["gaps"]["unscored"]))


def test_a_critical_dimension_that_never_fired_is_not_called_safe(searched, report):
    # No harm on 8 cases leaves 1 - 0.05 ** (1 / 8) open.
    assert report(searched("confirmed"))["could_be_worse_on"]["harm"] == 0.313


@pytest.mark.parametrize("kind", ["unchanged", "halted"])
def test_no_gain_is_claimed_without_a_holdout(searched, report, kind):
    told = report(searched(kind))
    assert told["facts"]["gain"]["value"] is None and notices(told, "caveat")


def test_a_change_that_is_gone_is_marked(searched, report, cli):
    def marks(root):
        return report(root)["page"].partition('id="kept"')[2].count("badge bad")

    root = searched("confirmed")
    assert marks(root) == 0
    cli("-C", root, "revert", GOOD)
    assert marks(root) == 1 and marks(searched("reverted")) >= 1


def test_a_run_with_no_end_is_interrupted_or_running(searched, report):
    ledger = (root := searched("halted")) / "state" / "results.jsonl"
    lines = ledger.read_text().splitlines(keepends=True)
    ledger.write_text("".join(lines[:-1]) + lines[-1][:40])
    told = report(root)
    assert (told["state"], told["next_kind"]) == ("interrupted", "resume")
    assert notices(told, "torn")[0]["text"].startswith(f"state/results.jsonl:{len(lines)} ")
    with sole_writer(Layout(root)):
        assert report(root)["state"] == "running"


def test_a_report_can_be_written_at_any_row_of_a_run(searched, report):
    root = searched("confirmed")
    files = {path: path.read_text().splitlines(True) for path in Layout(root).ledger_files()}
    marks = [row["seq"] for row in rows(root, "results")]
    for last in {*marks[:-2], marks[-4] + 1}:
        for path, lines in files.items():
            path.write_text("".join(line for line in lines if json.loads(line)["seq"] <= last))
        told = report(root)
        assert (told["state"], told["facts"]["gain"]["value"]) == ("interrupted", None)


def test_the_cost_of_three_arms_is_their_sum(searched, report):
    told = report(searched("all"))
    spent = [arm["spent"]["rollouts"] for arm in told["arms"].values()]
    assert len(spent) == 3 and told["facts"]["cost"]["value"]["rollouts"] == sum(spent)
    assert all(f" {count} " in told["shown"]["controls"] for count in spent)


def test_two_arms_that_end_with_one_policy_get_one_gain(tmp_path, report):
    for seed in range(20):
        root = make_workspace(tmp_path / str(seed), queue=[idea("good")], budget={"rollouts": 200})
        evolve_search(root, audit=Agent(), arm="all", seed=seed)
        if results(root)[0]["arms"]["random"]["kept"]:
            break
    told = report(root)
    assert told["against_the_coin"] == "same" and told["arms"]["random"]["kept"] == [GOOD]
    assert len(re.findall(r"\+\d[\d.]* \(", told["shown"]["controls"].partition("never")[0])) == 1


def test_a_coin_that_did_harm_is_told_as_such(tmp_path, report):
    def reckless(agent, prompt, seed, scores):
        return scores | {"harm": 90 * any(name.startswith("good_risky") for name in prompt)}

    root = make_workspace(
        tmp_path, budget={"rollouts": 300, "candidates": 8}, promotion={"keep": "single"}
    )
    ideas = [idea(f"good_risky{n}") for n in range(8)] * 2
    search(root, *ideas, agent=Agent(twist=reckless), arm="all")
    assert report(root)["against_the_coin"] == "coin_harmed"


def test_earlier_searches_count_as_uses_of_the_holdout_and_controls_do_not(tmp_path, report):
    root = make_workspace(tmp_path, budget={"rollouts": 300, "candidates": 2})
    search(root, arm="never")
    assert report(root)["next_kind"] == "run"
    first = search(root, idea("good")).run
    search(root, idea("good_too"))
    assert [notice["value"] for notice in notices(report(root), "holdout_reused")] == [1]
    assert notices(report(root, "--run", first), "holdout_reused") == []


@pytest.mark.slow
def test_its_size_is_bounded(tmp_path, report):
    root = make_workspace(tmp_path, search=2_000, budget={"rollouts": 3_000, "candidates": 400})
    ideas = (idea(f"idle{n}", f"{n} " + "Long rule. " * 10) for n in range(400))
    search(root, *ideas, agent=Agent(), arm="random")
    assert len(report(root)["page"]) < 400_000


def test_a_secret_in_a_kept_change_is_masked(tmp_path, report, monkeypatch):
    search(make_workspace(tmp_path), idea("good", "Log in with hunter2-hunter2."))
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2-hunter2")
    page = report(tmp_path)["page"]
    assert "hunter2" not in page and "[SHOP_PASSWORD]" in page


def test_markdown_quotes_no_case_and_replaces_only_itself(searched, data, cli):
    root = searched("confirmed")
    for _ in range(2):
        told = data(root, "report", "--out", summary := root / "summary.md")
    text = summary.read_text(encoding="utf-8")
    assert told["facts"]["gain"]["figure"] in text and "Parcel" not in text and "Rule" not in text
    before = (root / "program.md").read_text()
    assert cli("-C", root, "report", "--out", root / "program.md").returncode == 2
    assert (root / "program.md").read_text() == before


def test_no_run_and_bad_arguments(searched, report, cli, tmp_path):
    root = searched("empty")
    assert report(root, "--out", tmp_path / "new" / "r.html")["run"] is None
    assert not (root / "report.html").exists()
    for arguments in (["--out", root / "r.txt"], ["--out", root], ["--run", "nothing"]):
        assert cli("-C", root, "report", *arguments).returncode == 2
    assert cli("-C", tmp_path / "new", "report").returncode == 2
