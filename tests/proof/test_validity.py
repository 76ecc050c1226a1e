"""The gate's and the holdout's error rates, in seeded simulations."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats as reference

from benchmarks import forecast, validity
from evolve.events.records import Look, Plan, Rollout
from evolve.proof import gate, holdout, statistics
from evolve.proof.boundary import Prior, crossing_chance, plan_looks
from evolve.proof.final_test import FINAL
from evolve.workspace.rubric import Dimension, Objective

OBJECTIVE = Objective("goal", {"goal": Dimension(tier="auxiliary", better="lower", range=(0, 99))})


def within_sampling_error(rate, alpha, trials):
    return rate <= alpha + 2.5 * math.sqrt(alpha * (1 - alpha) / trials)


def rollout(seed, score, **more):
    return Rollout(
        purpose="trial",
        seed=str(seed),
        scores={"goal": score},
        **{"policy": "", "epoch": ""} | more,
    )


@pytest.mark.parametrize(
    "name",
    [
        "two-humped",
        "pass/fail",
        "heavy-tailed (Pareto 1.5)",
        "helps lively seeds much, hurts quiet ones",
    ],
)
@pytest.mark.slow
def test_one_confirmation_keeps_a_no_better_candidate_at_most_alpha_of_the_time(name):
    assert within_sampling_error(validity.rates(name, 500, validity.NO_BETTER[name])[0], 0.05, 500)


def test_the_same_confirmation_keeps_a_helpful_candidate_unless_it_is_unsafe():
    assert validity.rates("safe", 100, validity.helpful, validity.failing(0.03, 0))[0] > 0.6
    assert validity.rates("unsafe", 100, validity.helpful, validity.failing(0.03, 0.25))[0] < 0.04


@settings(max_examples=15)
@given(
    least=st.integers(16, 60),
    more=st.integers(0, 300),
    alpha=st.sampled_from([0.01, 0.05, 0.2]),
    gain=st.floats(0.02, 2),
    futility=st.floats(0.01, 0.4),
)
def test_any_boundary_holds_alpha_on_random_walks(least, more, alpha, gain, futility):
    looks = plan_looks(least, least + more, alpha, Prior(gain, 0.1, futility))
    counts = np.array([look.pairs for look in looks])
    keeps = np.array([look.keep or math.inf for look in looks])
    quits = np.array([look.quit for look in looks])
    steps = np.random.default_rng(0).normal(size=(40_000, len(looks))) * np.sqrt(
        np.diff(counts, prepend=0)
    )
    z = steps.cumsum(axis=1) / np.sqrt(counts)
    given_up = np.cumsum(z < quits, axis=1) > 0
    rate = ((z >= keeps) & ~given_up).any(axis=1).mean()
    assert within_sampling_error(rate, alpha, 40_000)
    assert rate == pytest.approx(crossing_chance(counts, keeps, quits), abs=0.006)


@pytest.mark.slow
@pytest.mark.parametrize("name", validity.LUCK)
def test_luck_that_belongs_to_the_seeds_is_confirmed_at_most_alpha_of_the_time(name):
    score, seeds, one_pass = validity.LUCK[name]
    confirmed = validity.rates(name, 400, score, None, seeds, one_pass)[1]
    assert within_sampling_error(confirmed, 0.05, 400)


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ({}, "gain"),
        ({"epoch": "old"}, "incomplete"),
        ({"policy": "other"}, "incomplete"),
        ({"unreached": ("prompt.x",)}, "unreached"),
    ],
)
def test_evidence_must_be_of_this_epoch_and_policy_and_have_reached_the_model(after, cause):
    looks = [Look(pairs=16, keep=2, quit=0)]
    plan = Plan(
        rule="final",
        before="",
        after="",
        section="prompt.x",
        seeds=[],
        weights=[1] * 16,
        alpha=0.05,
        looks=looks,
    )
    measured = [(rollout(n, 9), rollout(n, 1, **after)) for n in range(16)]
    assert FINAL.decide(gate.Evidence(plan, measured, OBJECTIVE, "")).cause == cause


@pytest.mark.parametrize("rate", [0.05, 0.4])
def test_the_holdout_confirms_luck_at_most_alpha_of_the_time(rate):
    rng = random.Random(rate)

    def pair(seed):
        return tuple(rollout(seed, float(rng.random() < rate)) for _ in range(2))

    verdicts = [
        holdout.examine([pair(n % 20) for n in range(50)], OBJECTIVE, 0.05).verdict
        for _ in range(500)
    ]
    assert within_sampling_error(verdicts.count("confirmed") / 500, 0.05, 500)


def test_the_seed_is_the_unit_so_repeats_of_one_lucky_seed_confirm_nothing():
    measured = [(rollout(n % 5, 5), rollout(n % 5, 5 - 4 * (n % 5 == 0))) for n in range(500)]
    assert holdout.examine(measured, OBJECTIVE, 0.05).verdict == "unconfirmed"


def test_the_tests_agree_with_scipy():
    terms = np.array([3.0, -1, 4, 1, -5, 9, 2, 6, 0, 5])
    exact = reference.permutation_test(
        (terms,), np.sum, permutation_type="samples", alternative="greater"
    )
    student = reference.ttest_1samp(terms, 0, alternative="greater")
    assert statistics.sign_flip_test(terms) == pytest.approx(exact.pvalue)
    assert statistics.t_test(terms) == pytest.approx(student.pvalue)
    assert statistics.interval(terms, 0.05).low == pytest.approx(
        student.confidence_interval(0.95).low
    )


@pytest.mark.slow
def test_a_gain_of_the_forecast_size_is_mostly_confirmed():
    confirmed = [
        forecast.outcome(forecast.DESIGNS[0], "confirmable_gain", run)[2] for run in range(25)
    ]
    assert 16 <= sum(confirmed) < 25
