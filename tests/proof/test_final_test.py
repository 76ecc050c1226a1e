"""The search's one test, on pairs that are given."""

import random

import pytest

from evolve.events.records import Rollout
from evolve.proof.final_test import FINAL
from evolve.proof.gate import Evidence
from evolve.proof.plans import Sizes, alpha_after
from evolve.proof.rules import Question
from evolve.workspace.rubric import Dimension, Objective

RIGHT = Dimension(tier="auxiliary", better="higher", range=(0, 1))
OBJECTIVE = Objective("right", {"right": RIGHT})
HOLDOUT = [f"h{n}" for n in range(150)]


def plan(seeds=HOLDOUT, pairs=150, **more):
    sizes = Sizes(150, len(seeds), 50, 1000, audits=1, replicates=1, alpha=0.05, guarded=False)
    question = Question("", "", seeds, pairs, sizes, on_holdout=True, **{"one_pass": True} | more)
    return FINAL.plan(question, random.Random(0))


def evidence(planned, move, count=None):
    """`move(n)` is 1 where the nth pair is mended, and -1 where it is broken."""

    def pair(n, seed):
        shared = {"purpose": "holdout", "seed": seed, "policy": "", "epoch": ""}
        scores = {1: (0, 1), 0: (1, 1), -1: (1, 0)}[move(n)]
        return tuple(Rollout(scores={"right": score}, **shared) for score in scores)

    return Evidence(
        planned, [pair(*each) for each in enumerate(planned.seeds[:count])], OBJECTIVE, ""
    )


def test_a_clear_gain_ends_it_early_and_a_small_one_gets_every_pair():
    clear = FINAL.first_verdict(evidence(plan(), lambda n: n % 2))
    small = FINAL.first_verdict(evidence(plan(), lambda n: (n % 10 == 0) - (n % 30 == 5)))
    assert (clear.keep, clear.pairs, small.keep, small.pairs) == (True, 60, True, 150)


@pytest.mark.parametrize(("mended", "kept"), [(4, False), (5, True)])
def test_a_handful_of_seeds_must_pass_an_exact_test(mended, kept):
    assert FINAL.first_verdict(evidence(plan(), lambda n: int(n < mended))).keep == kept


def test_a_candidate_that_is_not_kept_leads_only_if_it_did_no_worse():
    def leads(move):
        seen = evidence(plan(), move)
        return FINAL.leads(seen, FINAL.first_verdict(seen))

    assert leads(lambda n: (n % 20 == 0) - (n % 30 == 5))
    assert not leads(lambda n: (n % 30 == 5) - (n % 20 == 0))
    assert not leads(lambda n: 0)


def test_spare_seeds_can_win_a_keep_but_confirm_nothing():
    planned = plan(HOLDOUT[:6], 60, spare=[f"s{n}" for n in range(100)])
    seen = evidence(planned, lambda n: n % 2)
    assert sorted(planned.seeds[:6]) == HOLDOUT[:6] and planned.holdout_pairs == 6
    assert FINAL.first_verdict(seen).keep
    assert (FINAL.finding(seen).verdict, FINAL.finding(seen).seeds) == ("unconfirmed", 6)


def test_seeds_that_no_earlier_look_has_used_come_first():
    assert set(plan(pairs=50, looked_at=HOLDOUT[:100]).seeds) == set(HOLDOUT[100:])


def test_all_later_looks_together_err_no_more_than_the_first():
    assert sum(alpha_after(looks, 0.05) for looks in range(1, 1000)) < alpha_after(0, 0.05) == 0.05
    assert plan(looks=2).looks[-1].keep > plan(looks=1).looks[-1].keep > plan().looks[-1].keep


@pytest.mark.parametrize(("count", "cause"), [(140, "gain"), (90, "stopped")])
def test_a_test_that_is_cut_short_is_judged_only_if_it_is_nearly_whole(count, cause):
    seen = evidence(plan(), lambda n: int(n % 20 == 0), count)
    assert FINAL.first_verdict(seen) is None
    assert FINAL.cut_short(seen, "No more money.").cause == cause
