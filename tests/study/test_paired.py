import math
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from evolve.study.paired import Criterion, compare

USUAL = Criterion()
WON, LOST, TIED = (False, True), (True, False), (True, True)
TRIALS = 1000


def independent(won, lost, tied):
    outcomes = [WON] * won + [LOST] * lost + [TIED] * tied
    return [(str(n), *outcome) for n, outcome in enumerate(outcomes)]


def simulated(rng, sizes, won, lost, correlation):
    """Each source has rates of its own, drawn so that its states have this correlation."""
    rates, pairs = np.array([won, lost, 1 - won - lost]), []
    for source, size in enumerate(sizes):
        own = rng.dirichlet(rates * (1 / correlation - 1)) if correlation else rates
        for outcome, count in zip((WON, LOST, TIED), rng.multinomial(size, own), strict=True):
            pairs += [(source, *outcome)] * count
    return pairs


def coverage(sizes, won, lost, correlation, clustered=True):
    """The truth is at the margin, so each `non-inferior` is an error."""
    rng, found = np.random.default_rng(0), []
    for _ in range(TRIALS):
        pairs = simulated(rng, sizes, won, lost, correlation)
        pairs = pairs if clustered else [(n, *pair[1:]) for n, pair in enumerate(pairs)]
        found.append(compare(pairs, USUAL))
    covered = fmean(each["low"] <= won - lost <= each["high"] for each in found)
    return covered, fmean(each["verdict"] == "non-inferior" for each in found)


@pytest.mark.parametrize(
    ("sizes", "won", "lost", "correlation"),
    [
        ([4] * 18, 0.05, 0.10, 0),
        ([6] * 20, 0.05, 0.10, 0.3),
        ([2, 3, 5, 30] * 5, 0.15, 0.20, 0.3),
        ([10] * 60, 0.05, 0.10, 0.3),
        ([6] * 20, 0.001, 0.051, 0),
    ],
)
def test_the_interval_has_its_stated_coverage(sizes, won, lost, correlation):
    covered, falsely_passed = coverage(sizes, won, lost, correlation)
    print(covered, falsely_passed)
    assert 0.95 - 2 * math.sqrt(0.95 * 0.05 / TRIALS) <= covered <= 0.99
    assert falsely_passed <= 0.025 + 2 * math.sqrt(0.025 * 0.975 / TRIALS)


def test_ignoring_the_sources_would_not_cover():
    covered, falsely_passed = coverage([6] * 20, 0.05, 0.10, 0.3, clustered=False)
    print(covered, falsely_passed)
    assert covered < 0.85


def test_rare_failures_of_whole_large_sources_are_the_documented_limit():
    covered, falsely_passed = coverage([2, 3, 5, 30] * 5, 0.001, 0.051, 0.3)
    print(covered, falsely_passed)
    assert 0.8 < covered < 0.9


@pytest.mark.parametrize("counts", [(4, 10, 106), (30, 12, 58), (1, 1, 20)])
def test_each_end_is_where_a_score_test_fitted_by_scipy_rejects(counts):
    found, n = compare(independent(*counts), USUAL), sum(counts)
    differences = [1] * counts[0] + [-1] * counts[1] + [0] * counts[2]
    assert found["design_effect"] == pytest.approx(
        n * stats.sem(differences) ** 2 / np.var(differences)
    )
    for end in (found["low"], found["high"]):
        lost = optimize.minimize_scalar(
            lambda q, d=end: -stats.multinomial.logpmf(counts, n, [q + d, q, 1 - 2 * q - d]),
            bounds=(max(0, -end), (1 - end) / 2),
            options={"xatol": 1e-10},
        ).x
        error = math.sqrt(found["design_effect"] * (2 * lost + end - end**2) / n)
        assert abs(found["difference"] - end) / error == pytest.approx(
            stats.t.ppf(0.975, n - 1), 1e-4
        )


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ((0, 0, 10), "inconclusive"),
        ((0, 0, 200), "non-inferior"),
        ((20, 2, 98), "non-inferior"),
        ((2, 40, 78), "inferior"),
        ((0, 11, 0), "inferior"),
        ((4, 10, 106), "inconclusive"),
        ((0, 0, 1), "inconclusive"),
    ],
)
def test_verdicts(counts, verdict):
    found = compare(independent(*counts), USUAL)
    assert found["verdict"] == verdict
    assert ((found["n_needed"] or 0) > found["n"]) == (verdict == "inconclusive")


def test_a_panel_of_the_needed_size_settles_it_about_as_often_as_stated():
    needed = compare(independent(6, 6, 48), USUAL)["n_needed"]
    rng = np.random.default_rng(0)
    draws = rng.multinomial(needed, [0.1, 0.1, 0.8], 300).tolist()
    settled = fmean(compare(independent(*n), USUAL)["verdict"] == "non-inferior" for n in draws)
    assert settled == pytest.approx(0.8, abs=0.07)


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.booleans(), st.booleans()), min_size=1))
def test_the_interval_holds_the_difference_and_mirrors_when_the_arms_swap(pairs):
    found, swapped = compare(pairs, USUAL), compare([(s, b, a) for s, a, b in pairs], USUAL)
    if found["sources"] == 1:
        assert (found["low"], found["verdict"]) == (None, "inconclusive")
        return
    assert -1 <= found["low"] <= found["difference"] <= found["high"] <= 1
    assert found["low"] < found["high"]
    assert swapped["low"] == pytest.approx(-found["high"], abs=1e-6)
