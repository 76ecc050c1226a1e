"""Contracts, rubrics, seeds and policies: wrong ones, and right ones as people save them."""

import json

import pytest

from evolve.commands.check import check_workspace
from evolve.workspace.loading import load_workspace
from tests.support.workspaces import command_workspace, tree

BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)
SEEDS, RUBRIC, PROMPT = (
    "state/seeds/search/seeds.jsonl",
    "state/rubric.yaml",
    "state/policies/prompt.yaml",
)


def edit(root, name, old, new):
    path = root / name
    text = path.read_text(encoding="utf-8") if old else ""
    assert old in text
    path.write_bytes(new if isinstance(new, bytes) else text.replace(old, new, 1).encode())


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("program.md", '"budget"', '"budjet"', "budjet: unknown key. Did you mean `budget`?"),
        ("program.md", '"concurrency"', '"concurency"', "audit.concurency: unknown key. Did you"),
        ("program.md", '"command"', '"comand"', "audit.kind: `comand`"),
        ("program.md", '"errors"', '"erors"', "goal: `erors`"),
        ("program.md", "500", "-5", "budget.rollouts: -5 is not allowed. It should be"),
        ("program.md", "500", '500, "usd": 9', "audit.worst_usd"),
        (
            "program.md",
            '"python"',
            '"no-such-program"',
            "audit.run: `no-such-program` cannot be run",
        ),
        ("program.md", '"queue",', '"llm",', "mutator.file"),
        ("program.md", "\n---\nMake", "\nMake", "never closed"),
        ("program.md", "", "Just prose.", "no front matter"),
        (RUBRIC, '"auxiliary"', '"aux"', "errors.tier: 'aux' is not allowed. Use 'critical'"),
        (RUBRIC, "   0,", "   200,", "errors.range: the range is empty or reversed"),
        (RUBRIC, "", "", "rubric.yaml: "),
        (RUBRIC, "", "a: {tier: info}\na: {tier: info}\n", "rubric.yaml:2: invalid YAML"),
        (RUBRIC, "", BOMB, "aliases expanded"),
        (RUBRIC, "", "a: &a [*a]", "nested over"),
        (RUBRIC, "", "a:\n\ttier: info\n", "tabs or no-break spaces"),
        (RUBRIC, "", "[" * 5000, "nested over"),
        (SEEDS, '"s1"', '"h1"', "must not overlap"),
        (SEEDS, "Parcel s1", " PARCEL  h1", "holdout/seeds.jsonl:2: text: "),
        (SEEDS, '"text"', '"txt"', "seeds.jsonl:1: text: "),
        (SEEDS, "}", "", "seeds.jsonl:1: invalid JSON"),
        (SEEDS, "", "", "seeds/search: 0 "),
        ("state/seeds/search/extra.xlsx", "", "a,b", "extra.xlsx: "),
        (PROMPT, "", "role: {user}\n", "role: expected text"),
        (PROMPT, "", "role: Note: be kind\n", "needs quotes"),
        (PROMPT, "", "role: café\n".encode("cp1252"), "Save the file with the UTF-8"),
        pytest.param(PROMPT, "", "role: " + "x" * 1_000_000, "over the limit", id="huge"),
        ("state/policies/prompts.yaml", "", "a: b", "Did you mean `prompt.yaml`?"),
        ("state/policies/tool_policy.yaml", "", "allowed: [a]", "allowed: unknown key"),
        ("queue.jsonl", '"prompt"', '"budget"', "queue.jsonl:1: surface"),
    ],
)
def test_bad_input_exits_2_with_file_key_and_remedy_and_nothing_is_written(
    tmp_path, cli, name, old, new, said
):
    edit(command_workspace(tmp_path), name, old, new)
    before = tree(tmp_path)
    for command in ("check", "run"):
        result = cli("-C", tmp_path, command)
        assert result.returncode == 2
        assert said in result.stderr
        assert name.split("/")[-1] in result.stderr or "seeds" in name
    assert tree(tmp_path) == before


def test_too_many_seeds_are_refused(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("evolve.workspace.seeds.MAX_SEEDS", 5)
    assert "over 5 " in cli("-C", command_workspace(tmp_path), "check").stderr


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data + b"\n\n \n",
        lambda data: data.rstrip(),
    ],
)
def test_the_way_a_file_is_saved_changes_no_hash(tmp_path, resave):
    command_workspace(tmp_path)
    (tmp_path / "state/seeds/search/café.md").write_text(
        "---\nlevel: 2\n---\nOù est\nmon colis?\n", "utf-8"
    )
    before = check_workspace(tmp_path)
    for name, data in tree(tmp_path).items():
        (tmp_path / name).write_bytes(resave(data))
    for folder in ("state/seeds/search", "state/policies"):
        (tmp_path / folder / ".DS_Store").write_bytes(b"\0\xff")
        (tmp_path / folder / "._prompt.yaml").write_bytes(b"\0\xff")
    assert check_workspace(tmp_path) == before


def test_words_that_yaml_might_take_for_values_stay_text(tmp_path):
    edit(command_workspace(tmp_path), PROMPT, "", "a: yes\nb: 1.0\nc: 2026-01-02\n4: true\né: ça\n")
    expected = {"a": "yes", "b": "1.0", "c": "2026-01-02", "4": "true", "é": "ça"}
    assert load_workspace(tmp_path).policy.prompt == expected


@pytest.mark.parametrize(
    ("name", "old", "new", "epoch_moves"),
    [
        ("agent.py", "50 -", "51 -", True),
        (RUBRIC, "100", "99", True),
        (SEEDS, "Parcel", "Box", True),
        ("state/seeds/holdout/seeds.jsonl", "Parcel", "Box", True),
        ("program.md", '"concurrency": 2', '"concurrency": 2, "timeout": 5', True),
        ("program.md", '"concurrency": 2', '"concurrency": 3', False),
        ("program.md", "500", "600", False),
        ("program.md", "Make fewer", "Make no", False),
        ("queue.jsonl", "Rule good", "Rule fine", False),
    ],
)
def test_the_epoch_covers_the_measurement_and_the_hash_covers_all(
    tmp_path, name, old, new, epoch_moves
):
    before = check_workspace(command_workspace(tmp_path))
    edit(tmp_path, name, old, new)
    after = check_workspace(tmp_path)
    assert (after["epoch"] != before["epoch"]) == epoch_moves
    assert after["contract"] != before["contract"]


def test_neither_hash_depends_on_the_place_the_time_or_the_policy(tmp_path):
    first, second = command_workspace(tmp_path / "a"), command_workspace(tmp_path / "b")
    edit(second, PROMPT, "You help", "You serve")
    assert check_workspace(first)["contract"] == check_workspace(second)["contract"]


def test_the_turn_limit_is_in_the_epoch(tmp_path, cli):
    cli("init", tmp_path / "w")
    before = json.loads(cli("-C", tmp_path / "w", "check", "--json").stdout)
    edit(tmp_path / "w", "program.md", "\ngoal:", "\nruntime: {max_rounds: 3}\ngoal:")
    assert check_workspace(tmp_path / "w")["epoch"] != before["epoch"]
