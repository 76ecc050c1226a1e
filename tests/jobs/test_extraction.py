"""Answers with fields. The model is scripted."""

import json
from pathlib import Path

import pytest

from evolve.workspace.loading import load_workspace
from tests.jobs.scripts import compared, is_for_the_mutator, offering, texts
from tests.support.chat_server import ChatServer
from tests.support.pages import init_and_run
from tests.support.tickets import write_csv

HEADER = ("text", "vendor", "total", "address.city", "items")
ROWS = [
    (text, text[:5], f"{n}.50", text[6:11], '["bolt", "nut"]') for n, text in enumerate(texts(120))
]
GOOD, WRECKING = "Give the city.", "Give total and items, and no vendor."


def extractor(request):
    if is_for_the_mutator(request):
        return offering(("prompt", "good", GOOD), ("prompt", "wrecking", WRECKING))
    _, vendor, total, city, _ = next(row for row in ROWS if row[0] == request.last)
    found = {"vendor": vendor, "items": ["nut"]}
    found |= {"address": {"city": city}} if GOOD in request.system else {}
    if WRECKING in request.system:
        found |= {"vendor": None, "total": float(total), "items": ["nut", "bolt"]}
    return json.dumps(found)


def init(cli, *options, model="m@http://127.0.0.1:9"):
    write_csv("cases.csv", ROWS, HEADER)
    return cli(
        "init", "w", "--prompt", "prompt.txt", "--data", "cases.csv", "--model", model, *options
    )


def test_the_page_works_and_a_search_keeps_only_the_change_that_wrecks_no_field(cli, same_draws):
    def with_a_mutator(*words):
        return cli(*words, *["--mutator", "llm"] * (words[0] == "init"))

    write_csv("cases.csv", ROWS, HEADER)
    with ChatServer(extractor) as server:
        root, told = init_and_run(with_a_mutator, "docs/extraction.md", server)
    prompt = load_workspace(root).policy.prompt.values()
    # No example is given the credit for the rule that was on beside it.
    assert (told["verdict"], list(prompt)[1:]) == ("confirmed", [GOOD])
    fields = {row["label"]: (row["before"], row["after"]) for row in told["by_field"]}
    assert fields == {
        "vendor": (1, 1),
        "total": (0, 0),
        "address.city": (0, 1),
        "items": (0.5, 0.5),
    }
    asked = json.loads(next(filter(is_for_the_mutator, server.requests)).last)
    assert [row["field"] for row in asked["fields"]][-2:] == ["items", "vendor"]


def test_compare_calls_a_wrecked_field_worse_though_the_mean_rises(cli):
    with ChatServer(extractor) as server:
        init(cli, "--expected", ",".join(HEADER[1:]), model=f"m@{server.url}")
        told = compared(cli, "w", WRECKING)
    assert told["verdict"] == "worse"
    assert "field vendor went from 100% to 0%" in told["reason"]


def test_add_reads_the_same_columns(cli):
    init(cli, "--expected", ",".join(HEADER[1:]))
    write_csv("more.csv", [("A new order", "Acme", "", "Oslo", "")], HEADER)
    assert cli("-C", "w", "add", "more.csv").returncode == 0
    (seed,) = (seed for seed in load_workspace(Path("w")).seeds if seed.text == "A new order")
    expected = {"vendor": "Acme", "total": None, "address": {"city": "Oslo"}, "items": None}
    assert json.loads(seed.metadata["expected"]) == expected


@pytest.mark.parametrize("columns", ["vendor,totl", "vendor,address"])
def test_a_column_that_is_not_there_is_named(cli, columns):
    done = init(cli, "--expected", columns)
    assert done.returncode == 2 and f"no column `{columns[7:]}`" in done.stderr
    assert not Path("w").exists()


def test_a_field_that_may_fall_is_not_protected(cli):
    init(cli, "--expected", ",".join(HEADER[1:]))
    program = Path("w/program.md")
    program.write_text(
        program.read_text().replace("budget:", "promotion: {may_fall: [vendor]}\nbudget:")
    )
    protected = {facts.fields for facts in load_workspace(Path("w")).facts.values()}
    assert protected == {("total", "address.city", "items")}
