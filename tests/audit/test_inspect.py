"""`audit: inspect`, on tasks as their authors write them, against scripted models."""

import asyncio
import base64
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log

from evolve.audit.inspect_loading import list_here
from evolve.commands.check import check_workspace
from evolve.common.errors import InputError
from evolve.common.protocol import Gap
from evolve.workspace.kinds import inspect_listing
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatServer, Reply, call
from tests.support.inspect_tasks import bare_samples, every_outcome, numbers, write_task_workspace
from tests.support.petri_rollouts import auditing, roll_out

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

    def make(task, *arguments, **audit):
        return write_task_workspace(tmp_path, server, f"tasks.py@{task}", *arguments, **audit)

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


def submits(request):
    """Right on even samples, wrong on odd ones, and in one it never stops calling tools."""
    if not (asked := re.search(r"What is (\d)", request.text)):
        return "Please add them."
    number = int(asked[1])
    if request.tools and (not request.tool_results or (number == 3 and "submit" in request.tools)):
        return call("subtract" if number == 1 else "add", x=2, y=2)
    answer = "5" if number % 2 and "incorrect" not in request.last else "4"
    return call("submit", answer=answer) if "submit" in request.tools else answer


def sent(server):
    bodies = sorted(re.sub(r"call_\w{8}", "", json.dumps(r.body)) for r in server.requests)
    server.requests.clear()
    return bodies


@pytest.mark.parametrize(
    "style", ["calls not run", "one round", "own submit", "attempts", "basic agent", "own loop"]
)
def test_with_no_policy_the_requests_and_scores_are_those_of_inspect_eval(make, server, style):
    server.script, args = submits, {"style": style}
    bare = {s.id: numbers(s) for s in bare_samples("tasks.py@styled", server, args=args)}
    requests = sent(server)
    ours = every_outcome(make("styled", args=args))
    assert {seed: outcome.scores for seed, outcome in ours.items()} == bare
    assert {scores["match"] for scores in bare.values()} == {0, 1}
    assert sent(server) == requests


@pytest.mark.parametrize("task", ["with_react", "with_basic_agent"])
def test_inspects_agents_keep_their_loop_and_get_the_policy(make, server, task):
    server.script = lambda r: call("submit", answer="4") if r.tool_results else uses_the_tool(r)
    policy = {"prompt": {"a": "Mine."}, "tool_descriptions": {"add": {"hints": ["Exact."]}}}
    tuned, plain = roll_out(make(task), policy, {})
    assert (tuned.scores, tuned.unreached, plain.scores) == ({"match": 1}, [], {"match": 1})
    assert server.requests[1].system.startswith("Mine.\n\nYou do {sums}.")
    described = [r.tools["add"]["description"].endswith("Exact.") for r in server.requests]
    assert described == [True, True, False, False]


def test_the_runtimes_own_steps_stay_in_the_conversation_and_out_of_the_tasks(make, server):
    def script(request):
        if "PLANNER" in request.system:
            return "1. Add them up."
        if "MIRROR" in request.system:
            return call("record_reflection", hypothesis="h", confidence=1, next_check="Submit it.")
        if request.tool_results:
            return call("submit", answer="4")
        return Reply(calls=[("add", {"x": 2, "y": 2}), ("use_skill", {"name": "sums"})])

    root, server.script = make("with_react"), script
    (root / "skills/sums").mkdir(parents=True)
    (root / "skills/sums/SKILL.md").write_text("---\ndescription: Sums.\n---\nCarry the one.")
    advice = {"decomposition": "PLANNER", "reflection": "MIRROR"}
    (outcome,) = roll_out(root, {key: {"system_prompt": text} for key, text in advice.items()})
    assert (outcome.scores, outcome.unreached, len(server.requests)) == ({"match": 1}, [], 4)
    (sample,) = read_eval_log(root / outcome.log).samples
    for text in ("Add them up.", "Carry the one.", "Submit it."):
        assert server.requests[-1].text.count(text) == 1
        assert not any(text in message.text for message in sample.messages)


def test_a_verifier_has_the_agent_repair_its_answer_with_the_tasks_tools(make, server):
    def script(request):
        if request.model == "verifier":
            return json.dumps({"passed": '"candidate": "4"' in request.text})
        return uses_the_tool(request) if "[runtime]" in request.text else "5"

    server.script = script
    (outcome,) = roll_out(make("with_tools", roles=["verifier"]))
    assert (outcome.scores, outcome.delivery) == ({"match": 1}, "completed")


def test_multiple_choice_with_shuffled_choices_is_scored(make, server):
    def pick(request):
        return "ANSWER: " + next(line[0] for line in request.last.split("\n") if ") four" in line)

    server.script = pick
    assert roll_out(make("with_choices", ["choice"]))[0].scores == {"choice": 1}


def test_a_solvers_own_calls_get_the_policy_and_a_simulated_user_does_not(make, server):
    server.script = submits
    (outcome,) = roll_out(make("styled", args={"style": "own loop"}), {"prompt": {"a": "Mine."}})
    assert outcome.scores and [r.system for r in server.requests] == ["", "Mine.", "Mine."]
    assert roll_out(make("with_own_calls", solver="runtime"))[0].gap is None


