"""The model of a round, on rollouts whose causes are known."""

import numpy as np
import pytest

from evolve.search.appraisal import Appraisal
from evolve.search.flips import FAILS, PASSES, Flips, Memory

SEEDS = 60
FAILING = np.arange(SEEDS) < 30


def fitted(mends, breaks=(), own=(), erratic=(), noise=0.0, run=0, tries=8):
    """Edit i mends the seeds `mends[i]`, and breaks `breaks[i]`. The first pass has none on."""
    rng, count = np.random.default_rng(run), len(mends)
    seeds = np.tile(np.arange(SEEDS), tries + 1)
    mixes = (rng.random((len(seeds), count)) < 0.4) & (np.arange(len(seeds)) >= SEEDS)[:, None]

    def struck(by_edit):
        hit = [np.isin(seeds, list(each)) & mixes[:, at] for at, each in enumerate(by_edit)]
        return np.any([np.zeros(len(seeds), bool), *hit], axis=0)

    passed = (~FAILING[seeds] | struck(mends)) & ~struck(breaks)
    passed = np.where(np.isin(seeds, erratic), rng.random(len(seeds)) < 0.5, passed)
    flips = Flips(SEEDS, Memory())
    for at in range(count):
        flips.add(f"edit{at}", np.isin(np.arange(SEEDS), list(own[at]) if own else []))
    for _ in range(3):
        flips.fit(mixes.astype(float), seeds, passed ^ (rng.random(len(seeds)) < noise))
    return flips


def appraised(flips, rivals=False, barred=()):
    count = len(flips.names)
    others = ~np.eye(count, dtype=bool)
    return Appraisal(flips, others & rivals, np.isin(range(count), barred), np.zeros(count))


@pytest.mark.parametrize("noise", [0.0, 0.08])
@pytest.mark.parametrize("run", range(3))
def test_the_edits_that_mend_are_taken_and_the_idle_and_the_harmful_are_not(noise, run):
    mends, breaks = [range(10), (), range(10, 16), (), ()], [(), (), (), range(30, 40), ()]
    found = appraised(fitted(mends, breaks, noise=noise, run=run))
    assert sorted(found.taken) == [0, 2]
    assert found.gains[[0, 2, 3]] == pytest.approx(np.array([10, 6, -10]) / SEEDS, abs=0.08)


def test_it_finds_which_edit_flips_which_seed():
    chances = fitted(
        [range(10), range(10, 16), ()], [(), (), range(30, 34)], tries=14
    ).flip_chances()
    assert chances[FAILS][:30].round().sum(0).tolist() == [10, 6, 0]
    assert np.flatnonzero(chances[PASSES][30:, 2] > 0.5).tolist() == [0, 1, 2, 3]


def test_two_edits_that_mend_the_same_seeds_are_not_both_paid_for_it():
    same, apart = (
        appraised(fitted([range(10), other], tries=14)) for other in (range(10), range(10, 20))
    )
    assert same.gains.sum() < 12 / SEEDS < apart.gains.sum()


def test_an_edit_earns_nothing_on_the_seeds_that_it_was_written_from():
    mends = [range(5), range(5, 10), (), ()]
    assert appraised(fitted(mends, own=[range(5), (), (), ()])).taken == [1]


def test_seeds_that_go_either_way_are_not_laid_to_an_edit():
    flips = fitted([()] * 5, erratic=range(8), tries=20)
    assert flips.erratic[:8].mean() > 0.6 > 0.05 > flips.erratic[8:].mean()
    assert appraised(flips).taken == []


def test_the_noise_is_learnt():
    quiet, noisy = (fitted([range(8), ()], noise=noise).noise for noise in (0.0, 0.12))
    assert quiet < 0.03 and noisy == pytest.approx(0.12, abs=0.05)


def test_it_learns_whether_this_mutators_edits_tend_to_break_things():
    mends = [range(4 * n, 4 * n + 4) for n in range(6)]
    breaks = [range(30 + 4 * n, 34 + 4 * n) for n in range(6)]
    harmless, harmful = (appraised(fitted(mends, each)).new_gain for each in ((), breaks))
    assert harmful < 0 < harmless


def test_of_rivals_the_best_alone_is_taken_unless_it_is_barred():
    flips = fitted([range(6), range(6, 22), ()])
    assert appraised(flips, rivals=True).taken == [1]
    assert appraised(flips, rivals=True, barred=[1]).taken == [0]


def test_rollouts_go_to_failures_that_are_untried_and_not_to_an_edits_own():
    flips = fitted([()] * 4, own=[[0]] * 4, tries=0)
    worth = appraised(flips).worth_of_rollouts(np.ones((1, 4)), np.zeros(4, bool))[0]
    assert worth[1] > 2 * worth[0] and worth[1] > 2 * worth[-1]


def test_the_next_round_knows_what_the_taken_edit_has_mended():
    memory = fitted([range(10), ()], tries=12).after([0], replacing=())
    assert (memory.steady[PASSES].sum(0) > 0.5).tolist() == [
        n < 10 or n >= 30 for n in range(SEEDS)
    ]
    assert memory.steady.sum((0, 1)) + memory.erratic == pytest.approx(np.ones(SEEDS))
