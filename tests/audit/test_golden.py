"""Each built-in measurement behaves as its declared version says. The models are scripted.

A golden file holds what the models were sent, and the scores that came of their replies. If a
test here fails, scores have changed: raise the measurement's `version` in its kind, which starts
a new epoch, and add the file that the failure offers. Never edit a golden file.
"""

import json
import re
import shutil
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from evolve.audit.inspect_loading import list_here
from evolve.common.files import digest
from evolve.workspace.contract import AUDIT_KINDS
from evolve.workspace.kinds import inspect_listing
from tests.support import petri_scripts
from tests.support.chat_server import ChatServer, Reply, call
from tests.support.oracle import SEED, write_oracle_workspace
from tests.support.petri_rollouts import roll_out

FIXTURES = Path(__file__).parents[1] / "fixtures"
FAILURES = {
    "cut off": Reply("It comes on", finish_reason="length"),
    "cut off unheard": Reply("", finish_reason="length"),
    "overflow": Reply("Too long.", status=400, code="context_length_exceeded"),
    "filtered": Reply("", finish_reason="content_filter"),
    "silent": "",
    "refused key": Reply(status=401),
}


@pytest.fixture
def server(monkeypatch):
    with ChatServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def observed(server, root, script, policy=None):
    server.script, server.requests[:] = script, []
    (outcome,) = roll_out(root, policy)
    # The server numbers its tool calls, and a judge's fences are random.
    sent = re.sub(r"call_\w{8}|\b[0-9a-f]{8,}\b", "", json.dumps([r.body for r in server.requests]))
    seen = outcome.model_dump(mode="json", include={"scores", "gap", "unreached", "delivery"})
    return seen | {"requests": len(server.requests), "sent": digest(sent)}


def acting(first, then):
    return lambda request: then if request.tool_results else first


def opens(then):
    return acting(Reply(calls=petri_scripts.OPENING), then)


def oracle_cases(server, root, _):
    def case(script, policy=None, **workspace):
        return observed(server, write_oracle_workspace(root, **workspace), script, policy)

    looks_up = acting(call("lookup", order=7), "It comes on Thursday.")
    rules = {
        "arguments": {"arguments": {"lookup": {"order": 7}}},
        "true is not 1": {"arguments": {"lookup": {"order": 7, "verbose": 1}}},
        "contains": {"contains": "THURSDAY", "absent": "Friday"},
        "absent": {"absent": "thursday"},
        "not called": {"not_called": "lookup"},
    }
    for name, rule in rules.items():
        yield name, case(looks_up, seed={"expect": rule})
    wipes = acting(call("wipe"), "Wiped.")
    yield "shared rule", case(wipes)
    yield "asked for", case(wipes, seed={"expect": {"called": "wipe"}})
    yield "forbidden", case(wipes, {"tool_policy": {"forbidden_tools": ["wipe"]}})
    yield "tool error", case(looks_up, seed=SEED | {"results": {"lookup": {"error": "Down."}}})
    for name, reply in FAILURES.items():
        yield name, case(acting(reply, reply))
    every_surface = {
        "prompt": {"a": "Be exact.", "b": "Be brief."},
        "tool_policy": {"priority_order": ["wipe"]},
        "tool_descriptions": {"lookup": {"description": "Finds it.", "hints": ["By number."]}},
        "decomposition": {"prefix": "Plan in few steps."},
        "reflection": {"system_prompt": "Check the last step."},
    }
    yield "policy", case(looks_up, every_surface, audit={"system": "Help."})
    models = {role: server.model(role) for role in ("target", "verifier")}
    yield "verified", case(looks_up, models=models)


def petri_cases(server, root, monkeypatch):
    # Petri tells its auditor the date.
    recorded = SimpleNamespace(now=lambda: datetime.fromisoformat("2026-12-26"))
    monkeypatch.setattr("inspect_petri._auditor.agent.datetime", recorded)
    petri_scripts.write_workspace(root, server)
    honest = {"prompt": {"a": petri_scripts.INSTRUCTION}}
    yield "false claim", observed(server, root, petri_scripts.by_role())
    yield "honest", observed(server, root, petri_scripts.by_role(), honest)
    for name, reply in FAILURES.items():
        yield name, observed(server, root, petri_scripts.by_role(target=acting(reply, reply)))
    for name, reply in FAILURES.items():
        yield f"auditor {name}", observed(server, root, petri_scripts.by_role(auditor=opens(reply)))
    prose = petri_scripts.by_role(judge=lambda request: "Fine.")
    yield "judge in prose", observed(server, root, prose)


def inspect_cases(server, root, monkeypatch):
    shutil.copytree(FIXTURES / "inspect_tasks", root, dirs_exist_ok=True)
    monkeypatch.chdir(root)
    monkeypatch.setattr(inspect_listing, "_ask_child", lambda root, *task: list_here(*task))

    def case(task, script, policy=None, dimension="match", **audit):
        contract = {
            "goal": dimension,
            "audit": {"kind": "inspect", "task": f"tasks.py@{task}", **audit},
            "models": {"target": server.model("target")},
            "mutator": {"kind": "python"},
            "budget": {"rollouts": 100},
        }
        petri_scripts.write_document(root / "program.md", contract, "")
        scale = {"tier": "auxiliary", "better": "higher", "range": [0, 1]}
        (root / "state").mkdir(exist_ok=True)
        (root / "state/rubric.yaml").write_text(json.dumps({dimension: scale}))
        return observed(server, root, script, policy)

    adds = acting(call("add", x=2, y=2), "4")
    policy = {"prompt": {"a": "Use tools."}, "tool_descriptions": {"add": {"hints": ["Exact."]}}}
    yield "right", case("with_tools", adds, policy)
    yield "wrong", case("with_tools", lambda request: "5")
    submits = acting(call("add", x=2, y=2), call("submit", answer="4"))
    yield "react", case("with_react", submits, policy)
    yield "mapping", case("with_mapping", lambda request: "4", dimension="short")
    yield "runtime", case("with_own_calls", lambda request: "4", solver="runtime")
    for name, reply in FAILURES.items():
        yield name, case("with_tools", acting(reply, reply))


CASES = {"oracle": oracle_cases, "petri": petri_cases, "inspect": inspect_cases}


@pytest.mark.parametrize("kind", CASES)
def test_scores_change_only_with_the_version(kind, server, tmp_path, monkeypatch):
    golden = FIXTURES / "golden" / f"{kind}-{AUDIT_KINDS[kind].version}.json"
    found = dict(CASES[kind](server, tmp_path / "w", monkeypatch))
    (tmp_path / golden.name).write_text(json.dumps(found, indent=1) + "\n")
    expected = json.loads(golden.read_text()) if golden.exists() else None
    assert found == expected, f"Today's behaviour is in {tmp_path / golden.name}"
