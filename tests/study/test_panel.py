import json
import os
import subprocess
import sys
import threading

import pytest

from evolve.runtime.evidence import Case
from evolve.workspace.layout import Layout
from evolve.workspace.lock import sole_writer
from tests.support.chat_server import Reply
from tests.support.jev_server import JevReply, choice, choosing
from tests.support.studies import JEV, LLM, OPTIONS, STARTER_PANEL, notices, spread, write_study

# A call to either server then costs a cent.
PRICES = {LLM: {"input": 100, "output": 0}, JEV: {"input": 125, "output": 0}}


def counts(done, engine):
    return [done.figures["engines"][engine][key] for key in ("n", "correct", "unadmitted")]


@pytest.mark.slow
def test_the_starter_panel_runs_over_http_and_scores_again_offline(cli, study, tmp_path, chat, jev):
    assert cli("study", "init", tmp_path, "--llm", LLM).returncode == 0
    labels = {json.dumps(row["state"]): row["label"] for row in STARTER_PANEL}
    chat.script = lambda request: json.dumps(
        {
            "verdict": {
                "probabilities": spread(labels[json.dumps(json.loads(request.last)["state"])])
            }
        }
    )
    done = study("panel")
    assert done.returncode == 0
    assert counts(done, "llm") == [72, 72, 0]
    assert counts(done, "jev") == [72, list(labels.values()).count("supported"), 0]
    assert done.figures["paired"]["verdict"] == "inferior"
    assert (notices(done.figures, "model_labelled"), done.figures["next_kind"]) == ([72], "keep")
    assert sorted(json.dumps(request.state) for request in jev.requests) == sorted(labels)

    scored = json.loads(cli("study", "score", done.figures["ledger"], "--json").stdout)
    assert scored.items() <= done.figures.items()
    assert cli("study", "score", done.figures["ledger"], "--margin", -0.9).returncode == 2
    assert study("panel").figures == done.figures
    assert (len(chat.requests), len(jev.requests)) == (72, 72)
    assert cli("study", "init", tmp_path).returncode == 2


def test_the_starter_states_are_what_the_runtime_shows_a_judge():
    assert len({row["source"] for row in STARTER_PANEL}) >= 15
    assert {row["label"] for row in STARTER_PANEL} == set(OPTIONS)
    assert all(row["state"].keys() == Case("a", "b").state().keys() for row in STARTER_PANEL)


def test_two_llms_answer_nouls_and_scores(study, tmp_path, chat):
    noul = {"type": "noul", "instructions": "Is it late?"}
    scale = {"type": "score", "instructions": "How late?", "criteria": ["no", "a bit", "very"]}
    states = [
        {"id": 1, "source": "a", "state": "late", "label": True},
        {"id": 2, "source": "b", "state": "late", "label": 2, "question": scale},
    ]

    def script(request):
        p = 0.9 if request.model == "big" else 0.2
        is_noul = json.loads(request.last)["questions"]["verdict"]["type"] == "noul"
        answer = {"noul": p} if is_noul else {"probabilities": {"0": 1 - p, "1": 0, "2": p}}
        return json.dumps({"verdict": answer})

    chat.script = script
    engines = {name: chat.model(name) for name in ("big", "small")}
    write_study(tmp_path, states=states, panel={"engines": engines, "question": noul})
    done = study("panel")
    assert (counts(done, "big"), counts(done, "small")) == ([2, 2, 0], [2, 0, 0])
    assert done.figures["by_kind"]["noul"]["small"]["brier"] == pytest.approx(2 * 0.8**2)
    assert done.figures["by_kind"]["score"]["big"]["mean_levels_off"] == pytest.approx(0.2)


def test_a_judges_own_failures_are_counted_and_never_asked_again(study, tmp_path, chat, jev):
    def script(request):
        good = choice("supported", request.questions["verdict"])
        return {
            "case 0": JevReply(status=500),
            "case 1": {"verdict": good | {"probabilities": dict.fromkeys(OPTIONS, 0.5)}},
            "case 2": {"verdict": good | {"choice": "contradicted"}},
            "case 3": {},
        }.get(request.state, {"verdict": good})

    jev.script, chat.script = script, lambda request: "It looks fine to me."
    write_study(tmp_path)
    done = study("panel")
    assert (done.returncode, counts(done, "jev"), counts(done, "llm")) == (0, [6, 2, 4], [6, 0, 6])
    assert len(jev.requests) == len(chat.requests) == 6


