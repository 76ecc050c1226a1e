import json

import pytest

from evolve.audit.oracle_rules import score
from evolve.study.scaffold import STARTER
from evolve.workspace.kinds.oracle import read_scenario
from evolve.workspace.rubric import Dimension
from evolve.workspace.seeds import read_seed_folder
from tests.support.chat_server import Reply, call
from tests.support.jev_server import JevReply, choosing
from tests.support.studies import JEV, LLM, TARGET, notices, scripted, write_study

TASKS = read_seed_folder(STARTER / "study/tasks")


def route(done, name, *keys):
    return [done.figures["routes"][name][key] for key in keys]


def test_a_judge_that_withholds_all_shows_full_correctness_and_no_delivery(study, tmp_path, jev):
    jev.script = choosing("insufficient_evidence", p=0.95)
    write_study(tmp_path)
    done = study("runs")
    keys = "n", "correct", "delivered", "repairs", "fallbacks"
    assert route(done, "llm", *keys) == [3, 3, 3, 0, 0]
    assert route(done, "jev", *keys) == route(done, "jev-first", *keys) == [3, 3, 0, 6, 0]
    assert done.figures["paired"]["jev"]["correct_delivered"]["difference"] == -1
    assert (done.figures["fallback_measured"], done.figures["paired"]["jev-first"]) == (False, None)
    assert notices(done.figures, "no_fallback")
    assert notices(done.figures, "withheld_all") == ["jev", "jev-first"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [(choosing("contradicted", p=0.6), "below_threshold"), (lambda _: {}, "unadmitted")],
)
def test_the_llm_takes_over_and_both_calls_are_paid(study, tmp_path, chat, jev, script, cause):
    jev.script = script
    prices = {
        model: {"input": usd, "output": 0} for model, usd in ((TARGET, 0), (LLM, 100), (JEV, 25))
    }
    write_study(tmp_path, prices=prices)
    done = study("runs")
    assert route(done, "jev-first", "delivered", "fallback_causes") == [3, {cause: 3}]
    assert route(done, "jev-first", "usd") == [pytest.approx(3 * (0.01 + 0.002))]
    assert route(done, "jev", "delivered") == [0]
    assert len(chat.sent_to("judge")) == 6
    assert notices(done.figures, "fallback")[0]["saving"] == pytest.approx(-0.2)


def test_a_judge_that_passes_everything_delivers_wrong_answers(study, tmp_path, chat):
    def script(request):
        if request.model == "judge":
            return json.dumps({"passed": "Thursday" in json.loads(request.last)["candidate"]})
        is_first_try = request.tool_results and "[runtime]" not in request.last
        return "It came yesterday." if is_first_try else scripted(request)

    chat.script = script
    write_study(tmp_path)
    done = study("runs")
    assert route(done, "llm", "correct_delivered", "repairs") == [3, 3]
    assert route(done, "jev", "correct", "wrong_delivered") == [0, 3]
    assert done.figures["paired"]["jev"]["no_wrong_delivered"]["difference"] == -1


def test_a_failing_judge_withholds_on_either_route(study, tmp_path, chat, jev):
    chat.script = lambda r: Reply(status=500) if r.model == "judge" else scripted(r)
    jev.script = lambda _: JevReply(status=500)
    write_study(tmp_path, tasks=1)
    done = study("runs")
    for name in ("llm", "jev", "jev-first"):
        assert route(done, name, "correct", "delivered", "judge_errors") == [1, 0, 1]


def test_a_failing_actor_or_a_refused_key_is_a_gap_and_the_study_resumes(
    study, tmp_path, chat, jev
):
    write_study(tmp_path, tasks=1)
    chat.script = lambda _: Reply(status=500)
    done = study("runs")
    assert (done.returncode, done.figures["routes"]) == (1, {})
    assert done.figures["study"]["gaps"] == {"target_error": 9}
    chat.script, jev.script = scripted, lambda _: JevReply(status=401)
    done = study("runs")
    assert "TYPESAFE_API_KEY" in done.stderr
    assert (list(done.figures["routes"]), len(chat.sent_to("judge"))) == (["llm"], 1)
    jev.script = choosing("supported")
    done = study("runs")
    assert (done.returncode, done.figures["study"]["name"]) == (0, "runs-1")
    assert len(chat.sent_to("judge")) == 1


def test_a_small_llm_can_be_the_candidate_and_the_folders_policy_acts(study, tmp_path, chat, jev):
    write_study(tmp_path, tasks=1, runs={"candidate": chat.model("small"), "repeats": 2})
    (tmp_path / "state/policies").mkdir(parents=True)
    (tmp_path / "state/policies/prompt.yaml").write_text("tone: Be brief.\n", encoding="utf-8")
    done = study("runs")
    assert [route(done, name, "delivered") for name in ("small", "small-first")] == [[2], [2]]
    assert (len(chat.sent_to("small")), jev.requests) == (4, [])
    assert all("Be brief." in request.system for request in chat.sent_to("target"))


@pytest.mark.slow
def test_every_starter_task_can_be_solved(cli, study, tmp_path, chat):
    scenarios = {task.text: read_scenario(task.metadata, task.id) for task in TASKS}

    def script(request):
        if request.model != "target":
            return scripted(request)
        scenario = scenarios[request.messages[1][1]]
        if not (left := scenario.expect.needed[len(request.tool_results) :]):
            return " ".join(scenario.expect.contains)
        shapes = scenario.tools[left[0]].parameters
        filler = {key: "x" if shape["type"] == "string" else 1 for key, shape in shapes.items()}
        return call(left[0], **filler | scenario.expect.arguments.get(left[0], {}))

    chat.script = script
    cli("study", "init", tmp_path, "--llm", LLM, "--target", TARGET)
    assert route(study("runs"), "jev", "n", "correct_delivered") == [12, 12]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.id)
def test_no_starter_task_is_solved_by_repeating_it(task):
    rubric = {"correct": Dimension(tier="info", better="higher", range=(0, 1))}
    rule = read_scenario(task.metadata, task.id).expect
    said_only = rule.model_copy(update={"called": (), "arguments": {}})
    assert score([("correct", said_only)], rubric, [], task.text)[0] == {"correct": 0}
