import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.decide import Choice, Inadmissible, Noul, Score, admit

QUESTIONS = {
    "pick": Choice("Which?", {"a": "A", "b": "B"}),
    "holds": Noul("True?"),
    "rank": Score("How good?", ["bad", "fair", "good"]),
}
GOOD = {
    "pick": {"type": "choice", "choice": "b", "probabilities": {"b": 0.75, "a": 0.25}},
    "holds": {"type": "noul", "noul": 1},
    "rank": {"type": "score", "score": 1.25, "probabilities": {"2": 0.5, "1": 0.25, "0": 0.25}},
}


def changed(name, **fields):
    return GOOD | {name: GOOD[name] | fields}


def test_good_answers_are_typed():
    answers = admit(QUESTIONS, GOOD)
    assert (answers["pick"].choice, answers["pick"].confidence) == ("b", 0.75)
    assert answers["holds"].probability == 1
    assert (answers["rank"].score, answers["rank"].probabilities) == (1.25, (0.25, 0.25, 0.5))


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        (None, "not exactly to"),
        ({"pick": GOOD["pick"]}, "not exactly to"),
        (GOOD | {"more": GOOD["pick"]}, "not exactly to"),
        (GOOD | {"pick": GOOD["holds"]}, "not a choice"),
        (changed("pick", choice="c"), "none of the options"),
        (changed("pick", choice="a"), "not the most probable"),
        (changed("pick", probabilities={"b": 1}), "not exactly for"),
        (changed("pick", probabilities={"a": -0.5, "b": 1.5}), "not a number"),
        (changed("pick", probabilities={"a": 0.25, "b": 0.75002}), "sum to 1.00002"),
        *((changed("holds", noul=p), "not a number") for p in (True, "1", math.nan, math.inf)),
        (changed("rank", score=1.28), "not the expectation"),
        (changed("rank", legend={"0": "good", "1": "fair", "2": "bad"}), "not the scale"),
    ],
)
def test_what_is_refused(answers, cause):
    with pytest.raises(Inadmissible, match=cause):
        admit(QUESTIONS, answers)


def scored(score, *probabilities):
    return changed("rank", score=score, probabilities=dict(zip("012", probabilities, strict=True)))


def test_what_two_decimals_explain_is_admitted_and_no_more():
    for answers in (scored(0.09, 0.93, 0.03, 0.03), scored(1.27, 0.25, 0.25, 0.5)):
        assert admit(QUESTIONS, answers)
    for answers in (scored(0.09, 0.92, 0.03, 0.03), scored(0.09, 0.9301, 0.03, 0.03)):
        with pytest.raises(Inadmissible, match="sum to"):
            admit(QUESTIONS, answers)


@given(st.lists(st.floats(0.001, 1), min_size=2, max_size=10))
def test_any_true_distribution_is_admitted_once_rounded(weights):
    true = [weight / sum(weights) for weight in weights]
    answer = {
        "type": "score",
        "score": round(sum(level * p for level, p in enumerate(true)), 2),
        "probabilities": {str(level): round(p, 2) for level, p in enumerate(true)},
    }
    assert admit({"q": Score("How good?", ["level"] * len(true))}, {"q": answer})


def test_a_caller_may_pass_its_own_tolerance():
    rounded = changed("pick", probabilities={"a": 0.25, "b": 0.74})
    assert admit(QUESTIONS, rounded, tolerance=0.01)["pick"].confidence == 0.74
    with pytest.raises(Inadmissible):
        admit(QUESTIONS, rounded, tolerance=0.0099)
    with pytest.raises(ValueError, match="tolerance"):
        admit(QUESTIONS, GOOD, tolerance=math.nan)


SCALARS = st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["a", "b"])
VALUES = SCALARS | st.lists(SCALARS) | st.dictionaries(st.sampled_from("ab012"), SCALARS)


@given(st.sampled_from([(name, key) for name in GOOD for key in GOOD[name]]), VALUES)
def test_any_value_is_refused_or_leaves_coherent_answers(place, value):
    try:
        answers = admit(QUESTIONS, changed(place[0], **{place[1]: value}))
    except Inadmissible:
        return
    assert answers["pick"].confidence >= 0.495 and 0 <= answers["holds"].probability <= 1
    assert answers["rank"].score == pytest.approx(1.25, abs=0.021)
