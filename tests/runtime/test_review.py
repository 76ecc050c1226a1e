import json
import shutil
from pathlib import Path

import pytest

from evolve.ask.sessions import Sessions
from evolve.common.masking import Masker
from tests.support.chat_server import Reply, call

SAMPLE = Path(__file__).parents[1] / "fixtures" / "session-v1"


@pytest.fixture
def held(workspace, chat, ask):
    workspace(files={"bin.txt": "17 bolts"})
    verdict = '{"passed": false, "reflection": "The file says 17.", "should_retry": false}'
    chat.play([call("read_file", path="bin.txt"), "18 bolts\x1b[0m"], [verdict])
    return ask().json["session"]


def listed(cli):
    return [each["session"] for each in json.loads(cli("review", "--json").stdout)]


def test_list_and_show(held, cli):
    assert held in cli("review").stdout
    shown = cli("review", "show", held[-6:]).stdout
    for text in ("Count the bolts.", "17 bolts", "The file says 17.", "18 bolts\\x1b[0m"):
        assert text in shown


@pytest.mark.parametrize(
    ("action", "decision", "answer"),
    [("release", "released", "18 bolts\x1b[0m"), ("reject", "rejected", "")],
)
def test_a_decision_is_recorded_once(held, cli, action, decision, answer):
    done = cli("review", action, held, "--note", "I counted.", "--json")
    assert json.loads(done.stdout) == {"session": held, "decision": decision, "answer": answer}
    review = json.loads(cli("review", "show", held, "--json").stdout)["review"]
    assert (review["decision"], review["note"]) == (decision, "I counted.")
    assert listed(cli) == []
    again = cli("review", "release", held)
    assert again.returncode == 2 and decision in again.stderr and not again.stdout


def test_continue_sends_the_note_and_verifies_with_the_earlier_evidence(held, cli, chat):
    chat.play(["17 bolts"])
    done = cli("review", "continue", held, "--note", "Trust the file.")
    assert (done.returncode, done.stdout) == (0, "17 bolts\n")
    actor, judge = chat.requests
    assert actor.last.endswith("Trust the file.") and actor.tool_results == ["17 bolts"]
    state = json.loads(judge.last)
    assert state["request"] == "Count the bolts." and len(state["current_evidence"]) == 1
    assert "Trust the file." in state["task_contract"]["requirements"][0]
    assert listed(cli) == []


def test_a_continuation_that_stops_leaves_the_answer_held(held, cli, chat):
    chat.play([Reply(status=401)])
    assert cli("review", "continue", held, "--note", "Again.").returncode == 1
    assert listed(cli) == [held]


def test_two_operators_cannot_decide_at_once(held, cli):
    with Sessions(Path(".evolve/sessions"), Masker()).reviewing(held):
        done = cli("review", "release", held)
    assert done.returncode == 1 and "another process" in done.stderr


@pytest.mark.parametrize("name", ["nothing", "../..", ""])
def test_an_unknown_id_lists_the_known_ones(held, cli, name):
    done = cli("review", "show", name)
    assert done.returncode == 2 and held in done.stderr


def test_the_first_format_still_continues_and_a_newer_one_is_refused(workspace, chat, cli):
    sessions = workspace() / ".evolve/sessions"
    old, new = (
        shutil.copytree(SAMPLE, sessions / name) / "session.json" for name in ("old", "new")
    )
    new.write_text(json.dumps(json.loads(old.read_text()) | {"format": 2}))
    assert listed(cli) == ["old"]
    assert "Upgrade evolve" in cli("review", "show", "new").stderr
    assert cli("review", "continue", "old", "--note", "Again.").returncode == 0
    assert chat.requests[0].tool_results == ["17 bolts"]