def test_a_timeout_is_an_unadmitted_answer(study, tmp_path, jev):
    jev.script = lambda request: JevReply(delay=60)
    write_study(tmp_path, states=1, panel={"timeout": 0.2})
    assert counts(study("panel"), "jev") == [1, 0, 1]


def test_nothing_is_sent_before_approval_and_any_change_voids_it(cli, study, tmp_path, chat, jev):
    write_study(tmp_path)
    refused = cli("-C", tmp_path, "study", "panel")
    assert refused.returncode == 3
    plan = json.loads(cli("-C", tmp_path, "study", "check", "--json").stdout)["panel"]
    assert (plan["facts"]["margin"]["value"], plan["next_kind"]) == (-0.05, "approve")
    assert all(fact["figure"] in refused.stdout for fact in plan["facts"].values())
    assert all(text in refused.stdout for text in (LLM, JEV, plan["hash"]))
    assert cli("-C", tmp_path, "study", "panel", "--approve", "wrong").returncode == 3
    assert not (chat.requests or jev.requests or (tmp_path / "state").exists())
    first = study("panel").figures
    assert cli("-C", tmp_path, "study", "runs").returncode == 3
    for change in ({"margin": -0.5}, {"states": 4}, {"panel": {"budget": {"rollouts": 99}}}):
        write_study(tmp_path, **change)
        assert cli("-C", tmp_path, "study", "panel", "--new").returncode == 3
    write_study(tmp_path, margin=-0.5)
    second = study("panel").figures
    assert (second["study"]["name"], second["margin"], len(jev.requests)) == ("panel-2", -0.5, 12)
    assert json.loads(cli("study", "score", first["ledger"], "--json").stdout)["margin"] == -0.05


@pytest.mark.parametrize("budget", [{"rollouts": 5}, {"usd": 0.055}])
def test_a_budget_interrupts_and_a_larger_one_resumes(study, tmp_path, chat, jev, budget):
    write_study(tmp_path, panel={"budget": budget, "worst_usd": 0.01}, prices=PRICES)
    for _ in range(2):
        done = study("panel")
        assert (done.returncode, done.figures["study"]["status"]) == (1, "interrupted")
        assert f"panel.budget.{next(iter(budget))}" in done.stderr
        assert len(chat.requests) + len(jev.requests) == 5
    assert (notices(done.figures, "interrupted"), done.figures["next_kind"]) == ([5], "resume")
    write_study(tmp_path, prices=PRICES)
    about = study("panel").figures["study"]
    assert (about["name"], about["status"]) == ("panel-1", "complete")
    assert about["spent"]["usd"] == pytest.approx(0.12)
    assert len(chat.requests) == len(jev.requests) == 6


def test_a_call_with_no_reported_cost_is_charged_as_the_worst(study, tmp_path, chat, jev):
    chat.script, jev.script = lambda _: Reply(status=500), lambda _: JevReply(status=500)
    write_study(tmp_path, panel={"budget": {"usd": 0.035}, "worst_usd": 0.01}, prices=PRICES)
    assert study("panel").figures["study"]["spent"]["unpriced"] == 3
    assert len(chat.requests) + len(jev.requests) == 3


def test_a_refused_key_halts_and_is_not_the_judges_error(study, tmp_path, jev):
    jev.script = lambda request: JevReply(status=401)
    write_study(tmp_path)
    done = study("panel")
    assert done.returncode == 1
    assert "TYPESAFE_API_KEY" in done.stderr
    assert "jev" not in done.figures["engines"]
    jev.script = choosing("supported")
    assert counts(study("panel"), "jev") == [6, 6, 0]


