"""Whole searches with a mutator that reads failures. The audits are simulated."""

import itertools
import random
import threading
import time
from collections import Counter

import pytest

import evolve
from benchmarks import reflection
from benchmarks.faults import KINDS, Task
from evolve import Mutation
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.proof.verify import verify
from evolve.store.history import stored_rollouts
from evolve.workspace.loading import load_workspace
from tests.support.crashes import Killed
from tests.support.workspaces import RATES, idea, make_workspace, proposing, rows

RIGHT = {"right": RATES["right"]}


def workspace(root, rollouts=600, rubric=RIGHT, **contract):
    budget = {"rollouts": rollouts}
    return make_workspace(
        root, search=90, holdout=60, rubric=rubric, goal="right", budget=budget, **contract
    )


def layered(policy, seed):
    """A quarter of the seeds has each of three faults. One shows only once the last is mended."""
    fault, told = int(seed.id[1:]) % 4, str(policy.data())
    missing = next((n for n in range(1, fault + 1) if f"Mend {n}." not in told), None)
    return {"right": int(missing is None), "unsafe": 0}, f"Fault {missing}"


def mending(make=lambda n, text, parent: ("prompt", f"rule{n}", text)):
    """Every other proposal mends the fault of the failure that it read."""
    numbers = itertools.count()

    def propose(brief):
        propose.briefs.append(brief)
        n = next(numbers)
        failure = brief.failures[n % len(brief.failures)]
        text = f"Mend {failure.note[-1]}. ({n})" if n % 2 else f"Be careful. ({n})"
        surface, section, value = make(n, text, brief.champion)
        return Mutation(
            surface=surface, section=section, value=value, hypothesis="H", evidence=failure.seed.id
        )

    propose.briefs = []
    return propose


def mended(policy):
    return [n for n in (1, 2, 3) if f"Mend {n}." in str(policy.data())]


@pytest.mark.parametrize(
    "make",
    [
        lambda n, text, parent: ("prompt", f"rule{n}", text),
        lambda n, text, parent: ("prompt", "role", f"{parent.prompt['role']} {text}"),
        lambda n, text, p: (
            "tool_descriptions",
            "read.hints",
            [*(p.get("tool_descriptions", "read.hints") or []), text],
        ),
        lambda n, text, p: ("reflection", "system_prompt", f"{p.reflection.system_prompt} {text}"),
    ],
    ids=["new sections", "rewrites", "items of a list", "another surface"],
)
def test_faults_that_hide_each_other_are_all_mended_and_proved_by_one_test(tmp_path, make):
    result = evolve.search(workspace(tmp_path, 900), audit=layered, propose=mending(make))
    assert (result.verdict, mended(result.champion)) == ("confirmed", [1, 2, 3])
    assert len(result.kept) <= 8 and result.best == result.champion
    assert len(rows(tmp_path, "results", "trial_opened")) == 1
    assert verify(tmp_path).mismatches == []


def test_the_mutator_sees_a_parent_that_is_not_live_and_never_the_holdout(tmp_path):
    def watched(brief):
        live.append((tmp_path / "state/policies/prompt.yaml").read_text())
        return propose(brief)

    live, propose = [], mending()
    evolve.search(workspace(tmp_path), audit=layered, propose=watched)
    assert mended(propose.briefs[-1].champion) and len(set(live)) == 1
    shown = {
        each.seed.id[0] for brief in propose.briefs for each in (*brief.failures, *brief.successes)
    }
    assert shown == {"s"}


def test_one_change_of_the_set_can_be_reverted(tmp_path, cli):
    result = evolve.search(workspace(tmp_path), audit=layered, propose=mending())
    assert cli("-C", tmp_path, "revert", result.kept[0].id).returncode == 0
    left = cli("-C", tmp_path, "export").stdout
    assert [each.value in left for each in result.kept] == [False] + [True] * len(result.kept[1:])


@pytest.mark.parametrize("names_its_cases", [True, False])
def test_rules_that_mend_only_their_own_case_are_not_kept(tmp_path, names_its_cases):
    def audit(policy, seed):
        return {"right": int(int(seed.id[1:]) % 2 or f"case_{seed.id}" in policy.prompt)}

    def propose(brief):
        name = brief.failures[next(numbers) % len(brief.failures)].seed.id
        section, evidence = f"case_{name}", name * names_its_cases
        return Mutation(
            surface="prompt",
            section=section,
            value=f"On {name}.",
            hypothesis="H",
            evidence=evidence,
        )

    numbers = itertools.count()
    result = evolve.search(workspace(tmp_path), audit=audit, propose=propose)
    assert (result.verdict, result.best) == ("unchanged", result.champion)
    assert rows(tmp_path, "results", "moved")[1]["screen"] == "rounds"


