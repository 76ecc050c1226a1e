"""A study's result, for someone who must decide whether to switch."""

import re
from pathlib import Path

import pytest

from evolve.study.text import saving
from tests.support.studies import JEV, LLM, row, write_lines, write_study


@pytest.mark.slow
def test_a_panel_says_whether_to_switch_and_what_that_saves(study, tmp_path, cli):
    prices = {LLM: {"input": 100, "output": 0}, JEV: {"input": 12.5, "output": 0}}
    write_study(tmp_path, states=12, prices=prices, margin=-0.5)
    figures = study("panel").figures
    page = Path(figures["report"]).read_text("utf-8")
    for text in (page, cli("study", "score", figures["ledger"]).stdout):
        assert "jev is good enough to replace llm" in text and "Cost of 1,000" in text
        assert "Any loss is smaller than the 50 points that you accept" in text
        assert "cost $1.00 with jev and $10.00 with llm: a saving of 90%" in text


def test_a_second_verdict_names_its_subject(tmp_path, cli):
    sure = [row(n, "jev", p=0.99) for n in range(0, 400, 2)]
    unsure = [row(n, "jev", "contradicted", 0.5) for n in range(1, 400, 2)]
    answers = write_lines(
        tmp_path / "a.jsonl", [*sure, *unsure, *(row(n, "llm") for n in range(400))]
    )
    cli("study", "score", answers, "--html", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "jev is not good enough to replace llm" in page and "No saving can be given" in page
    assert re.search(r'jev only when it is sure.*badge good">good enough', page)


@pytest.mark.parametrize(
    ("new", "old", "said"),
    [(0.003, 0.002, "50% more"), (0.0, 0.0, "saves nothing"), (1e-7, 0.01, "a saving of 99.9%")],
)
def test_a_saving_is_never_overstated(new, old, said):
    assert said in saving({"a": new, "b": old}, "a", "b", "answers")
