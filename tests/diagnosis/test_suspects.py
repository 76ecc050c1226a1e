"""From a search to a table of suspect cases, and from the corrected table back to the cases."""

import csv
import json
import shutil

import pytest

import evolve
from benchmarks import suspects as benchmark
from evolve.workspace.loading import load_workspace
from tests.support.workspaces import RATES, idea, make_workspace, proposing, tree

LABELS = ("billing", "-refund", "parcel")
SWAPPED = {"s3": "=1+1 Où est mon colis ?", "s8": "Two lines,\nand a comma", "h3": "Secret"}


def true_label(seed_id):
    return LABELS[int(seed_id[1:]) % 3]


def audit(policy, seed):
    answer = true_label(seed.id)
    if seed.id == "s1" and "good" in policy.prompt:
        answer = "billing"
    elif int(seed.id[1:]) > 18 and "good" not in policy.prompt:
        answer = "No idea."
    return {"scores": {"right": int(answer == seed.metadata["expected"])}, "answer": answer}


@pytest.fixture(scope="module")
def _searched(tmp_path_factory):
    root = tmp_path_factory.mktemp("searched")
    make_workspace(root, rubric={"right": RATES["right"]}, goal="right")
    for side in ("search", "holdout"):
        names = [f"{side[0]}{n}" for n in range(30)]
        lines = (
            {"id": name, "text": SWAPPED.get(name, f"Request {name}")}
            | {"expected": true_label(f"s{n + (name in SWAPPED)}")}
            for n, name in enumerate(names)
        )
        (root / f"state/seeds/{side}/seeds.jsonl").write_text("\n".join(map(json.dumps, lines)))
    evolve.search(root, audit=audit, propose=proposing(idea("good"), idea("idle")), report=True)
    return root


@pytest.fixture
def root(_searched, tmp_path):
    return shutil.copytree(_searched, tmp_path / "w")


def edit(table, change, **dialect):
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | change(row) for row in csv.DictReader(file)]
    with table.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)


def test_the_report_has_the_diagnosis_of_the_tuning_cases_alone(root, cli):
    told = json.loads(cli("-C", root, "report", "--json").stdout)
    assert sorted((s["id"], s["text"], s["expected"], s["answered"]) for s in told["suspects"]) == [
        ("s3", SWAPPED["s3"], "-refund", "billing"),
        ("s8", SWAPPED["s8"], "billing", "parcel"),
    ]
    assert told["ceiling"] == pytest.approx(28 / 30)
    assert {"expected": "-refund", "answered": "billing", "cases": 2, "out_of": 11} in told[
        "confusions"
    ]
    (worse,) = told["worse_cases"]
    assert (worse["id"], worse["label"], worse["reply"]) == ("s1", "-refund", "billing")
    good = next(each for each in told["changes"] if each["id"] == idea("good").id)
    assert good["breaks"] == ["s1"] and good["mends"]
    assert set(good["mends"]) <= {f"s{n}" for n in range(19, 30)}
    written = (root / name for name in ("report.html", "suspects.csv"))
    assert not any("Secret" in path.read_text(encoding="utf-8") for path in written)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_add_corrects_the_labels_of_an_edited_table(root, cli, delimiter):
    table = root / "suspects.csv"
    unedited = shutil.copy(table, root / "copy.csv")
    assert "'=1+1" in table.read_text(encoding="utf-8")
    assert json.loads(cli("-C", root, "add", table, "--json").stdout)["corrected"] == {}
    edit(table, lambda row: {"expected": row["answered"].upper()}, delimiter=delimiter)
    corrected = json.loads(cli("-C", root, "add", "suspects.csv", "--json").stdout)["corrected"]
    assert corrected == {"s3": ["-refund", "billing"], "s8": ["billing", "parcel"]}
    assert cli("-C", root, "add", unedited).returncode == 0
    seeds = load_workspace(root).seeds.search
    assert len(seeds) == 30 and all(s.metadata["expected"] == true_label(s.id) for s in seeds)


@pytest.mark.parametrize("slip", [{"expected": "biling"}, {"expected": ""}, {"id": "h3"}])
def test_a_slip_in_the_table_is_named_and_changes_nothing(root, cli, slip):
    edit(
        table := root / "suspects.csv",
        lambda r: slip if r["id"] == "s8" else {"expected": "parcel"},
    )
    before, done = tree(root / "state"), cli("-C", root, "add", table)
    assert done.returncode == 2 and f"{table}:" in done.stderr and tree(root / "state") == before


def test_a_later_report_never_replaces_an_edited_table(root, cli):
    edit(table := root / "suspects.csv", lambda row: {"expected": row["answered"]})
    edited = table.read_bytes()
    told = json.loads(cli("-C", root, "report", "--json").stdout)
    assert table.read_bytes() == edited and told["suspects_file"] == str(table)
    table.write_text("Notes of my own.")
    told = json.loads(cli("-C", root, "report", "--json").stdout)
    assert told["suspects_file"] == str(root / "suspects-2.csv")


def test_a_change_that_was_never_tried_is_told_from_one_that_was(tmp_path, cli):
    queue = [idea(f"idle{n}") for n in range(3)]
    make_workspace(tmp_path, queue=queue, rubric={"right": RATES["right"]}, goal="right")

    def stopped(policy, seed):
        if len(policy.prompt) > 1:
            if stopped.seen:
                raise KeyboardInterrupt
            stopped.seen.append(set(policy.prompt))
        return {"right": 0}

    stopped.seen = []
    with pytest.raises(KeyboardInterrupt):
        evolve.search(tmp_path, audit=stopped)
    told = json.loads(cli("-C", tmp_path, "report", "--json").stdout)
    tried = {each["section"].removeprefix("prompt."): each["rollouts"] for each in told["changes"]}
    assert tried == {name: int(name in stopped.seen[0]) for name in tried} and len(tried) == 3


@pytest.mark.slow
@pytest.mark.parametrize("task", ["rules, sampled", "examples"])
def test_the_suspects_are_mostly_the_swapped_labels(tmp_path, task):
    runs = [benchmark.counts(tmp_path / str(n), benchmark.TASKS[task], n, 1000) for n in range(2)]
    swapped, suspects, both = map(sum, zip(*runs, strict=True))
    assert both >= 0.7 * max(swapped, suspects) > 0
