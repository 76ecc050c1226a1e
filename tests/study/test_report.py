"""A study's report, for someone who must decide whether to switch."""

import shutil
from pathlib import Path

import pytest

from evolve.report.files import write_report
from evolve.report.model import Card, Report
from evolve.report.render.text import as_text
from evolve.study.figures import score_file, study_figures
from evolve.study.records import read_study
from evolve.study.report.comparison import Replacement
from evolve.study.report.result import study_report
from tests.support.studies import JEV, LLM, TARGET, notices, row, write_lines, write_study

BUNDLE = Path(__file__).parents[1] / "fixtures" / "study-bundle-v1"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


def stored_report(name) -> Report:
    study = read_study(BUNDLE / name / "ledger.jsonl")
    return study_report(study_figures(study), study)


def prices(jev):
    usd = {TARGET: 0, LLM: 100, JEV: jev}
    return {model: {"input": each, "output": 0} for model, each in usd.items()}


@pytest.mark.parametrize(("price", "saving", "step"), [(12.5, 0.9, "switch"), (250, -1, "keep")])
def test_a_panel_says_whether_to_switch_and_what_that_saves(study, tmp_path, price, saving, step):
    write_study(tmp_path, states=12, prices=prices(price), margin=-0.6)
    result = study("panel").figures
    assert result["facts"]["difference"]["value"]["verdict"] == "non-inferior"
    assert (result["facts"]["saving"]["value"], result["next_kind"]) == (saving, step)
    assert notices(result, "few_disagreements") == [0]
    assert sorted(result["notes"]) == sorted(notice["text"] for notice in result["notices"])


def test_an_end_to_end_study_says_whether_to_switch(study, tmp_path):
    write_study(tmp_path, tasks=4, prices=prices(12.5), margin=-0.9)
    result = study("runs").figures
    assert (result["facts"]["saving"]["value"], result["next_kind"]) == (0.9, "switch")


@pytest.mark.parametrize(
    ("engines", "step"), [(["llm", "jev"], "settle"), (["llm"], "measure")], ids=str
)
def test_too_few_answers_ask_for_more(score, engines, step):
    assert score([row(n, engine) for n in range(4) for engine in engines])["next_kind"] == step


def test_the_verdict_on_a_threshold_stands_apart_from_the_main_one(tmp_path):
    sure = [row(n, "jev", p=0.99) for n in range(0, 400, 2)]
    unsure = [row(n, "jev", "contradicted", 0.5) for n in range(1, 400, 2)]
    rows = [*sure, *unsure, *(row(n, "llm") for n in range(400))]
    report = study_report(score_file(write_lines(tmp_path / "a.jsonl", rows)))
    assert (report.tone, report.next.kind) == ("bad", "keep")
    (section,) = (each for each in report.sections if each.id == "threshold")
    assert [block.tone for block in section.blocks if isinstance(block, Card)] == ["good"]


@pytest.mark.parametrize(
    ("new", "old", "saving"),
    [(0.003, 0.002, -0.5), (0.0, 0.0, 0), (1e-7, 0.01, 0.999), (None, 0.01, None)],
)
def test_a_saving_is_never_overstated(new, old, saving):
    assert Replacement("a", "b", [], "answer", new, old).saving().value == saving


@pytest.mark.parametrize("name", ["panel-1", "runs-1"])
def test_the_terminal_has_no_statistical_terms(name):
    text = as_text(stored_report(name))
    assert not [term for term in ("Brier", "ECE", "AUROC", "inferior") if term in text]


@pytest.mark.skipif(not CHROMIUM, reason="needs `chromium` on PATH")
def test_the_pages_fit_a_phone_and_request_nothing(tmp_path, drawn):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        paths = [tmp_path / f"{name}.html" for name in ("panel-1", "runs-1")]
        for path in paths:
            write_report(stored_report(path.stem), path)
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            for width in (360, 920):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width
    assert requests == [path.as_uri() for path in paths]
