"""The user's prompt file stays the source."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evolve.commands.export import champion_file
from evolve.policy import load_policy
from evolve.prompts.sections import outline_of
from evolve.workspace.added import load_added
from evolve.workspace.contract import load_contract
from evolve.workspace.loading import load_workspace
from tests.support.tickets import write_jsonl
from tests.support.workspaces import Agent, from_file, idea, search

PROMPT = "\ufeff\r\n# Role\r\nYou help.  \r\n# Rules\r\nBe kind.\r\n\r\n\r\n# Form\r\nBe brief."
DEMO = "<demo>\n<user>Hi</user>\n<assistant>Yo</assistant>\n</demo>"
BITS = ["\n", "\n\n", "\r\n", "\r", " ", "\t", "# A", "## Model", "<a>", "```", "---", "a: b", DEMO]
BITS += [
    "\ufeff",
    "\x00",
    "\x1b[0m",
    "\x85",
    "\u2028",
    "\u202e",
    "\u00a0",
    "{x}",
    "null",
    "1.0",
    "|",
]
TEXTS = st.lists(st.sampled_from(BITS) | st.text(max_size=6), max_size=25).map("".join)


def apply(cli, root, section, value):
    change = {"surface": "prompt", "section": section, "value": value, "hypothesis": "H"}
    assert cli("-C", root, "apply", write_jsonl(root / "m.jsonl", [change])).returncode == 0


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(TEXTS.filter(lambda text: text.removeprefix("\ufeff").strip()))
def test_any_text_survives_init_and_export(cli, text):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "prompt.md")).write_bytes(text.encode())
        cli("init", root := Path(folder, "w"), "--template", "command", "--prompt", file)
        assert cli("-C", root, "export").stdout == text


@given(TEXTS, TEXTS)
def test_any_edit_is_followed_whole(before, after):
    edited = outline_of(before, 30).edited(after, 30)
    assert edited.holding(edited.sections).text == after or not edited.spans
    assert "".join(edited.sections.values()).split() == [] or (
        "".join("".join(edited.sections.values()).split())
        == "".join(after.removeprefix("\ufeff").split())
    )


def test_the_command_prints_the_very_bytes(spawn, cli, tmp_path):
    text = "One\u202e two\x0c\n# Three\n\n\nfour"
    (tmp_path / "p.md").write_bytes(text.encode())
    cli("init", tmp_path / "w", "--template", "command", "--prompt", tmp_path / "p.md")
    assert spawn("-C", tmp_path / "w", "export").stdout == text


def test_write_changes_only_what_the_champion_changed(cli, tmp_path):
    root, file = from_file(tmp_path, PROMPT)
    file.chmod(0o600)
    apply(cli, root, "rules", "# Rules\nBe fair.")
    apply(cli, root, "d", DEMO)
    assert "Wrote" in cli("-C", root, "export", "--write").stdout
    expected = PROMPT.replace("kind", "fair") + f"\n\n{DEMO}".replace("\n", "\r\n")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (expected.encode(), 0o600)
    assert "already" in cli("-C", root, "export", "--write").stdout


def test_write_never_overwrites_a_newer_edit(cli, tmp_path):
    root, file = from_file(tmp_path, PROMPT)
    apply(cli, root, "more", "Check twice.")
    file.write_bytes(edited := PROMPT.replace("brief", "terse").encode())
    done = cli("-C", root, "export", "--write")
    assert (done.returncode, file.read_bytes()) == (1, edited)
    cli("-C", root, "export", "--write", "--merge")
    assert file.read_bytes() == edited + b"\r\n\r\nCheck twice."


@pytest.mark.parametrize(
    ("old", "new", "sections"),
    [
        ("You help.", "You serve.", ["role", "rules", "form", "good"]),
        ("# Form", "# Tone\r\nWarm.\r\n# Form", ["role", "rules", "tone", "form", "good"]),
        ("# Role", "Hello.\r\n# Role", ["intro", "role", "rules", "form", "good"]),
        ("# Rules\r\nBe kind.\r\n", "", ["role", "form", "good"]),
    ],
)
def test_the_next_run_starts_from_the_edit_and_keeps_what_was_won(
    cli, tmp_path, old, new, sections
):
    root, file = from_file(tmp_path, PROMPT)
    apply(cli, root, "good", "Rule good.")
    file.write_bytes((edited := PROMPT.replace(old, new)).encode())
    assert "has been edited" in cli("-C", root, "check").stdout
    assert list(search(root).champion.prompt) == sections
    cli("-C", root, "export", "--write")
    assert file.read_bytes().decode() == f"{edited}\r\n\r\nRule good."


def test_the_champion_pasted_into_the_file_is_not_doubled(cli, tmp_path):
    root, file = from_file(tmp_path, PROMPT)
    apply(cli, root, "good", "Rule good.")
    file.write_bytes(edited := champion_file(root).replace("kind", "fair").encode())
    assert champion_file(root).encode() == edited


def test_an_interrupted_run_is_finished_before_an_edit_counts(tmp_path):
    def interrupt(agent, sections, seed, scores):
        raise KeyboardInterrupt

    root, file = from_file(tmp_path, PROMPT)
    with pytest.raises(KeyboardInterrupt):
        search(root, idea("good"), agent=(agent := Agent(twist=interrupt)))
    file.write_text("All new.")
    agent.twist = None
    assert "role" in search(root, idea("good"), agent=agent).champion.prompt
    assert champion_file(root) == "All new.\n\nRule good."


def test_a_workspace_works_without_its_file(cli, tmp_path):
    root, file = from_file(tmp_path, PROMPT)
    file.unlink()
    assert champion_file(root) == PROMPT
    assert "the prompt file is gone" in cli("-C", root, "export", "--write").stderr


def test_the_first_stored_forms_open(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/source-v1", tmp_path, dirs_exist_ok=True)
    assert champion_file(tmp_path / "w").encode() == (tmp_path / "prompt.md").read_bytes()
    workspace = load_workspace(tmp_path / "w")
    assert load_added(workspace.layout).seeds[0] in {seed.id for seed in workspace.seeds.search}


def test_the_inspect_template_gets_a_model_that_reads_the_prompt(cli, tmp_path):
    (tmp_path / "p.md").write_text("Pick a tool.")
    cli("init", tmp_path, "--template", "inspect", "--prompt", tmp_path / "p.md", "--model", "a/b")
    contract = load_contract(tmp_path / "program.md")[0]
    assert contract.models == {"target": "a/b", "mutator": "a/b"}
    assert "prompt" in contract.mutator.surfaces
    assert list(load_policy(tmp_path / "state/policies").prompt.values()) == ["Pick a tool."]
