"""Whole-set metrics. The classifiers are simulated."""

import json
import random
import sys
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

import evolve
from benchmarks import metrics
from evolve.events.records import Decision, Rollout
from evolve.proof.contributions import pairs_of
from evolve.proof.gate import Evidence
from evolve.proof.holdout import examine
from evolve.proof.verdicts import final_finding, unless_misleading
from evolve.workspace.case_facts import CaseFacts
from evolve.workspace.metrics import Confusion, Metric, figures_by_label
from evolve.workspace.rubric import Dimension, Objective
from tests.jobs.scripts import compared, texts
from tests.support.chat_server import ChatServer
from tests.support.pages import block, init_and_run
from tests.support.tickets import write_csv

RIGHT = {"correct": Dimension(tier="auxiliary", better="higher", range=(0, 1))}
MACRO_F1 = Objective("correct", RIGHT, Metric(name="macro-f1"))
ROWS = [(text, "ok" if n % 10 else "fraud") for n, text in enumerate(texts(1500))]
NUMBERS = {text: n for n, (text, _) in enumerate(ROWS)}


def rollout(n, truth, answer, group):
    facts, scores = CaseFacts(truth=truth, group=group), {"correct": float(truth == answer)}
    known = {"purpose": "holdout", "policy": "p", "epoch": "e"}
    return Rollout(**known, seed=str(n), scores=scores, answer=answer, case=facts)


@pytest.mark.parametrize("seed", range(20))
def test_the_figures_are_scikit_learns_and_only_a_changed_answer_is_evidence(seed):
    rng = random.Random(seed)
    truths = rng.choices("abcd", [20, 6, 2, 1], k=rng.randint(20, 200))
    old, new = ([t if rng.random() < 0.7 else rng.choice("abcdx") for t in truths] for _ in "ab")
    groups = [str(rng.randrange(40)) if seed % 2 else None for _ in truths]
    rows = enumerate(zip(truths, old, new, groups, strict=True))
    measured = [(rollout(n, t, a, g), rollout(n, t, b, g)) for n, (t, a, b, g) in rows]
    options = {"labels": sorted(set(truths)), "zero_division": 0}
    before, after = (f1_score(truths, side, average="macro", **options) for side in (old, new))
    goal = examine(measured, MACRO_F1, 0.05).goal
    assert (goal.before, goal.after) == pytest.approx((before, after))
    gains = [
        MACRO_F1.value(p.after) - MACRO_F1.value(p.before) for p in pairs_of(measured, MACRO_F1)
    ]
    assert fmean(gains) == pytest.approx(after - before)
    assert not any(gain for gain, a, b in zip(gains, old, new, strict=True) if a == b)
    found = sorted(figures_by_label(Confusion(zip(truths, new, strict=True))).items())
    for name, score in (("precision", precision_score), ("recall", recall_score)):
        theirs = score(truths, new, average=None, **options)
        assert [getattr(row, name) for _, row in found] == pytest.approx(list(theirs))


def classify(prompt, text):
    """Wary, it finds all the fraud and not a sixth, but is right no more often."""
    n, wary = NUMBERS[text], "Be wary." in prompt or "fraud</" in prompt
    flagged = (n % 10 == 0 or n % 50 in (1, 2, 3, 4)) if wary else n % 60 == 0
    return "fraud" if flagged else "ok"


@pytest.fixture
def server():
    def script(request):
        shown = "Be wary." * any(text == "fraud" for _, text in request.messages)
        return classify(request.system + shown, request.last)

    write_csv("cases.csv", ROWS, ("text", "label"))
    with ChatServer(script) as running:
        yield running


def init(cli, server, *options):
    files = ("--prompt", "prompt.txt", "--data", "cases.csv")
    return cli("init", "w", *files, "--model", f"m@{server.url}", "--rollouts", 1200, *options)


