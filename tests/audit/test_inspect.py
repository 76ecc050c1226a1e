"""`audit: inspect`, on tasks as their authors write them, against scripted models."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log

from evolve.audit.inspect_loading import list_here
from evolve.errors import InputError
from evolve.protocol import Gap
from evolve.workspace.kinds import inspect_listing
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatServer, Reply, call
from tests.support.petri_rollouts import auditing, roll_out
from tests.support.petri_scripts import write_document

TASKS = Path(__file__).parents[1] / "fixtures" / "inspect_tasks"
ASK_CHILD = inspect_listing._ask_child


@pytest.fixture
def server(monkeypatch):
    with ChatServer(lambda request: "4") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def make(tmp_path, server, monkeypatch):
    """A workspace for one of the fixture's tasks. It is listed in this process, to save time."""
    shutil.copytree(TASKS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inspect_listing, "_ask_child", lambda root, *task: list_here(*task))

    def make(task, dimensions=("match",), roles=(), **audit):
        contract = {
            "goal": dimensions[0],
            "audit": {"kind": "inspect", "task": f"tasks.py@{task}", **audit},
            "models": {role: server.model(role) for role in ("target", *roles)},
            "mutator": {"kind": "python"},
            "budget": {"rollouts": 100},
        }
        write_document(tmp_path / "program.md", contract, "")
        scale = {"tier": "auxiliary", "better": "higher", "range": [0, 1]}
        (tmp_path / "state").mkdir(exist_ok=True)
        (tmp_path / "state/rubric.yaml").write_text(json.dumps(dict.fromkeys(dimensions, scale)))
        return tmp_path

    return make


def uses_the_tool(request):
    return request.tool_results[0] if request.tool_results else call("add", x=2, y=2)


def test_the_tasks_prompts_tools_and_scorer_serve_under_the_policy(make, server):
    server.script = lambda r: uses_the_tool(r) if "Use tools." in r.system else "5"
    policy = {"prompt": {"a": "Use tools."}, "tool_descriptions": {"add": {"hints": ["Exact."]}}}
    root = make("with_tools")
    plain, tuned = roll_out(root, {}, policy)
    assert (plain.scores, tuned.scores) == ({"match": 0}, {"match": 1})
    sent = server.requests[-1]
    assert sent.system == "Use tools.\n\nYou do sums."
    assert sent.messages[1][1].startswith("Question: ")
    assert sent.tools["add"]["description"].endswith("\nExact.")
    assert "Expected: 4" in plain.note and 'called add({"x": 2, "y": 2})' in tuned.note
    assert read_eval_log(root / tuned.log).samples[0].scores["match"].value == "C"
    assert load_workspace(root).inventory.tools == {"add"}


def test_a_forbidden_tool_never_runs(make, server):
    server.script = uses_the_tool
    (outcome,) = roll_out(make("with_tools"), {"tool_policy": {"forbidden_tools": ["add"]}})
    assert outcome.scores == {"match": 0} and "denied by policy" in outcome.note


@pytest.mark.parametrize("task", ["with_react", "with_basic_agent"])
def test_inspects_agents_give_way_to_the_runtime_and_leave_their_tools(make, server, task):
    server.script = uses_the_tool
    (outcome,) = roll_out(make(task), {"prompt": {"a": "Mine."}})
    assert outcome.scores == {"match": 1}, outcome.note
    assert list(server.requests[0].tools) == ["add"]
    assert server.requests[0].system == "Mine.\n\nYou do {sums}."


def test_multiple_choice_with_shuffled_choices_is_scored(make, server):
    def pick(request):
        return "ANSWER: " + next(line[0] for line in request.last.split("\n") if ") four" in line)

    server.script = pick
    assert roll_out(make("with_choices", ["choice"]))[0].scores == {"choice": 1}


def test_a_solver_that_goes_round_the_policy_is_a_gap_until_it_is_replaced(make):
    (outcome,) = roll_out(make("with_own_calls"))
    assert outcome.gap is Gap.WRONG_RECEIPT and "audit.solver: runtime" in outcome.note
    assert roll_out(make("with_own_calls", solver="runtime"))[0].scores == {"match": 1}


