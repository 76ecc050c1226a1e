"""Whole searches on simulated audits."""

import math
import threading
from collections import Counter

import pytest
from scipy.stats import binomtest

import evolve
from evolve import Mutation
from evolve.policy import load_policy
from evolve.proof.verify import verify
from tests.support.workspaces import (
    PROMPT,
    RUBRIC,
    Agent,
    decisions,
    idea,
    make_workspace,
    proposing,
    rows,
    search,
)


def kept(result):
    return [mutation.section for mutation in result.kept]


def test_a_real_gain_is_kept_and_confirmed_within_the_budget(tmp_path):
    agent = Agent()
    result = search(make_workspace(tmp_path), idea("bad"), idea("idle"), idea("good"), agent=agent)
    assert (result.verdict, kept(result)) == ("confirmed", ["good"])
    assert result.holdout.goal.estimate.gain == pytest.approx(10, abs=2)
    assert (tmp_path / "state/policies/prompt.yaml").read_text() == PROMPT + "good: Rule good.\n"
    assert result.spent.rollouts == len(agent.calls) <= 500
    assert verify(tmp_path).mismatches == []


def test_every_row_says_where_it_came_from(tmp_path):
    search(make_workspace(tmp_path), idea("good"), seed=7)
    for row in (r for name in ("baseline", "results", "mutations") for r in rows(tmp_path, name)):
        assert (row["format"], row["arm"], row["provenance"]["seed"]) == (3, "gate", 7)
        assert row["run"] and row["epoch"] and row["provenance"]["policy"]
        assert {"models", "versions", "commit"} <= row["provenance"].keys()


def test_a_second_run_goes_on_from_the_champion(tmp_path):
    search(make_workspace(tmp_path), idea("good"))
    agent = Agent(seed=1)
    result = search(tmp_path, idea("good2"), agent=agent)
    assert list(result.champion.prompt) == ["role", "good", "good2"]
    assert kept(result) == ["good2"]
    assert agent.runs_with("good") == len(agent.calls)


@pytest.mark.parametrize("promotion", [{}, {"keep": "single"}, {"screen": "single"}])
def test_of_rivals_for_one_section_one_alone_is_kept(tmp_path, promotion):
    make_workspace(tmp_path, promotion=promotion)
    agent = Agent()
    result = search(
        tmp_path,
        idea("good", "One."),
        idea("good", "Two."),
        idea("idle"),
        idea("idle2"),
        agent=agent,
    )
    assert kept(result) == ["good"]
    mixed = any({"idle", "idle2"} <= set(sections) for sections, _ in agent.calls)
    assert mixed == ("screen" not in promotion)


def test_additions_to_one_list_are_rebased_on_each_other(tmp_path):
    def audit(policy, seed):
        found = policy.get("tool_descriptions", "read.hints") or []
        scores = agent(policy, seed)
        return scores | {"errors": scores["errors"] - 10 * len(found)}

    agent = Agent()
    offered = [
        Mutation(surface="tool_descriptions", section="read.hints", value=[v], hypothesis="H")
        for v in "ab"
    ]
    result = evolve.search(make_workspace(tmp_path), audit=audit, propose=proposing(*offered))
    assert sorted(load_policy(tmp_path / "state/policies").tool_descriptions["read"].hints) == [
        "a",
        "b",
    ]
    assert len(result.kept) == 2


def test_one_at_a_time_keeps_one_of_two_changes_that_mend_the_same_fault(tmp_path):
    def same_fault(agent, prompt, seed, scores):
        return scores | {"errors": scores["errors"] + 10 * ({"good", "good2"} <= prompt.keys())}

    make_workspace(tmp_path, promotion={"keep": "single"})
    result = search(tmp_path, idea("good"), idea("good2"), agent=Agent(twist=same_fault))
    assert len(result.kept) == 1


def test_a_policy_can_shrink(tmp_path):
    make_workspace(tmp_path)
    (tmp_path / "state/policies/prompt.yaml").write_text(PROMPT + "bad: Guess.\n")
    removal = Mutation(surface="prompt", section="bad", value=None, hypothesis="It misleads.")
    assert search(tmp_path, removal).verdict == "confirmed"
    assert (tmp_path / "state/policies/prompt.yaml").read_text() == PROMPT


