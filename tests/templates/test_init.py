import json
import shutil
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.cli.init import Template
from evolve.commands import scaffold
from evolve.policy import Mutation, Policy
from evolve.prompts.sections import split_prompt
from evolve.workspace.loading import load_workspace

REPOSITORY = Path(__file__).parents[2]
PROMPT = """You help {user}: naïvely, 丁寧に.

# Tools

Use them.

```sh
# not a heading

ls
```

## Budget
Spend little.

<examples>
yes: no
</examples>

# Tools

Once more."""


@pytest.fixture
def prompt_file(tmp_path):
    path = tmp_path / "system.md"
    path.write_text(PROMPT + "\n", encoding="utf-8-sig", newline="\r\n")
    return path


@pytest.mark.parametrize("template", [Template.ROUTER, Template.COMMAND, Template.PETRI])
def test_a_template_is_a_valid_workspace(cli, tmp_path, template):
    done = cli("-C", tmp_path, "init", "new/my agent", "--template", template.value, "--json")
    assert "program.md" in json.loads(done.stdout)["files"]
    assert len(load_workspace(tmp_path / "new/my agent").seeds.holdout) >= 20


def test_the_router_template_never_has_the_checkouts_ledger_or_tuned_policy(tmp_path, monkeypatch):
    checkout = tmp_path / "checkout"
    scaffold.create_workspace(checkout, "router")
    (checkout / "state/policies/tool_descriptions.yaml").write_text("track_order: {hints: [Hi]}\n")
    (checkout / "state/results.jsonl").write_text("{}\n")
    monkeypatch.setattr(scaffold, "_PACKAGE", checkout / "evolve")
    scaffold.create_workspace(tmp_path / "new", "router")
    assert load_workspace(tmp_path / "new").policy == Policy()
    assert not (tmp_path / "new/state/results.jsonl").exists()


def test_the_wheel_gets_the_same_router_files_as_a_checkout():
    build = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    expected = {name: f"evolve/templates/router/{name}" for name in scaffold.ROUTER_INPUTS}
    assert build["targets"]["wheel"]["force-include"] == expected


@pytest.mark.parametrize("mine", ["program.md", "state/notes.txt", "simulated_agent.py", "state"])
def test_nothing_is_written_where_something_is_in_the_way(cli, tmp_path, mine):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("Mine.")
    before = list(tmp_path.rglob("*"))
    done = cli("init", tmp_path, "--template", "command")
    assert (done.returncode, list(tmp_path.rglob("*"))) == (2, before)
    assert (tmp_path / mine).read_text() == "Mine."


@pytest.mark.parametrize("content", [None, b" \n", b"\xff\xfe"])
def test_a_bad_prompt_file_is_named_and_nothing_is_written(cli, tmp_path, content):
    if content:
        (tmp_path / "system.md").write_bytes(content)
    done = cli("init", tmp_path / "new", "--prompt", tmp_path / "system.md")
    assert done.returncode == 2
    assert "system.md" in done.stderr
    assert not (tmp_path / "new").exists()


def test_a_prompt_goes_in_as_sections_and_comes_out_whole(cli, tmp_path, prompt_file):
    cli("init", tmp_path, "--template", "command", "--prompt", prompt_file)
    sections = list(load_workspace(tmp_path).policy.prompt)
    assert sections == ["intro", "tools", "budget_notes", "examples", "tools_2"]
    assert cli("-C", tmp_path, "export").stdout.encode() == prompt_file.read_bytes()


def test_the_router_says_that_it_reads_no_prompt(cli, tmp_path, prompt_file):
    done = cli("init", tmp_path, "--prompt", prompt_file)
    assert done.returncode == 0
    assert "reads no system prompt" in done.stderr


@pytest.mark.slow
def test_a_long_prompt_gets_caps_that_leave_it_room(cli, tmp_path, prompt_file):
    prompt_file.write_text("Be kind. " * 1_000 + "\n\n" + "Check twice.\n\n" * 3_000)
    cli("init", tmp_path, "--template", "command", "--prompt", prompt_file)
    workspace = load_workspace(tmp_path)
    sizes = [len(text) for text in workspace.policy.prompt.values()]
    assert len(sizes) <= 41
    assert max(sizes) < workspace.contract.caps.section_chars
    assert sum(sizes) < workspace.contract.caps.policy_chars


LINES = ["", " ", "# Model", "## ?!", "<rules>", "</rules>", "```", "~~~", "  - a: b", "Two words"]


@given(st.lists(st.sampled_from(LINES) | st.text(max_size=8)), st.integers(1, 50))
def test_splitting_loses_no_word_and_every_section_can_be_mutated(lines, longest):
    prompt = "\n".join(lines)
    sections = split_prompt(prompt, longest)
    assert " ".join(sections.values()).split() == prompt.split()
    for name in sections:
        Mutation(surface="prompt", section=name, value="New.", hypothesis="Better.")


def test_export_gives_whole_tool_descriptions_as_text_and_the_policy_as_json(cli, tmp_path):
    cli("init", tmp_path)
    assert cli("-C", tmp_path, "export").stdout == ""
    tools = {"track_order": {"hints": ["Where is it?"]}, "other": {"hints": ["Mine."]}}
    policy = {"tool_policy": {"forbidden_tools": ["a", "b"]}, "tool_descriptions": tools}
    for surface, content in policy.items():
        (tmp_path / f"state/policies/{surface}.yaml").write_text(json.dumps(content))
    shutil.rmtree(tmp_path / "state/seeds")
    assert cli("-C", tmp_path, "export").stdout.split("\n\n") == [
        "[tool_policy.forbidden_tools]\na\nb",
        "[tool_descriptions.track_order]\nLooks up logistics records.\nWhere is it?",
        "[tool_descriptions.other.hints]\nMine.\n",
    ]
    assert json.loads(cli("-C", tmp_path, "export", "--json").stdout) == policy
    alone = cli("-C", tmp_path, "export", "--json", "--surface", "tool_descriptions")
    assert json.loads(alone.stdout) == tools


def test_export_refuses_an_unknown_surface_and_a_folder_that_is_no_workspace(cli, tmp_path):
    assert "Did you mean `prompt`?" in cli("-C", tmp_path, "export", "--surface", "promt").stderr
    assert cli("-C", tmp_path, "export").returncode == 2