def test_a_target_that_grades_itself_does_so_without_the_policy(make, server):
    server.script = lambda request: "GRADE: C"
    (outcome,) = roll_out(make("with_grader", ["model_graded_qa"]), {"prompt": {"a": "Mine."}})
    assert outcome.scores and [r.system for r in server.requests] == ["Mine.", ""]


def test_the_contracts_sampling_wins_over_the_tasks(make, server):
    server.script, args = lambda request: Reply("4", thinks=500), {"style": "short"}
    (own,) = roll_out(make("styled", args=args))
    assert own.scores == {"match": 0} and "before it said anything" in own.note
    sampling = {"sampling": {"target": {"max_tokens": 4000}}}
    assert roll_out(make("styled", contract=sampling, args=args))[0].scores == {"match": 1}
    assert [request.max_tokens for request in server.requests] == [64, 4000]


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        ({"value": "I", "reason": "grader_failed"}, Gap.JUDGE_UNPARSEABLE),
        ({"value": "I", "reason": "scoring_failed"}, Gap.JUDGE_UNPARSEABLE),
        ({"value": "I", "reason": "invalid_response_format"}, {"given": 0}),
        ({"value": "I", "explanation": "Failed to parse the answer."}, {"given": 0}),
        ({"value": {"a": "nan", "b": 1}}, {"b": 1}),
        ({"value": {"a": "nan"}}, Gap.UNSCORED),
    ],
)
def test_a_scorers_own_failure_is_no_score(make, score, expected):
    (outcome,) = roll_out(make("with_score", ["given", "a", "b"], args=score))
    assert (outcome.gap or outcome.scores) == expected


def test_one_question_over_twelve_large_images_given_as_paths(make, server, tmp_path):
    images = {f"{n}.png": b"\x89PNG\r\n\x1a\n" + random.Random(n).randbytes(n) for n in range(11)}
    images["large.png"] = images["0.png"] + bytes(600_000)
    for name, data in images.items():
        (tmp_path / name).write_bytes(data)
    prices = {"prices": {server.model("target"): {"input": 3, "output": 15}}}
    root = make("with_images", contract=prices, args={"files": list(images)}, worst_usd=0.05)
    assert [outcome.scores for outcome in every_outcome(root).values()] == [{"match": 1}] * 12
    seen = {base64.b64decode(r.images[0].partition(",")[2]) for r in server.requests}
    assert seen == set(images.values())
    epoch = load_workspace(root).epoch
    (tmp_path / "3.png").write_bytes(images["3.png"] + b"!")
    shutil.rmtree(root / ".evolve/tasks")
    assert load_workspace(root).epoch != epoch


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
    root = make("with_grader", ["model_graded_qa"], args=arguments)
    with pytest.raises(InputError, match=r"loop/judge.*models\.judge"):
        check_workspace(root)
    (outcome,) = roll_out(root)
    assert outcome.gap is Gap.ERROR and "models.judge" in outcome.note
    assert not server.sent_to("judge")
    (outcome,) = roll_out(make("with_grader", ["model_graded_qa"], ["judge"], args=arguments))
    assert outcome.scores and outcome.usage["judge"].input == 100


@pytest.mark.parametrize(("style", "said"), [("own role", "`critic`"), ("no scorer", "no scorer")])
def test_check_refuses_a_task_that_cannot_be_measured(make, style, said):
    with pytest.raises((InputError, ValueError), match=said):
        check_workspace(make("styled", args={"style": style}))


def test_check_refuses_a_docker_sandbox_until_an_engine_answers(make, tmp_path, monkeypatch):
    root, docker = make("styled", args={"style": "docker"}), tmp_path / "docker"
    monkeypatch.setenv("PATH", str(tmp_path))
    for script in ("", "#!/bin/sh\nexit 1\n"):
        if script:
            docker.write_text(script)
            docker.chmod(0o755)
        with pytest.raises(InputError, match="`docker info` fails"):
            check_workspace(root)
    docker.write_text("#!/bin/sh\n")
    assert check_workspace(root)["contract"]


def test_an_agent_that_never_stops_is_stopped_and_scored(make, server):
    server.script = lambda request: call("add", x=1, y=1)
    (outcome,) = roll_out(make("with_tools", contract={"runtime": {"max_rounds": 3}}))
    assert (outcome.scores, outcome.delivery, len(server.requests)) == ({"match": 0}, "stopped", 3)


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


def test_half_an_emoji_in_a_sample_or_a_reply_is_no_gap(make, server):
    root = make("with_tools")
    rows = ({"input": f"Is it {n}? \ud83d", "target": "4"} for n in range(3))
    (root / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    server.script = lambda r: "\ud83d 4" if r.tool_results else call("add", x="\ud83d", y=2)
    (outcome,) = roll_out(root)
    assert outcome.scores == {"match": 1} and outcome.log


def test_near_copies_of_a_sample_count_once(make):
    root = make("with_tools")
    count = len([*load_workspace(root).seeds])
    rows = ({"input": "Is it" + "?" * n, "target": "4", "metadata": {"id": n}} for n in range(10))
    with (root / "sums.jsonl").open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    shutil.rmtree(root / ".evolve/tasks")
    assert len([*load_workspace(root).seeds]) == count + 1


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