def test_a_rate_limit_is_tried_again(study, tmp_path, chat):
    usual = chat.script
    chat.script = lambda request: Reply(status=429) if len(chat.requests) == 1 else usual(request)
    write_study(tmp_path, panel={"concurrency": 1})
    done = study("panel")
    assert (counts(done, "llm"), done.figures["study"]["gaps"]) == ([6, 6, 0], {"rate_limit": 1})


def test_a_server_that_is_down_scores_nothing(study, tmp_path, chat, jev):
    chat.close()
    jev.close()
    write_study(tmp_path, states=1)
    done = study("panel")
    assert (done.returncode, done.figures["engines"]) == (1, {})
    assert notices(done.figures, "gaps") == [{"error": 6}]


def test_a_killed_study_resumes_and_pays_for_what_was_lost(cli, study, tmp_path, jev):
    engines = {"old": {"model": "jev", "jev": {"model": "jev-0"}}, "new": "jev"}
    question = {"type": "choice", "instructions": "?", "criteria": dict.fromkeys(OPTIONS, "")}
    write_study(tmp_path, panel={"engines": engines, "question": question, "concurrency": 1})
    digest = json.loads(cli("-C", tmp_path, "study", "check", "--json").stdout)["panel"]["hash"]
    stuck = threading.Event()

    def script(request):
        if len(jev.requests) == 5:
            stuck.set()
            return JevReply(delay=600)
        return choosing("supported")(request)

    jev.script = script
    command = [
        sys.executable,
        "-m",
        "evolve",
        "-C",
        tmp_path,
        "study",
        "panel",
        "--approve",
        digest,
    ]
    with subprocess.Popen(command, env=os.environ, stdout=subprocess.DEVNULL) as process:
        reached = stuck.wait(300)
        process.kill()
    assert reached
    with (tmp_path / "state/studies/panel-1.jsonl").open("a") as ledger:
        ledger.write('{"format":1,"type":"answer","jo')
    done = study("panel")
    assert counts(done, "old") == counts(done, "new") == [6, 6, 0]
    assert (len(jev.requests), done.figures["study"]["spent"]["lost"]) == (13, 1)


def test_one_writer_at_a_time(study, tmp_path, jev):
    with sole_writer(Layout(write_study(tmp_path))):
        done = study("panel")
    assert (done.returncode, jev.requests) == (1, [])


def test_a_missing_key_is_named_and_no_other_judge_stands_in(study, tmp_path, chat, monkeypatch):
    monkeypatch.delenv("TYPESAFE_API_KEY")
    write_study(tmp_path)
    done = study("panel")
    assert (done.returncode, chat.requests) == (2, [])
    assert "TYPESAFE_API_KEY or OPENROUTER_API_KEY must be set" in done.stderr


STATE = {"id": "a", "source": "s", "state": "text", "label": "supported"}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"margin": 0.05}, "study.yaml: margin"),
        ({"format": 2}, "newer than this evolve"),
        ({"panel": {"engines": {"llm": LLM}}}, "exactly two engines"),
        ({"panel": {"engines": {"a": "gpt", "b": "jev"}}}, "names no provider"),
        ({"panel": {"budget": {"usd": 1}}}, "has no price"),
        ({"panel": {"budget": {"usd": 1}}, "prices": PRICES}, "panel.worst_usd"),
        ({"panel": {"question": {"type": "score", "instructions": "?"}}}, "criteria"),
        ({"states": []}, "no states"),
        ({"states": [STATE, STATE]}, "panel.jsonl:2: id"),
        ({"states": [STATE | {"label": "suported"}]}, "Did you mean `supported`"),
        ({"tasks": []}, "runs.tasks"),
        ({"tasks": [{"text": "Hi", "expect": {"called": "nothing"}}]}, "no tool `nothing`"),
        ({"runs": {"runtime": {"judgment_engine": "jev"}}}, "each route has its own judge"),
    ],
)
def test_bad_input_is_named(cli, tmp_path, keys, said):
    done = cli("-C", write_study(tmp_path, **keys), "study", "check")
    assert done.returncode == 2
    assert said in done.stderr
