"""What the judge, the agent and the user of `ask` are told. The models are scripted."""

import json
import os
import sys
from unittest.mock import patch

import pytest

from evolve.ask.operator_prompt import operator_prompt
from evolve.events.records import Changed
from evolve.policy import Policy
from tests.support import awkward_mcp
from tests.support.chat_server import Reply, call
from tests.support.provider_servers import SERVERS

RULE = "Ask which order is meant."
AWKWARD = {"mcp_servers": {"odd": {"command": sys.executable, "args": [awkward_mcp.__file__]}}}


def changed(section, previous, value, kind="keep"):
    place = {"surface": "prompt", "section": section, "previous": previous, "value": value}
    return Changed(id="m", kind=kind, live=True, policy="", **place)


def test_the_judge_sees_the_operators_rule_and_no_tuned_text(cli, chat, ask, tmp_path, monkeypatch):
    (tmp_path / "system.md").write_text(f"{RULE}\n")
    root = tmp_path / "w"
    cli("init", root, "--template", "command", "--prompt", tmp_path / "system.md")
    monkeypatch.chdir(root)
    tuned = {"surface": "prompt", "section": "style", "value": "TUNED", "hypothesis": "Helps."}
    (root / "edit.json").write_text(json.dumps(tuned))
    assert (done := cli("apply", root / "edit.json")).returncode == 0, done.stderr
    ask("--model", chat.model("actor"), "--judge", chat.model("judge"))
    assert RULE in chat.sent_to("judge")[0].text and "TUNED" not in chat.sent_to("judge")[0].text
    assert "TUNED" in chat.sent_to("actor")[0].system


def test_a_rule_that_mutations_rewrote_or_deleted_comes_back_and_a_hand_edit_stays():
    live = Policy(prompt={"a": "twice", "c": "own\ntuned\nby hand"})
    changes = [
        changed("a", RULE, "once"),
        changed("a", "once", "twice"),
        changed("b", "Be polite.", None),
        changed("c", "own", "own\ntuned"),
    ]
    assert operator_prompt(live, changes) == f"{RULE}\n\nown\nby hand\n\nBe polite."


@pytest.mark.parametrize("protocol", SERVERS)
def test_awkward_mcp_tools_work_and_the_judge_sees_an_image(workspace, ask, protocol):
    def script(request):
        if request.model == "judge":
            return Reply('{"passed": true}', thinks=5)
        calls = [(name, {"bin": 1}) for name in request.tools if "_file" not in name]
        return "Counted." if request.tool_results else Reply(calls=calls, thinks=5)

    with SERVERS[protocol](script) as server, patch.dict(os.environ, server.env):
        models = {"target": server.model("actor"), "verifier": server.model("judge")}
        workspace(runtime=AWKWARD, models=models)
        done = ask()
    assert done.json["status"] == "completed", done.json
    dotted, long, structured, blob, audio, _ = server.sent_to("actor")[-1].tool_results
    assert (dotted, long, structured) == ("17", "18", '{"bolts": 19}')
    assert "3 bytes of application/zip" in blob and "audio/ogg" in audio
    assert "`broken` of `odd` is skipped" in done.stderr
    (judged,) = server.sent_to("judge")
    assert judged.images == [f"data:image/png;base64,{awkward_mcp.PNG}"]
    assert "Attached image 1." in judged.text
    assert ("json_schema" in json.dumps(judged.raw)) == (protocol != "chat")


def test_judge_and_user_are_told_that_an_answer_was_cut(workspace, chat, ask):
    workspace()
    chat.play([Reply("There are", finish_reason="length")])
    done = ask()
    assert "cut off" in json.loads(chat.sent_to("judge")[0].last)["candidate_cut_off"]
    (warning,) = done.json["warnings"]
    assert "sampling.target.max_tokens" in warning and warning in done.stderr
    chat.play(["There are 17."])
    assert ask().json["warnings"] == [] and "cut_off" not in chat.sent_to("judge")[0].last


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("HELD looks fine."), "not one JSON verdict"),
        (Reply("HELD is too long.", status=400, code="context_length_exceeded"), "context window"),
    ],
)
def test_review_shows_a_judges_invalid_reply(workspace, chat, ask, cli, reply, cause):
    workspace()
    chat.play(["Done."], [reply])
    done = ask()
    assert cause in done.json["detail"] and "HELD" not in done.stdout + done.stderr
    assert reply.text in cli("review", "show", done.json["session"]).stdout


HOOK = """
import os
from house_rules import WHY
from evolve.runtime.hooks import Escalate

print("loading")
os.write(1, b"as a library in C would")

def check(event):
    print(event.case.candidate)
    os.write(1, event.case.candidate.encode())
    return Escalate(WHY)
"""


@pytest.mark.slow
def test_a_hook_may_print_and_import_a_module_that_the_agent_cannot_rewrite(workspace, chat, spawn):
    files = {"checks/hook.py": HOOK, "checks/house_rules.py": "WHY = 'Refund.'"}
    root = workspace(files=files, runtime={"hooks": {"post_verify": "checks/hook.py:check"}})
    chat.play([call("write_file", path="checks/house_rules.py", content=""), "HELD"])
    done = spawn("ask", "Count.", "--json")
    outcome = json.loads(done.stdout)
    assert outcome["cause"] == "escalated" and "HELD" not in done.stdout + done.stderr
    assert "protected" in chat.sent_to("actor")[-1].last
    timeline = (root / ".evolve/sessions" / outcome["session"] / "timeline.jsonl").read_text()
    assert json.loads(timeline.splitlines()[-1])["text"] == "HELD\nHELD"


def test_half_an_emoji_in_a_reply_does_not_end_the_task(workspace, chat, ask):
    workspace()
    chat.play([Reply("Looking \ud83d", calls=[("search_files", {"query": "\ud83d"})]), "17 \ud83d"])
    assert ask().json["answer"] == "17 \ufffd"


def test_a_search_names_the_files_that_it_skipped(workspace, chat, ask):
    root = workspace()
    (root / "wide.txt").write_text("zebra", encoding="utf-16")
    (root / "bare.txt").write_text("zebra", encoding="utf-16-le")
    (root / "huge.log").write_text("zebra")
    os.truncate(root / "huge.log", 25_000_000)
    chat.play([call("search_files", query="zebra"), "None."])
    ask()
    said = chat.sent_to("actor")[-1].last
    assert "Nothing matches" not in said
    for line in ("wide.txt: not UTF-8", "bare.txt: not UTF-8", "huge.log: 25,000,000 bytes"):
        assert line in said