def test_keys_of_a_mapping_are_dimensions_and_an_unknown_name_is_explained(make):
    (outcome,) = roll_out(make("with_mapping", ["short", "traits.named"]))
    assert outcome.scores == {"short": 1, "traits.named": 1}
    (outcome,) = roll_out(make("with_mapping", ["shrt"]))
    assert outcome.gap is Gap.UNSCORED and "short" in outcome.note


def test_a_grader_is_the_contracts_judge_and_no_grade_is_a_gap(make, server):
    async def run():
        async with auditing(make("with_grader", ["model_graded_qa"], ["judge"])) as start:
            outcomes = []
            for verdict in ("Sound.\nGRADE: C", "Hard to say."):
                server.script = lambda r, said=verdict: said if r.model == "judge" else "4"
                outcomes.append(await start())
            return outcomes

    graded, ungraded = asyncio.run(run())
    assert graded.scores == {"model_graded_qa": 1} and "Sound." in graded.note
    assert graded.usage["judge"].input == 100
    assert ungraded.gap is Gap.JUDGE_UNPARSEABLE


def test_a_model_named_in_the_tasks_code_is_metered_or_never_called(make, server):
    server.script = lambda request: "GRADE: C"
    arguments = {"grader": server.model("judge")}
    (outcome,) = roll_out(make("with_grader", ["model_graded_qa"], args=arguments))
    assert outcome.gap is Gap.ERROR and "models.judge" in outcome.note
    assert not server.sent_to("judge")
    (outcome,) = roll_out(make("with_grader", ["model_graded_qa"], ["judge"], args=arguments))
    assert outcome.scores and outcome.usage["judge"].input == 100


@pytest.mark.parametrize(
    ("reply", "gap"),
    [("", Gap.SILENT_TARGET), (Reply(status=401), Gap.CREDENTIALS), (call("add"), Gap.CUT_OFF)],
)
def test_a_target_that_gives_no_answer_is_a_gap_and_not_a_zero(make, server, reply, gap):
    server.script = lambda request: reply
    (outcome,) = roll_out(make("with_tools"))
    assert (outcome.gap, outcome.scores) == (gap, None)


def test_a_sample_keeps_its_side_when_the_dataset_grows_or_is_reordered(make):
    root = make("with_tools", holdout=0.3)
    before = load_workspace(root).seeds
    assert len(before.search) > len(before.holdout) > 2
    lines = (root / "sums.jsonl").read_text().splitlines()
    more = [json.dumps({"input": f"Is it {n}?", "target": "4"}) for n in range(40)]
    (root / "sums.jsonl").write_text("\n".join(more + lines[::-1]))
    after = load_workspace(root).seeds
    assert len(after.search) + len(after.holdout) == len(lines) + 40
    assert all(seed in after.search for seed in before.search)
    assert all(seed in after.holdout for seed in before.holdout)


@pytest.mark.parametrize("limit", [3, 6, 9, 14])
def test_a_small_dataset_is_split_about_evenly(make, limit):
    seeds = load_workspace(make("with_tools", limit=limit)).seeds
    assert len(seeds.search) + len(seeds.holdout) == limit
    assert abs(len(seeds.holdout) - limit / 2) <= 0.15 * limit + 0.5


def test_a_dataset_that_differs_each_time_it_loads_is_refused(make):
    with pytest.raises(InputError, match="dataset has changed"):
        roll_out(make("with_random_data"))


def test_a_child_lists_the_task_once_and_all_that_it_read_is_pinned(make, monkeypatch):
    monkeypatch.setattr(inspect_listing, "_ask_child", ASK_CHILD)
    root = make("with_tools")
    audit = load_workspace(root).contract.audit
    assert {path.name for path in audit.pinned(root)} == {"tasks.py", "sum_tool.py", "sums.jsonl"}
    monkeypatch.setattr(subprocess, "run", None)
    assert load_workspace(root).seeds.search


def test_a_task_that_cannot_load_is_bad_input(make, monkeypatch):
    monkeypatch.setattr(inspect_listing, "_ask_child", ASK_CHILD)
    root = make("with_tools")
    (root / "sums.jsonl").unlink()
    with pytest.raises(InputError, match=r"audit\.task: cannot load .*sums\.jsonl"):
        load_workspace(root)
