"""apply, measure, replicate, revert and commit at the command line."""

import json
import re
import subprocess
import sys

import git
import pytest

from evolve.commands.check import check_workspace
from tests.support.workspaces import PROMPT, command_workspace, idea


@pytest.fixture
def root(tmp_path):
    return command_workspace(tmp_path / "repo" / "work space")


@pytest.fixture
def evolve(root, cli):
    def run(command, *arguments):
        paid = command in ("run", "measure", "replicate")
        approval = ("--approve", check_workspace(root)["contract"]) if paid else ()
        return cli("-C", root, command, *arguments, *approval)

    return run


@pytest.fixture
def apply(root, evolve):
    def run(mutation):
        (root / "m.json").write_text(mutation.model_dump_json(indent=2))
        return json.loads(evolve("apply", root / "m.json", "--json").stdout)["id"]

    return run


@pytest.fixture
def prompt(root):
    return root / "state/policies/prompt.yaml"


def test_a_revert_touches_one_section_and_puts_it_back_in_its_place(evolve, apply, prompt):
    prompt.write_text("a: One.\nb: Two.\nc: Three.\n")
    removal = apply(idea("b").model_copy(update={"value": None}))
    prompt.write_text(prompt.read_text().replace("Three.", "Mine.  # by hand"))
    assert evolve("revert", removal).returncode == 0
    assert prompt.read_text() == "a: One.\nb: Two.\nc: Mine.  # by hand\n"
    assert "reverted already" in evolve("revert", removal).stderr
    assert evolve("revert", "m00000000").returncode == 2


def test_a_restore_over_a_manual_edit_is_flagged_and_blocks_runs_until_settled(
    root, evolve, apply, prompt
):
    name = apply(idea("tone", "Warm."))
    prompt.write_text(PROMPT + "tone: Cool.\n")
    assert evolve("revert", name).returncode == 1
    blocked = evolve("run")
    assert (blocked.returncode, (root / "calls.log").exists()) == (1, False)
    assert f"evolve revert {name} --keep-file" in blocked.stderr
    assert evolve("revert", name, "--keep-file").returncode == 0
    assert evolve("run").returncode == 0
    assert "tone: Cool." in prompt.read_text()


def test_changes_to_one_section_are_reverted_last_first(evolve, apply, prompt):
    first, second = apply(idea("tone", "Warm.")), apply(idea("tone", "Cool."))
    assert f"{second} has replaced {first}" in evolve("revert", first).stderr
    assert [evolve("revert", name).returncode for name in (second, first)] == [0, 0]
    assert prompt.read_text() == PROMPT


def test_a_file_with_one_refused_mutation_applies_none(root, evolve, prompt):
    lines = (idea("tone"), idea("role", "No placeholder."))
    (root / "m.jsonl").write_text("\n".join(line.model_dump_json() for line in lines))
    result = evolve("apply", root / "m.jsonl")
    assert (result.returncode, prompt.read_text()) == (2, PROMPT)
    assert "m.jsonl:2" in result.stderr


def test_applying_measuring_and_replicating_are_separate_steps(root, evolve, apply, prompt):
    good, idle = apply(idea("good")), apply(idea("idle"))
    assert not (root / "calls.log").exists()
    assert json.loads(evolve("measure", "--json").stdout)["baseline"]["errors"]["mean"] == 40
    outcomes = [
        json.loads(evolve("replicate", name, "--json").stdout)["outcome"]
        for name in (good, idle, idle)
    ]
    assert outcomes == ["upheld", "overturned", "rejected"]
    assert prompt.read_text() == PROMPT + "good: Rule good.\n"
    assert evolve("verify").returncode == 0


@pytest.mark.slow
def test_arm_all_prints_a_table(evolve):
    printed = evolve("run", "--arm", "all").stdout
    table = re.findall(r"(?m)^.*\((gate|random|never)\)  (.*)", printed)
    assert [arm for arm, _ in table] == ["gate", "random", "never"]
    assert "+10" in table[0][1]


def test_commit_takes_the_policy_and_ledger_and_leaves_the_rest(root, evolve):
    assert evolve("run", "--commit").returncode == 2
    repo = git.Repo.init(root.parent)
    with repo.config_writer() as config:
        config.set_value("user", "name", "Operator").set_value("user", "email", "op@example.com")
    for name in ("staged.txt", "edited.txt"):
        (root.parent / name).write_text("one")
    repo.git.add("--all")
    repo.git.commit("-m", "Start")
    (root.parent / "staged.txt").write_text("two")
    repo.git.add("staged.txt")
    (root.parent / "edited.txt").write_text("two")
    (root / "state/policies/notes.txt").write_text("mine")

    assert evolve("run", "--commit").returncode == 0
    committed = {name.split("state/")[1].split("/")[0] for name in repo.head.commit.stats.files}
    assert committed == {
        ".gitattributes",
        "policies",
        "rollouts",
        "baseline.jsonl",
        "results.jsonl",
        "mutations.jsonl",
    }
    assert repo.git.diff("--cached", "--name-only") == "staged.txt"
    assert repo.git.diff("--name-only") == "edited.txt"
    assert "work space/state/policies/notes.txt" in repo.untracked_files
    assert "Nothing to commit" in evolve("commit").stdout


def test_help_and_a_bare_import_load_nothing_heavy():
    heavy = {"inspect_ai", "numpy", "pydantic"}
    code = f"import sys, evolve, evolve.cli.app; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