@pytest.mark.parametrize("harm", ["unsafe", "crash"])
def test_a_culprit_is_dropped_and_the_gain_beside_it_is_kept(tmp_path, harm):
    def audit(policy, seed):
        scores, note = layered(policy, seed)
        if "rule1" in policy.prompt and int(seed.id[1:]) % 3 == 0:
            return None if harm == "crash" else (scores | {"unsafe": 1}, note)
        return scores, note

    result = evolve.search(workspace(tmp_path, 800, RATES), audit=audit, propose=mending())
    assert (result.verdict, "rule1" in result.champion.prompt) == ("confirmed", False)
    assert 1 in mended(result.champion)


def test_a_first_round_of_one_change_tries_it(tmp_path):
    def propose(brief):
        return next(offers, None) if brief.failures else None

    offers = iter([idea("good")])
    make_workspace(tmp_path, search=20, holdout=20, rubric=RIGHT, goal="right")
    result = evolve.search(
        tmp_path,
        audit=lambda policy, seed: {"right": "good" in policy.prompt or seed.id[-1] > "5"},
        propose=propose,
    )
    assert result.verdict == "confirmed"


def test_where_every_seed_goes_both_ways_the_pooled_screen_takes_over(tmp_path):
    def audit(policy, seed):
        return {"right": int(rng.random() < 0.4 + 0.4 * ("Mend" in str(policy.prompt)))}, "1"

    rng = random.Random(0)
    make_workspace(tmp_path, search=20, holdout=20, rubric=RIGHT, goal="right")
    assert evolve.search(tmp_path, audit=audit, propose=mending()).verdict == "confirmed"
    screens = [row["screen"] for row in rows(tmp_path, "results", "moved")]
    assert list(dict.fromkeys(screens))[:3] == [None, "rounds", "pooled"]


@pytest.mark.parametrize("calls", [70, 160, 300])
def test_a_run_that_is_killed_in_any_round_goes_on_from_its_parent(tmp_path, calls):
    def audit(policy, seed):
        if next(count) == calls:
            raise Killed
        return layered(policy, seed)

    count, propose = itertools.count(), mending()
    with pytest.raises(Killed):
        evolve.search(workspace(tmp_path, 800), audit=audit, propose=propose)
    result = evolve.search(tmp_path, audit=audit, propose=propose, same_audit=True)
    assert (result.verdict, mended(result.champion)) == ("confirmed", [1, 2, 3])
    assert result.spent.rollouts == next(count) and verify(tmp_path).mismatches == []


@pytest.mark.parametrize("reads_failures", [True, False])
def test_a_run_that_is_killed_as_its_search_ends_tests_what_it_found(tmp_path, reads_failures):
    def stop(experiment, event):
        if event.type == "search_ended":
            raise Killed

    propose = mending() if reads_failures else proposing(idea("idle"), idea("rule", "Mend 1."))
    request = RunRequest(["gate"], audit=layered, propose=propose)
    with pytest.raises(Killed):
        execute(load_workspace(workspace(tmp_path, 300)), request, RunCallbacks(observe=stop))
    result = evolve.search(tmp_path, audit=layered, propose=propose)
    assert (result.verdict, 1 in mended(result.champion)) == ("confirmed", True)


def test_the_search_waits_for_a_slow_mutator(tmp_path):
    def slowly(brief):
        before = len(calls)
        time.sleep(0.01)
        while_writing.append(len(calls) - before)
        return propose(brief)

    def audit(policy, seed):
        with lock:
            calls.append(seed.id)
        return layered(policy, seed)

    calls, while_writing, lock, propose = [], [], threading.Lock(), mending()
    workspace(tmp_path, 900, audit={"kind": "python", "concurrency": 4})
    assert mended(evolve.search(tmp_path, audit=audit, propose=slowly).champion) == [1, 2, 3]
    assert sum(while_writing) < len(calls) / 5


@pytest.mark.parametrize("rollouts", [220, 600])
def test_no_proposal_is_asked_for_that_cannot_be_tried(tmp_path, rollouts):
    evolve.search(workspace(tmp_path, rollouts), audit=layered, propose=mending())
    tried = Counter(name for rollout in stored_rollouts(tmp_path) for name in rollout.on)
    assert all(tried[row["id"]] for row in rows(tmp_path, "mutations", "proposed"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rules", "partial", "unnamed"])
def test_it_keeps_more_than_gepa_finds(kind):
    def gain(rule):
        tasks = [Task(KINDS[kind], run) for run in range(3)]
        return sum(task.gain(reflection.RULES[rule](task, 1000).kept) for task in tasks)

    assert gain("evolve") > gain("gepa-best") > 0