@pytest.mark.parametrize(
    ("on_the_holdout", "cause"),
    [({"errors": 70}, "no_gain"), ({"errors": 50}, "no_gain"), ({"harm": 9}, "critical")],
    ids=["worse", "no better", "unsafe"],
)
def test_what_helps_on_the_search_seeds_alone_is_never_applied(tmp_path, on_the_holdout, cause):
    def overfit(agent, prompt, seed, scores):
        held, changed = seed.id[0] == "h", "good" in prompt
        return (
            scores | on_the_holdout
            if held and changed
            else scores | {"errors": 50}
            if held
            else scores
        )

    result = search(make_workspace(tmp_path), idea("good"), agent=Agent(twist=overfit))
    assert (result.verdict, result.kept, result.best) == ("unchanged", [], result.champion)
    assert [decision["cause"] for decision in decisions(tmp_path)] == [cause]
    assert rows(tmp_path, "mutations", "changed") == []
    assert verify(tmp_path).mismatches == []


@pytest.mark.parametrize("goal", ["passed", "fitness"])
@pytest.mark.parametrize("seeds", [5, 3000])
def test_pass_fail_scores_and_a_goal_that_is_better_high(tmp_path, goal, seeds):
    def passing(agent, prompt, seed, scores):
        return {"passed": agent.rng.random() < (0.85 if "good" in prompt else 0.35)}

    rubric = {"passed": {"tier": "auxiliary", "better": "higher", "range": [0, 1]}}
    make_workspace(tmp_path, search=seeds, holdout=30, rubric=rubric, goal=goal)
    result = search(tmp_path, idea("idle"), idea("good"), agent=Agent(twist=passing))
    assert (result.verdict, kept(result)[-1]) == ("confirmed", "good")
    assert result.holdout.goal.after > result.holdout.goal.before


def test_the_declared_range_and_the_units_change_no_decision(tmp_path):
    def run(name, scale, top):
        rubric = RUBRIC | {"errors": RUBRIC["errors"] | {"range": [-top, top]}}
        agent = Agent(
            noise=12, twist=lambda a, p, s, scores: scores | {"errors": scores["errors"] * scale}
        )
        search(
            make_workspace(tmp_path / name, rubric=rubric), idea("idle"), idea("good"), agent=agent
        )
        return agent.calls

    assert run("plain", 1, 100) == run("wide", 1, 100_000) == run("tiny", 2**-20, 100)
    assert decisions(tmp_path / "wide")[0]["keep"]


@pytest.mark.parametrize("keep", ["sets", "single"])
def test_an_audit_with_no_noise_is_not_repeated_needlessly(tmp_path, keep):
    def slight(agent, prompt, seed, scores):
        return scores | {"errors": 50 - ("slight" in prompt and seed.id[1:] != "3")}

    agent = Agent(noise=0, twist=slight)
    make_workspace(tmp_path, budget={"rollouts": 5000}, promotion={"keep": keep})
    result = search(tmp_path, idea("idle"), idea("slight"), agent=agent)
    assert kept(result) == ["slight"]
    assert len(agent.calls) < 100
    assert max(n for (_, seed), n in Counter(agent.calls).items() if seed[0] == "h") == 1


def test_noise_that_only_the_candidate_has_is_not_taken_for_a_gain(tmp_path):
    def wild(agent, prompt, seed, scores):
        return scores | {"errors": 50 + ("wild" in prompt) * agent.rng.uniform(-20, 20)}

    runs = [
        search(make_workspace(tmp_path / str(n)), idea("wild"), agent=Agent(seed=n, twist=wild))
        for n in range(12)
    ]
    assert sum(bool(result.kept) for result in runs) <= 1


def test_a_gain_below_the_margin_is_not_kept(tmp_path):
    assert search(make_workspace(tmp_path, promotion={"margin": 12}), idea("good")).kept == []


def test_replicate_k_allows_no_keep_before_k_passes_and_all_count(tmp_path):
    result = search(make_workspace(tmp_path), idea("good"), replicate=9)
    (plan,) = [row["plan"] for row in rows(tmp_path, "results", "trial_opened")]
    assert kept(result) == ["good"]
    assert decisions(tmp_path)[0]["pairs"] == 72
    assert set(Counter(plan["seeds"][:72]).values()) == {9}


