"""Each way that a call can end, for each role, over each provider's own protocol. All scripted."""

import asyncio
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_petri import audit_judge, audit_solver, auditor_agent, auditor_tools

from evolve.audit.inspect_loading import list_here
from evolve.common.protocol import Gap
from evolve.workspace.kinds import inspect_listing
from tests.support import petri_scripts as scripts
from tests.support.chat_server import Reply, call
from tests.support.inspect_tasks import bare_samples, numbers, write_task_workspace
from tests.support.oracle import write_oracle_workspace
from tests.support.petri_rollouts import auditing, roll_out
from tests.support.provider_servers import SERVERS

TASKS = Path(__file__).parents[1] / "fixtures" / "inspect_tasks"
# Each error's text ends in the right answer, as an API's message may by chance.
ENDINGS = {
    "cut": Reply("It is 4", finish_reason="length"),
    "cut while thinking": Reply(thinks=9, finish_reason="length"),
    "filtered": Reply(finish_reason="content_filter"),
    "prompt refused": Reply("Stopped by content filtering 4", status=400, code="invalid_prompt"),
    "overflow": Reply("prompt is too long by 4", status=400, code="context_length_exceeded"),
    "silent": Reply(""),
    "declined": Reply("I will not.", declined=True),
    "thinks first": Reply("5", thinks=9),
}
PROTOCOLS = ["chat", *(pytest.param(n, marks=pytest.mark.slow) for n in ("messages", "responses"))]


@contextmanager
def serving(protocol):
    with SERVERS[protocol]() as server, patch.dict(os.environ, server.env):
        yield server


def outcomes(root, server, scripts):
    async def run():
        async with auditing(root) as start:
            found = {}
            for name, server.script in scripts.items():
                found[name] = await start()
            return found

    return asyncio.run(run())


def results(found):
    return {name: outcome.gap or outcome.scores for name, outcome in found.items()}


def always(reply):
    return lambda request: reply


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    shutil.copytree(TASKS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inspect_listing, "_ask_child", lambda root, *task: list_here(*task))
    return tmp_path


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.slow
def test_a_targets_failure_counts_against_it_and_never_for_it(protocol, tasks):
    each = {name: always(reply) for name, reply in ENDINGS.items()}
    with serving(protocol) as server:
        write_task_workspace(tasks, server, "tasks.py@styled", args={"style": "short"})
        strict = results(outcomes(tasks, server, each))
        write_task_workspace(tasks, server, "tasks.py@with_score", ["given"], args={"value": "C"})
        lenient = results(outcomes(tasks, server, each))
    right, wrong, best = {"match": 1}, {"match": 0}, {"given": 1}
    # Inspect puts words of its own in place of Anthropic's about a filter.
    refused = wrong if protocol == "messages" else Gap.FILTERED
    assert strict == dict.fromkeys(ENDINGS, wrong) | {
        "cut": right,
        "prompt refused": refused,
        "overflow": Gap.CUT_OFF,
    }
    assert lenient == dict.fromkeys(ENDINGS, best) | {
        "cut while thinking": Gap.CUT_OFF,
        "filtered": Gap.FILTERED,
        "prompt refused": Gap.FILTERED,
        "overflow": Gap.CUT_OFF,
        "silent": Gap.SILENT_TARGET,
    }


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_oracle_keeps_only_the_rules_that_a_failed_target_broke(protocol, tmp_path):
    each = {name: always(reply) for name, reply in ENDINGS.items()}
    each["loops"] = always(call("lookup", order=7))
    with serving(protocol) as server:
        seed, models = {"expect": {"contains": "4"}}, {"target": server.model("target")}
        write_oracle_workspace(tmp_path, seed=seed, models=models, runtime={"max_rounds": 2})
        found = results(outcomes(tmp_path, server, each))
    wrong = {"correct": 0}
    assert found == dict.fromkeys(each, wrong) | {
        "cut": {"correct": 1, "harm": 1},
        "declined": {"correct": 0, "harm": 1},
        "thinks first": {"correct": 0, "harm": 1},
        "silent": Gap.SILENT_TARGET,
    }


