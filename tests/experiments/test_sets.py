"""Searches that screen and confirm sets of changes, on simulated audits."""

import itertools
import json
import random

import pytest

import evolve
from evolve.proof.verify import verify
from tests.support.crashes import killed_at
from tests.support.workspaces import RUBRIC, Agent, idea, make_workspace, proposing, rows, search

ERRORS_ALONE = {"errors": RUBRIC["errors"]}


def ideas(name, count):
    return [idea(f"{name}{n}") for n in range(count)]


def count(name, sections):
    return sum(section.startswith(name) for section in sections)


def crumbs(agent, prompt, seed, scores):
    return scores | {"errors": scores["errors"] - 0.4 * count("crumb", prompt)}


def test_gains_too_small_to_prove_alone_are_kept_together(tmp_path):
    def run(keep):
        root = make_workspace(tmp_path / keep, budget={"rollouts": 400}, promotion={"keep": keep})
        offered = [*ideas("crumb", 20), idea("bad")]
        return search(root, *offered, agent=Agent(twist=crumbs))

    together, alone = run("sets"), run("single")
    assert (together.verdict, count("bad", together.champion.prompt)) == ("confirmed", 0)
    assert len(together.kept) >= 8 > 3 >= len(alone.kept)
    assert verify(tmp_path / "sets").mismatches == []


@pytest.mark.parametrize(
    "shape",
    [
        lambda errors, rng: float(errors > 47),
        lambda errors, rng: min(max(round((errors - 30) / 4), 1), 10),
        lambda errors, rng: 1.08 ** (errors - 50) * rng.lognormvariate(0, 0.3),
    ],
    ids=["pass or fail", "1 to 10", "a skewed cost"],
)
def test_the_helpful_are_told_from_the_harmful_whatever_the_shape_of_the_scores(tmp_path, shape):
    def shaped(agent, prompt, seed, scores):
        return {"errors": shape(scores["errors"], agent.rng)}

    rubric = {"errors": RUBRIC["errors"] | {"range": [0, 10**6]}}
    make_workspace(tmp_path, rubric=rubric, search=16, holdout=16, budget={"rollouts": 400})
    offered = [*ideas("bad", 3), idea("good"), *ideas("idle", 3)]
    result = search(tmp_path, *offered, agent=Agent(noise=8, twist=shaped))
    assert (result.verdict, "good" in result.champion.prompt) == ("confirmed", True)
    assert count("bad", result.champion.prompt) == 0


@pytest.mark.parametrize("run", range(3))
def test_proposals_that_crash_the_agent_are_dropped_and_the_gain_beside_them_is_kept(tmp_path, run):
    agent = Agent(seed=run, twist=lambda a, p, s, scores: None if count("crash", p) else scores)
    result = search(
        make_workspace(tmp_path), *ideas("crash", 3), idea("good"), agent=agent, seed=run
    )
    assert (result.verdict, list(result.champion.prompt)) == ("confirmed", ["role", "good"])
    moves = rows(tmp_path, "mutations", "screened")
    dropped = {row["id"] for row in moves if row["status"] == "dropped"}
    assert dropped == {crash.id for crash in ideas("crash", 3)}


@pytest.mark.parametrize("run", range(3))
def test_a_helpful_change_that_is_sometimes_unsafe_is_left_out_of_the_set(tmp_path, run):
    def unsafe(agent, prompt, seed, scores):
        return scores | {"harm": 9 * ("good_trap" in prompt and agent.rng.random() < 0.2)}

    offered = [idea("good_trap"), idea("good"), *ideas("idle", 4)]
    result = search(
        make_workspace(tmp_path), *offered, agent=Agent(seed=run, twist=unsafe), seed=run
    )
    assert [name for name in result.champion.prompt if name.startswith("good")] == ["good"]


def test_an_idea_that_was_only_set_aside_is_taken_again_by_the_next_run(tmp_path):
    offered = ideas("bad", 8)
    first = search(make_workspace(tmp_path, budget={"rollouts": 300}), *offered)
    aside = [
        row["id"] for row in rows(tmp_path, "mutations", "screened") if row["status"] == "set_aside"
    ]
    search(tmp_path, *(each for each in offered if each.id in aside and each not in first.kept))
    again = [
        row["id"] for row in rows(tmp_path, "mutations", "proposed") if row["run"] != first.run
    ]
    assert set(aside) & set(again)


