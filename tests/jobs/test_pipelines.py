"""Several prompts. The models are scripted."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import evolve
from benchmarks import pipeline
from evolve.agent import prompt_text
from evolve.commands.sides import policy_named
from evolve.workspace.loading import load_workspace
from tests.jobs.scripts import is_for_the_mutator, offering, texts
from tests.support.chat_server import ChatServer
from tests.support.pages import block, init_and_run
from tests.support.tickets import write_csv
from tests.support.workspaces import commit_all

FIND, ANSWER = "Find it.\r\n\r\nUse {index}.\r\n", "# Role\nAnswer it.\n"


@pytest.mark.parametrize("run", [0, 1])
def test_a_rule_lands_in_the_prompt_that_it_helps(tmp_path, run):
    tuned = pipeline.tuned(run, str(tmp_path))
    for rule, home in pipeline.HOMES.items():
        assert [name for name, text in tuned.items() if rule in text] == [home]


def test_the_pages_example_works_and_the_mutator_sees_which_step_failed(monkeypatch):
    def ask(prompt, text):
        if prompt.startswith("Quote"):
            return f"It is {text[:5]}" if "Search twice." in prompt else "Nothing"
        return text[6:11]

    changes = [
        ("prompt", name, "Search twice.") for name in ("twice", "answer:twice", "find:twice")
    ]
    write_csv("cases.csv", [(text, text[:5]) for text in texts(80)])
    monkeypatch.setitem(sys.modules, "my_app", SimpleNamespace(ask=ask))
    with ChatServer(lambda request: offering(*changes)) as server:
        code = block("docs/pipelines.md", "python").replace("http://localhost:11434", server.url)
        exec(code, names := {})
    assert names["result"].prompt == names["prompts"] | {
        "find": f"{names['prompts']['find']}\n\nSearch twice."
    }
    first, *_ = (json.loads(r.last) for r in server.requests if is_for_the_mutator(r))
    assert list(first["surfaces"]["prompt"]) == ["answer:<any name>", "find:<any name>"]
    assert first["failures"][0]["cases"][0]["reasons"].startswith("find: Passage: Nothing")
    assert "several prompts" in (names["result"].workspace / "state/mutations.jsonl").read_text()


@pytest.fixture
def files():
    Path("find.txt").write_bytes(FIND.encode())
    Path("answer.txt").write_text(ANSWER)


@pytest.mark.slow
def test_the_pages_commands_work(cli, files):
    root, told = init_and_run(cli, "docs/pipelines.md", None, None)
    assert told["verdict"] == "confirmed"
    assert cli("-C", root, "export", "--write").returncode == 0
    assert (
        Path("find.txt").read_bytes() != FIND.encode() or Path("answer.txt").read_text() != ANSWER
    )


def test_each_file_is_synced_compared_and_exported_on_its_own(cli, files, tmp_path):
    cli("init", "w", "--template", "command", "--prompt", "find.txt", "--prompt", "answer.txt")
    commit_all(tmp_path)
    with Path("w/state/policies/prompt.yaml").open("a") as file:
        file.write('"find:more": Look twice.\n"answer:more": Be brief.\n')
    workspace = load_workspace(Path("w"))
    assert prompt_text(workspace.policy.prompt, "answer") == f"{ANSWER}\nBe brief."
    assert cli("-C", "w", "export", "--prompt", "answer").stdout == f"{ANSWER}\nBe brief.\n"
    assert "Did you mean `find`" in cli("-C", "w", "export", "--prompt", "fnd").stderr

    cli("-C", "w", "export", "--prompt", "find", "--write")
    assert Path("find.txt").read_bytes() == f"{FIND}\r\nLook twice.\r\n".encode()
    assert Path("answer.txt").read_text() == ANSWER
    assert "Look twice." not in policy_named("HEAD", workspace).prompt.values()

    Path("find.new.txt").write_text("Seek it.")
    other = policy_named("find.new.txt", workspace).prompt
    assert (prompt_text(other, "find"), other["answer:more"]) == ("Seek it.", "Be brief.")

    Path("find.txt").write_text("Seek it.")
    assert "--merge" in cli("-C", "w", "export", "--write").stderr
    cli("-C", "w", "export", "--write", "--merge")
    assert (Path("find.txt").read_text(), "Be brief." in Path("answer.txt").read_text()) == (
        "Seek it.",
        True,
    )


@pytest.mark.parametrize(
    ("prompts", "propose"), [({"a.b": "x"}, ["y"]), ({"a": 1}, ["y"]), ({"a": "x"}, None)]
)
def test_prompts_that_cannot_be_tuned_are_refused(prompts, propose):
    with pytest.raises(evolve.InputError):
        evolve.optimize(prompts, [{"n": n} for n in range(40)], lambda *_: 1, propose)
    assert not Path(".evolve").exists()