@pytest.mark.slow
def test_the_page_works_and_macro_f1_rises_though_accuracy_does_not(cli, server):
    root, told = init_and_run(cli, "docs/metrics.md", server, 1500)
    assert told["verdict"] == "confirmed" and told["metric"]["after"] > told["metric"]["before"]
    assert told["metric"]["labels"]["fraud"]["after"]["recall"] == 1
    assert "macro-F1 rose" in cli("-C", root, "status").stdout


def test_the_pages_own_metric_works_and_verify_says_that_it_skips_it(cli, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "my_app", SimpleNamespace(classify=classify))
    exec(block("docs/metrics.md", "python"), names := {})
    result = names["result"]
    assert result.verdict == "confirmed" and "fraud</" in result.prompt
    assert "is skipped" in cli("-C", result.workspace, "verify").stdout
    assert "your metric rose" in cli("-C", result.workspace, "status").stdout


def test_init_points_out_uneven_labels(cli, server):
    assert "`fraud` has 10% of the cases" in init(cli, server).stdout


@pytest.mark.parametrize(
    ("options", "rule", "verdict"),
    [
        (("--metric", "macro-f1"), "Be wary.", "better"),
        (("--min-recall", "fraud=0.9"), "Be wary.", "better"),
        (("--metric", "macro-f1", "--min-precision", "fraud=0.66"), "Be wary.", "inconclusive"),
    ],
)
def test_compare_tests_the_metric_and_holds_to_a_floor(cli, server, options, rule, verdict):
    init(cli, server, *options)
    told = compared(cli, "w", rule)
    assert told["verdict"] == verdict
    assert told["gain"] == pytest.approx(told["metric"]["after"] - told["metric"]["before"])


@pytest.mark.parametrize(
    ("floor", "cause"),
    [("frod=0.9", "no case has the label"), ("fraud", "LABEL=SHARE"), ("fraud=90", "recall")],
)
def test_a_floor_that_makes_no_sense_is_refused(cli, server, floor, cause):
    done = init(cli, server, "--min-recall", floor)
    assert done.returncode == 2 and cause in done.stderr and not Path("w").exists()


@pytest.mark.parametrize(("least", "keep"), [(0.9, False), (0.8, True)])
def test_no_gain_pays_for_taking_a_label_under_its_floor(least, keep):
    answers = [("a", "a", "a" if n < 17 else "b") for n in range(20)] + [("b", "a", "b")] * 40
    measured = [
        (rollout(n, t, a, None), rollout(n, t, b, None)) for n, (t, a, b) in enumerate(answers)
    ]
    evidence = Evidence(
        None, measured, Objective("correct", RIGHT, Metric(recall={"a": least})), "e"
    )
    passed = Decision(keep=True, cause="gain", reason="", pairs=len(measured))
    assert unless_misleading(passed, evidence).keep == keep


def test_a_wrong_case_with_no_answer_is_a_gap(tmp_path):
    with pytest.raises(evolve.EvolveError, match="label that was predicted"):
        evolve.optimize("Sort.", metrics.cases(0, 200), lambda *_: 0, ["a"], metric="macro-f1")


@pytest.mark.slow
def test_trim_keeps_a_rule_that_only_macro_f1_needs(cli, server):
    Path("prompt.txt").write_text("Do the task.\n\nBe wary.\n\nBe polite.\n")
    init(cli, server, "--metric", "macro-f1")
    told = evolve.trim("w", yes=True, approve=True, tolerance=0.1)
    assert "Be wary." in cli("-C", "w", "export").stdout, json.dumps(told)
    assert cli("-C", "w", "verify").returncode == 0


def test_a_confirmed_metric_claims_no_gain_in_accuracy():
    answers = [("a", "b", "a")] * 20 + [("b", "b", "a")] * 20 + [("b", "b", "b")] * 360
    measured = [
        (rollout(n, t, a, None), rollout(n, t, b, None)) for n, (t, a, b) in enumerate(answers)
    ]
    found = final_finding(
        examine(measured, MACRO_F1, 0.05), SimpleNamespace(tolerance=None), (), MACRO_F1
    )
    assert found.verdict == "confirmed" and found.dimensions["correct"].estimate.low < 0