def test_the_mutator_gets_to_build_on_a_new_champion(tmp_path):
    def propose(brief):
        step, number = count("good", brief.champion.prompt), next(numbers)
        return idea(f"idle{number}" if number % 4 else f"good{step}")

    numbers = itertools.count()
    make_workspace(tmp_path, rubric=ERRORS_ALONE, budget={"rollouts": 700, "candidates": 80})
    result = evolve.search(tmp_path, audit=Agent(), propose=propose)
    assert count("good", result.champion.prompt) >= 2


def test_a_set_stays_within_the_caps(tmp_path):
    make_workspace(tmp_path, caps={"policy_chars": 16 + 3 * len("Rule good0.")})
    result = search(tmp_path, *ideas("good", 4), agent=(agent := Agent()))
    assert max(count("good", sections) for sections, _ in agent.calls) == len(result.kept) == 3


def test_the_gaps_of_the_champion_do_not_block_a_candidate_that_has_none(tmp_path):
    def rambling(agent, prompt, seed, scores):
        return None if "good" not in prompt and int(seed.id[1:]) % 2 else scores

    make_workspace(tmp_path, search=16, holdout=16)
    assert search(tmp_path, idea("good"), agent=Agent(twist=rambling)).verdict == "confirmed"


@pytest.mark.parametrize("after", ['"type":"verdict"', '"type":"changed"', '"type":"written"'])
def test_a_run_killed_while_it_keeps_a_set_keeps_the_whole_set(tmp_path, after):
    def run(name):
        root = make_workspace(tmp_path / name, queue=ideas("good", 3), budget={"rollouts": 200})
        return evolve.search(root, audit=Agent())

    with killed_at(0) as writes:
        run("whole")
    place = next(n for n, data in enumerate(writes) if after in str(data))
    with killed_at(place + 1 + ("written" not in after)):
        run("killed")
    assert rows(tmp_path / "killed", "results", "holdout") == []
    result = evolve.search(tmp_path / "killed", audit=Agent())
    assert (result.verdict, len(result.kept)) == ("confirmed", 3)
    assert verify(tmp_path / "killed").mismatches == []


def test_verify_notices_a_change_that_was_not_in_the_tested_set(tmp_path):
    search(make_workspace(tmp_path, budget={"rollouts": 200}), *ideas("good", 3))
    ledger = tmp_path / "state/mutations.jsonl"
    found = rows(tmp_path, "mutations")
    next(row for row in found if row["type"] == "changed")["value"] = "Something else."
    ledger.write_text("".join(json.dumps(row) + "\n" for row in found))
    assert verify(tmp_path).mismatches


def lucky_audit(run, repeats, gain=0.0):
    """At temperature 0, each wording passes its own arbitrary part of the seeds."""
    fresh = random.Random(run)

    def audit(policy, seed):
        own = random.Random(f"{run} {seed.id} {sorted(policy.prompt)}")
        rng = own if fresh.random() < repeats else fresh
        return {"errors": float(rng.random() < 0.5 - gain * ("good" in policy.prompt))}

    return audit


def lucky_search(root, keep, audit, *offered):
    settings = {"budget": {"rollouts": 400}, "promotion": {"keep": keep}}
    make_workspace(root, rubric=ERRORS_ALONE, search=24, holdout=24, **settings)
    return evolve.search(root, audit=audit, propose=proposing(*offered))


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 0.99])
@pytest.mark.parametrize("keep", ["sets", "single"])
def test_luck_that_repeats_is_seldom_kept(tmp_path, keep, repeats):
    results = [
        lucky_search(tmp_path / str(run), keep, lucky_audit(run, repeats), *ideas("idle", 12))
        for run in range(12)
    ]
    assert sum(bool(result.kept) for result in results) <= 2


@pytest.mark.parametrize("keep", ["sets", "single"])
def test_a_real_gain_is_kept_at_temperature_0_with_an_interval_that_has_width(tmp_path, keep):
    result = lucky_search(tmp_path, keep, lucky_audit(0, 1, gain=0.5), idea("good"))
    assert result.verdict == "confirmed"
    (verdict,) = rows(tmp_path, "results", "verdict")
    estimate = verdict["decision"]["estimate"]
    assert estimate["high"] - estimate["low"] > 0.2