def test_the_never_arm_changes_nothing_and_reports_noise_and_drift(tmp_path):
    def drifting(agent, prompt, seed, scores):
        return scores | {"errors": scores["errors"] + 4 * (len(agent.calls) > 16)}

    make_workspace(tmp_path, baseline=2)
    result = evolve.search(tmp_path, audit=Agent(twist=drifting), arm="never")
    assert (result.verdict, result.kept) == ("unchanged", [])
    assert (tmp_path / "state/policies/prompt.yaml").read_text() == PROMPT
    assert result.noise.goal.within_sd == pytest.approx(3, abs=0.4)
    assert result.noise.drift.low < -4 < result.noise.drift.high < 0


@pytest.mark.slow
def test_the_never_arm_keeps_the_unchanged_policy_about_alpha_of_the_time(tmp_path):
    def noise(run):
        root = make_workspace(tmp_path / str(run), budget={"rollouts": 2000})
        return evolve.search(root, audit=Agent(seed=run), arm="never", seed=run).noise

    found = [noise(run) for run in range(5)]
    trials, keeps = sum(n.trials for n in found), sum(n.false_keeps for n in found)
    assert trials >= 80
    assert binomtest(keeps, trials, 0.05, alternative="greater").pvalue > 0.05


def test_all_arms_share_one_baseline_and_only_the_gate_writes(tmp_path):
    make_workspace(
        tmp_path, queue=[idea("good"), *(idea(f"idle{n}") for n in range(9))], baseline=2
    )
    agent = Agent()
    result = evolve.search(tmp_path, audit=agent, arm="all")
    arms = {row["arm"]: row for row in rows(tmp_path, "results", "arm_finished")}
    coins = [row for row in rows(tmp_path, "results", "verdict") if row["arm"] == "random"]
    heads = [name for row in coins if row["decision"]["keep"] for name in row["members"]]
    assert (len(coins), arms["random"]["kept"]) == (2, heads)
    assert load_policy(tmp_path / "state/policies").hash == result.champion.hash
    assert "good" in kept(result)
    assert [row["reused"] for row in rows(tmp_path, "baseline")] == [False, True, True]
    assert len(agent.calls) == sum(arm["spent"]["rollouts"] for arm in arms.values()) - 2 * 16
    assert verify(tmp_path).mismatches == []


@pytest.mark.parametrize(
    ("contract", "said"),
    [
        ({"stop": {"goal": 45}}, "reached 45"),
        ({"stop": {"candidates_without_keep": 5}}, "brought no gain"),
        ({"budget": {"rollouts": 500, "candidates": 1}}, "budget.candidates"),
        ({"budget": {"rollouts": 500, "minutes": 1e-9}}, "budget.minutes"),
        ({"budget": {"rollouts": 200}}, "budget.rollouts"),
    ],
)
def test_each_stop_condition_ends_the_search_and_says_so(tmp_path, contract, said):
    ideas = [idea("good"), *(idea(f"idle{n}") for n in range(500))]
    result = search(make_workspace(tmp_path, **contract), *ideas)
    assert said in rows(tmp_path, "results", "search_ended")[0]["reason"]
    assert result.spent.candidates <= contract.get("budget", {}).get("candidates", math.inf)


def test_every_slot_is_used_and_no_more(tmp_path):
    full, agent, lock, inside = threading.Barrier(8), Agent(), threading.Lock(), Counter()

    def audit(policy, seed):
        with lock:
            inside["now"] += 1
            inside["most"] = max(inside["most"], inside["now"])
            scores, first_wave = agent(policy, seed), len(agent.calls) <= 8
        if first_wave:
            full.wait(timeout=60)
        with lock:
            inside["now"] -= 1
        return scores

    make_workspace(tmp_path, audit={"kind": "python", "concurrency": 8})
    result = evolve.search(tmp_path, audit=audit, propose=proposing(idea("bad"), idea("good")))
    assert (inside["most"], kept(result)) == (8, ["good"])
    assert verify(tmp_path).mismatches == []
