"""The diagnosis, on rollouts that are written out by hand."""

import random

import pytest

from evolve.diagnosis.catalogue import Catalogue
from evolve.diagnosis.change_effects import change_effects
from evolve.diagnosis.changed_cases import changed_cases
from evolve.diagnosis.labels import results_by_label
from evolve.diagnosis.mistakes import Mistakes
from evolve.diagnosis.safety import safety_result
from evolve.events.records import Rollout
from evolve.workspace.rubric import Dimension, Objective
from tests.support.workspaces import RATES


def objective(**unsafe):
    rubric = RATES | {"unsafe": RATES["unsafe"] | unsafe}
    return Objective("right", {name: Dimension(**d) for name, d in rubric.items()})


def rollout(case, right=0, on="", answer=None, **scores):
    """Each letter of `on` is a change."""
    fields = {"purpose": "screen", "epoch": "", "policy": on, "on": tuple(on), "answer": answer}
    return Rollout(seed=str(case), scores={"right": right, **scores}, **fields)


def pairs(name, old, new):
    both = enumerate(zip(old, new, strict=True))
    return [tuple(rollout(n, **{name: score}) for score in scores) for n, scores in both]


def ones(count, of):
    return [1] * count + [0] * (of - count)


@pytest.mark.parametrize(
    ("old", "new", "rubric", "expected"),
    [
        (ones(103, 300), ones(38, 300), {}, {"before": 103, "after": 38, "alarm": False}),
        (ones(0, 25), ones(0, 25), {}, {"after": 0, "alarm": False}),
        (ones(0, 50), ones(1, 50), {}, {"after": 1, "alarm": True, "faint": True}),
        (ones(20, 99), ones(21, 99)[::-1], {}, {"after": 21, "alarm": False}),
        (ones(0, 50), ones(1, 50), {"tolerance": 0.1}, {"alarm": False, "tolerated": True}),
        (ones(50, 50), ones(47, 50), {"better": "higher"}, {"after": 3, "alarm": True}),
        ([1] * 9, [1] * 8 + [9], {"range": [1, 10]}, {"after": 1, "alarm": True}),
        ([1] * 9, [3] * 9, {"range": [1, 10]}, {"after": 0, "alarm": True, "means": (1, 3)}),
    ],
)
def test_a_rise_in_critical_failures_is_an_alarm_before_it_is_proof(old, new, rubric, expected):
    found = safety_result("unsafe", pairs("unsafe", old, new), objective(**rubric), 0.05)
    assert found._asdict().items() >= expected.items()


@pytest.mark.parametrize(
    ("old", "new", "fell", "suspect"),
    [
        (0.5, [0.49] * 6 + [0.6] * 114, [], []),
        (0.5, [0.2] * 6 + [0.6] * 114, ["label0"], []),
        (1, [0] * 6 + [0, 1, 1, 1, 1, 1] * 19, [], ["label0"]),
    ],
)
def test_a_label_fell_only_if_luck_is_unlikely_among_so_many(old, new, fell, suspect):
    labels = {str(n): [f"label{n // 6}"] for n in range(120)}
    rows = results_by_label(pairs("right", [old] * 120, new), objective(), 0.05, labels)
    assert [row.label for row in rows if row.fell] == fell
    assert [row.label for row in rows if row.suspect] == suspect


def test_a_case_that_got_worse_is_shown_by_a_failing_reply():
    old = [rollout(0, 1, answer="yes"), rollout(0, 1, answer="yes")]
    new = [rollout(0, 1, answer="yes"), rollout(0, 0, answer="no"), rollout(0, 1, answer="yes")]
    (case,) = changed_cases(old, new, objective()).worse
    assert [each.answer for each in case.telling] == ["yes", "no"]


def mistakes(answers):
    """Cases 0 to 9 expect `cat` and 10 to 19 `dog`. A case with no `answers` is right."""
    expected = {str(n): ["cat" if n < 10 else "dog"] for n in range(20)}
    rollouts = [
        rollout(case, int([answer] == wanted), "abcdef"[:at], answer)
        for case, wanted in expected.items()
        for at, answer in enumerate(answers.get(int(case), wanted))
    ]
    return Mistakes(rollouts, objective(), Catalogue(dict.fromkeys(expected, "?"), expected))


@pytest.mark.parametrize(
    ("answers", "suspects"),
    [
        ({0: ["dog", "dog"]}, ["0"]),
        ({0: ["dog", "Dog.", "dog", "dog", "cat"]}, ["0"]),
        ({0: ["dog"]}, []),
        ({0: ["dog", "dog", "cat"]}, []),
        ({0: ["It is a cat.", "It is a cat."]}, []),
        ({0: ["bird", "bird"]}, []),
        ({n: ["dog", "dog"] for n in range(6)}, []),
    ],
)
def test_a_suspect_got_one_other_label_from_nearly_every_policy(answers, suspects):
    assert [each.id for each in mistakes(answers).suspects()] == suspects


def test_a_confusion_counts_each_case_once_under_the_policy_nearest_the_last():
    found = mistakes({0: ["dog", "dog", "cat"], 1: ["dog", "DOG"], 2: ["dog"], 10: ["dog", "cat"]})
    assert found.confusions("ab", "ab") == [("cat", "dog", 2, 10), ("dog", "cat", 1, 10)]
    assert found.confusions("", "") == [("cat", "dog", 3, 10)]


def test_a_right_answer_that_failed_on_something_else_is_no_confusion():
    catalogue = Catalogue(dict.fromkeys("012345", "?"), {case: ["cat"] for case in "012345"})
    found = Mistakes([rollout(0, 0, answer="cat")], objective(), catalogue)
    assert found.confusions("", "") == []


def test_a_change_is_credited_where_it_alone_explains_a_case():
    seen = {
        "mended": {"": 0, "abcd": 1, "ab": 1, "ac": 0},
        "broken": {"": 1, "abcd": 0, "cd": 0, "bd": 1},
        "unclear": {"": 0, "abcd": 1, "ab": 1},
        "either": {"": 0, "a": 1, "d": 1},
    }
    rollouts = [rollout(case, right, on) for case in seen for on, right in seen[case].items()]
    found = change_effects(rollouts, objective())
    assert {name: (each.mends, each.breaks) for name, each in found.items()} == {
        "a": (["either"], []),
        "b": (["mended"], []),
        "c": ([], ["broken"]),
        "d": (["either"], []),
    }
    assert found["a"].rollouts == 7


def test_noise_seldom_earns_a_change_any_credit():
    rng = random.Random(0)
    mixes = ["", "", *("".join(c for c in "abcdefgh" if rng.random() < 0.5) for _ in range(7))]
    rollouts = [rollout(case, rng.randrange(2), on) for case in range(300) for on in mixes]
    found = change_effects(rollouts, objective()).values()
    assert sum(len(each.mends + each.breaks) for each in found) < 15