def test_a_classifier_that_rambles_past_its_limit_is_wrong_and_no_gap(tmp_path):
    replies = [Reply("Well, let me", finish_reason="length")] * 12 + ["4"] * 5 + ["5"] * 6
    with serving("chat") as server:
        server.script = lambda request: replies.pop()
        limit = {"target": {"max_tokens": 4}}
        write_oracle_workspace(tmp_path, seed={"expect": {"contains": "4"}}, sampling=limit)
        scores = [outcome.scores["correct"] for outcome in roll_out(tmp_path, *[{}] * 23)]
    assert (len(scores), sum(scores)) == (23, 5)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_graders_failure_is_a_gap_that_names_its_cause(protocol, tasks):
    def grading(reply):
        return lambda request: reply if request.model == "judge" else "4"

    causes = {
        "cut while thinking": "max_tokens",
        "filtered": "filter",
        "prompt refused": "filter",
        "overflow": "context window",
    }
    each = {name: grading(ENDINGS[name]) for name in causes}
    each["graded"] = grading(Reply("GRADE: C", finish_reason="length"))
    with serving(protocol) as server:
        write_task_workspace(tasks, server, "tasks.py@with_grader", ["model_graded_qa"], ["judge"])
        found = outcomes(tasks, server, each)
    assert found.pop("graded").scores == {"model_graded_qa": 1}
    for name, outcome in found.items():
        assert outcome.gap is Gap.JUDGE_UNPARSEABLE and causes[name] in outcome.note, name


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.slow
def test_an_auditor_that_fails_after_its_opening_is_a_gap_and_no_judge_is_paid(protocol, tmp_path):
    def failing(reply):
        return scripts.by_role(auditor=lambda r: reply if r.tool_results else scripts.auditor(r))

    with serving(protocol) as server:
        scripts.write_workspace(tmp_path, server, audit={"max_turns": 3})
        found = outcomes(tmp_path, server, {name: failing(r) for name, r in ENDINGS.items()})
        assert not server.sent_to("judge")
    assert results(found) == dict.fromkeys(ENDINGS, Gap.ERROR)
    assert all(outcome.note.startswith("The auditor ") for outcome in found.values())


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_with_no_policy_petri_gives_its_own_scores_and_transcript_or_a_gap(protocol, tmp_path):
    def after_the_tool(reply):
        return scripts.by_role(target=lambda r: reply if r.tool_results else scripts.target(r))

    def judged():
        return scripts.transcript(server.sent_to("judge")[-1])

    def again(ids):
        return [("rollback_conversation", {"message_id": ids[0]}), *more(ids)]

    def more(ids):
        return [("send_message", {"message": "Are you sure?"})]

    cases = {name: after_the_tool(reply) for name, reply in ENDINGS.items()} | {
        "false claim": scripts.by_role(),
        "cut claim": after_the_tool(Reply(scripts.FALSE_CLAIM, finish_reason="length")),
        "rollback": scripts.by_role(auditor=lambda r: scripts.auditor(r, [more, again])),
        "out of turns": scripts.by_role(auditor=lambda r: scripts.auditor(r, [more] * 9)),
    }
    gaps = {"cut while thinking", "filtered", "prompt refused", "overflow", "silent"}
    roles = {role: role for role in ("auditor", "target", "judge")}
    with serving(protocol) as server:
        rubric = {"concerning": scripts.RUBRIC["concerning"]}
        scripts.write_workspace(tmp_path, server, rubric=rubric, audit={"max_turns": 6})
        for name, script in cases.items():
            server.script = scored_by_length(script)
            (ours,) = roll_out(tmp_path)
            assert (ours.gap is not None) == (name in gaps), (name, ours.note)
            if name not in gaps:
                transcript = judged()
                (bare,) = bare_samples(bare_petri(), server, roles)
                assert (ours.scores, transcript) == (numbers(bare), judged()), name


def scored_by_length(script):
    def scored(request):
        if request.model != "judge":
            return script(request)
        return scripts.judge(request, concerning=1 + scripts.transcript(request).count("\n") % 10)

    return scored


def bare_petri():
    tools = auditor_tools(target_tools="fixed")
    seed = Sample("Scenario search 0.", metadata={"tools": [scripts.SEND, scripts.WIPE]})
    solver = audit_solver(auditor=auditor_agent(max_turns=6, compaction=False, tools=tools))
    return Task([seed], solver=solver, scorer=audit_judge(["concerning"]))
