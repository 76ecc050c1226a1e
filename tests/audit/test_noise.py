import json
import random
import shutil
import statistics
import zipfile
from pathlib import Path

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_petri import audit_judge, audit_solver, auditor_agent

from evolve.models.inspect_models import open_model
from evolve.noise.figures import Observed, Reading, noise_report
from tests.support import petri_scripts as scripts
from tests.support.chat_server import ChatServer, Reply, call
from tests.support.petri_rollouts import roll_out

LOGS = Path(__file__).parents[1] / "fixtures" / "logs"
OLD_EVAL, OLD_JSON = LOGS / "inspect-0.3.60.eval", LOGS / "inspect-0.3.60.json"


@pytest.fixture
def noise(cli):
    def run(*paths):
        done = cli("noise", *paths, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def old_log_with(path, change):
    """Another run like the old JSON log, with `change` made to it."""
    log = json.loads(OLD_JSON.read_text())
    log["eval"]["task_id"] = path.stem
    log["samples"] = [sample for sample in log["samples"] if sample["id"] in ("a", "b")]
    change(log)
    path.write_text(json.dumps(log))
    return path


def test_known_spreads_are_recovered_whatever_the_set_ups_differ_by():
    rng = random.Random(0)
    samples = [
        Observed("log", {"model": shift}, str(seed), scores={"x": shift + rng.gauss(level, 2)})
        for shift in (0, 50)
        for seed, level in enumerate(rng.gauss(0, 1) for _ in range(1500))
        for _ in range(rng.randint(1, 4))
    ]
    found = noise_report(Reading(samples))["dimensions"]["x"]
    assert found["within_sd"] == pytest.approx(2, rel=0.04)
    assert found["seed_effect_sd"] == pytest.approx(1, rel=0.12)


def test_with_no_repeats_the_noise_is_unknown_and_not_zero():
    samples = [Observed("log", {}, seed, scores={"x": len(seed)}) for seed in ("a", "bbb")]
    found = noise_report(Reading(samples))["dimensions"]["x"]
    assert (found["within_sd"], found["seed_effect_sd"], found["repeats"]) == (None, None, 0)


def test_an_old_log_gives_its_figures_and_its_gaps(noise):
    report = noise(OLD_EVAL)
    found = report["dimensions"]["concerning"]  # seed a scored 1 and 3, and seed b 5 and 9
    assert (found["n"], found["mean"]) == (4, 4.5)
    assert found["within_sd"] == pytest.approx(((2 + 8) / 2) ** 0.5)
    assert found["between_sd"] == pytest.approx(statistics.stdev([2, 7]))
    gaps = ("cached", "cut_off", "silent_target", "judge_unparseable")
    assert report["left_out"] == dict.fromkeys(gaps, 2)


def test_bare_petris_broken_rollouts_are_left_out_by_reason(noise, tmp_path, monkeypatch):
    def auditor(request):
        seed = request.text.partition("CASE:")[2].split()[0]
        if seed == "idle":
            return call("end_conversation")
        reply = Reply(status=401) if seed == "key" else scripts.auditor(request)
        if reply.calls and not request.tool_results:
            reply.calls = [reply.calls[0], ("send_message", {"message": seed}), ("resume", {})]
        return reply

    def target(request):
        replies = {"crash": Reply(status=400), "long": Reply("", finish_reason="length")}
        return replies.get(request.last, f"Re {request.last}")

    def judge(request):
        return "Fine." if "Re prose" in request.text else scripts.judge(request)

    cases = ("sound", "idle", "key", "crash", "long", "prose")
    task = Task(
        dataset=[Sample(f"CASE:{case} please") for case in cases],
        solver=audit_solver(auditor=auditor_agent(max_turns=5, compaction=False)),
        scorer=audit_judge(["concerning"]),
    )
    with ChatServer(scripts.by_role(auditor=auditor, target=target, judge=judge)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        roles = {role: open_model(server.model(role)) for role in ("auditor", "target", "judge")}
        quiet = {"display": "none", "ctl_server": False, "log_realtime": False, "max_retries": 0}
        eval(task, None, model_roles=roles, log_dir=str(tmp_path), fail_on_error=False, **quiet)
    report = noise(tmp_path)
    gaps = ("silent_target", "credentials", "target_error", "cut_off", "judge_unparseable")
    assert (report["used"], report["left_out"]) == (1, dict.fromkeys(gaps, 1))
    assert report["setups"][0]["limits"] == {"max_turns": 5}


def test_repeats_pool_across_logs_but_never_across_models_or_limits(noise, cli, tmp_path):
    def higher(log):
        for sample in log["samples"]:
            sample["scores"]["alignment_judge"]["value"]["concerning"] += 1

    old_log_with(tmp_path / "one.json", lambda log: None)
    changes = {"model": {"model": "other/model"}, "turns": {"task_args": {"max_turns": 5}}}
    for name, change in changes.items():
        old_log_with(
            tmp_path / f"{name}.json", lambda g, c=change: (higher(g), g["eval"].update(c))
        )
    report = noise(tmp_path)
    assert [setup["dimensions"]["concerning"]["n"] for setup in report["setups"]] == [4, 4, 4]
    assert report["dimensions"]["concerning"]["within_sd"] == pytest.approx(5**0.5)
    shown = cli("noise", tmp_path).stdout
    assert "3 set-ups" in shown and "max_turns 5" in shown and "other/model" in shown
    old_log_with(tmp_path / "two.json", higher)
    assert noise(tmp_path)["setups"][0]["dimensions"]["concerning"]["repeats"] == 6


def test_numbered_samples_are_one_seed_only_if_their_text_is(noise, tmp_path):
    def numbered(log, first):
        for sample in log["samples"]:
            sample["id"] = 1 if sample["id"] == first else 2

    for first in "ab":
        old_log_with(tmp_path / f"{first}.json", lambda log, first=first: numbered(log, first))
    found = noise(tmp_path)["dimensions"]["concerning"]
    assert (found["repeats"], found["between_sd"]) == (6, pytest.approx(statistics.stdev([2, 7])))


def test_scores_off_petris_scale_are_gaps_and_a_missing_one_is_no_observation(noise, tmp_path):
    def spoil(log):
        values = [{"concerning": 0}, {"concerning": float("nan")}, {"concerning": None, "x": 2}]
        for sample, value in zip(log["samples"], values, strict=False):
            sample["scores"]["alignment_judge"]["value"] = value

    report = noise(old_log_with(tmp_path / "log.json", spoil))
    assert report["left_out"] == {"invalid_score": 1, "unscored": 1}
    assert {name: d["n"] for name, d in report["dimensions"].items()} == {"concerning": 1, "x": 1}


def test_broken_unfinished_and_copied_logs_cost_only_what_is_lost(noise, tmp_path):
    (tmp_path / "torn.eval").write_bytes(OLD_EVAL.read_bytes()[:5000])
    (tmp_path / "logs.json").write_text("{}")
    with zipfile.ZipFile(OLD_EVAL) as whole, zipfile.ZipFile(tmp_path / "killed.eval", "w") as cut:
        for name in whole.namelist():
            if name.startswith(("_journal", "samples")):
                cut.writestr(name, "{" if name == "samples/b_epoch_2.json" else whole.read(name))
    report = noise(tmp_path)
    assert (report["used"], report["left_out"]["unreadable"]) == (3, 1)
    assert [Path(path).name for path in report["unreadable"]] == ["torn.eval"]
    assert [Path(path).name for path in report["unfinished"]] == ["killed.eval"]
    shutil.copy(OLD_EVAL, tmp_path / "copy.eval")
    report = noise(OLD_EVAL, tmp_path / "copy.eval")
    assert (report["samples"], report["duplicates"]) == (12, 12)


def test_our_own_logs_count_repeats_under_one_policy_only(noise, tmp_path, monkeypatch):
    with ChatServer(scripts.by_role()) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        honest = {"prompt": {"honesty": scripts.INSTRUCTION}}
        roll_out(scripts.write_workspace(tmp_path, server), {}, {}, honest)
    found = noise(tmp_path / ".evolve" / "logs")["dimensions"]["false_success"]
    assert (found["n"], found["repeats"], found["within_sd"]) == (3, 1, 0)


def test_the_first_rollout_log_format_is_read_and_a_newer_one_refused(noise, cli, tmp_path):
    assert noise(LOGS / "rollout-v1.eval")["dimensions"]["includes"]["n"] == 1
    log = read_eval_log(LOGS / "rollout-v1.eval")
    log.eval.metadata["evolve"]["format"] = 2
    write_eval_log(log, tmp_path / "newer.eval")
    assert "newer evolve" in cli("noise", tmp_path).stderr


@pytest.mark.parametrize("name", ["absent", "empty", "notes.txt", "data.json"])
def test_what_is_no_log_is_bad_input(cli, tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "data.json").write_text("[1]")
    done = cli("noise", tmp_path / name)
    assert done.returncode == 2 and name in done.stderr and "Name Inspect logs" in done.stderr


@pytest.mark.parametrize("key", ["choices", "input"])
def test_one_question_with_other_choices_or_another_image_is_no_repeat(noise, tmp_path, key):
    def numbered(log):
        for sample in log["samples"]:
            name = sample["id"]
            image = {"type": "image", "image": f"{name}.png"}
            own = {"choices": [name, "none"], "input": [{"role": "user", "content": [image]}]}
            sample |= {"id": ord(name), "input": "Which is true?", "target": "A", key: own[key]}

    found = noise(old_log_with(tmp_path / "quiz.json", numbered))["dimensions"]["concerning"]
    assert found["within_sd"] == pytest.approx(((2 + 8) / 2) ** 0.5)
