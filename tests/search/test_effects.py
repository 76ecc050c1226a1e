"""The pooled screen's regression and its search for culprits, on rollouts with known causes."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from evolve.search import culprits
from evolve.search.effects import Effects, expit, rank_scaled

SEEDS, ROLLOUTS = 20, 900
TRUE = np.array([1.2, 0.8, -1.2, 0, 0, 0, 0, 0])


def mixed(run):
    rng = np.random.default_rng(run)
    return rng, rng.random((ROLLOUTS, len(TRUE))) < 0.5, rng.integers(SEEDS, size=ROLLOUTS)


@pytest.mark.parametrize(
    "score",
    [
        lambda odds, rng: (rng.random(len(odds)) < expit(odds)).astype(float),
        lambda odds, rng: -np.exp(-odds + rng.normal(0, 1.5, len(odds))),
        lambda odds, rng: np.round(5 + odds + rng.normal(0, 2, len(odds))).clip(1, 10),
    ],
    ids=["pass or fail", "a long-tailed cost", "1 to 10"],
)
@pytest.mark.parametrize("run", range(2))
def test_effects_are_told_apart_whatever_the_shape_of_the_scores(score, run):
    rng, mixes, seeds = mixed(run)
    values, effects = score(mixes @ TRUE + np.linspace(-2, 2, SEEDS)[seeds], rng), Effects(SEEDS)
    for _ in range(8):
        effects.fit(csr_array(mixes.astype(float)), seeds, values, np.arange(len(TRUE)))
    mean, _, helps, harms, _ = effects.beliefs(np.arange(len(TRUE)))
    assert min(helps[0], helps[1], harms[2]) > 0.95
    assert np.abs(mean[3:]).max() < mean[1] / 2


def test_the_units_of_a_score_do_not_matter():
    values = np.random.default_rng(0).lognormal(size=200)
    assert rank_scaled(values) == pytest.approx(rank_scaled(1e6 * values - 7))


@pytest.mark.parametrize("usual", [0.0, 0.05])
@pytest.mark.parametrize("run", range(3))
def test_an_edit_that_sometimes_causes_a_failure_is_the_only_one_blamed(usual, run):
    rng, mixes, seeds = mixed(run)
    mixes[:100] = False
    failed = rng.random(ROLLOUTS) < usual + 0.2 * mixes[:, 3]
    risks = culprits.blame(csr_array(mixes.astype(float)), seeds, failed)[:-1]
    assert risks[3] > 0.95 and np.delete(risks, 3).max() < 0.2


def test_failures_that_no_edit_causes_convict_none():
    rng, mixes, seeds = mixed(0)
    mixes[:100] = False
    risks = culprits.blame(csr_array(mixes.astype(float)), seeds, rng.random(ROLLOUTS) < 0.15)
    assert risks.max() < 0.5
