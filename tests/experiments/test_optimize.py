"""`evolve.optimize`, and the functions that users pass. Every audit here is simulated."""

import asyncio
import json
import random

import numpy as np
import pytest

import evolve
from evolve.agent import chat_messages, run_audit
from tests.support.tickets import tickets, write_csv
from tests.support.workspaces import Agent, idea, make_workspace, proposing

PROMPT = "# Task\nAdd {numbers}.\n# Form\nDigits only.\n"
DATA = [{"question": f"Add {n} and 7", "answer": n + 7} for n in range(60)]
TEXTS = ["Be polite.", "Check the sum.", "Hurry."]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Checker:
    def __init__(self, stop_at=None):
        self.calls, self.stop_at, self.rng = 0, stop_at, random.Random(0)

    def __call__(self, prompt, case):
        assert case in DATA
        self.calls += 1
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        return np.bool_(self.rng.random() < (0.95 if "Check" in prompt else 0.3)), "Off by one."


def test_an_interrupted_call_resumes_and_a_finished_one_starts_afresh():
    evaluate = Checker(stop_at=120)
    with pytest.raises(KeyboardInterrupt):
        evolve.optimize(PROMPT, DATA, evaluate, TEXTS, rollouts=300)
    result = evolve.optimize(PROMPT, DATA, evaluate, TEXTS, rollouts=300)
    assert (result.verdict, result.spent.lost, result.spent.rollouts) == (
        "confirmed",
        1,
        evaluate.calls,
    )
    assert result.prompt.startswith(f"{PROMPT}\n") and "Check the sum.\n" in result.prompt
    again = evolve.optimize(PROMPT, DATA, lambda prompt, case: 0.5, TEXTS, rollouts=300)
    assert (again.verdict, again.prompt) == ("unchanged", PROMPT)


def test_async_functions_work_inside_a_running_loop_and_feedback_reaches_the_proposer():
    checker, loops, notes = Checker(), set(), []

    async def evaluate(prompt, case):
        loops.add(asyncio.get_running_loop())
        return checker(prompt, case)

    async def propose(brief):
        notes.extend(failure.note for failure in brief.worst)
        return None if brief.history else "Check the sum."

    async def notebook():
        return evolve.optimize(PROMPT, DATA, evaluate, propose, rollouts=300)

    assert asyncio.run(notebook()).verdict == "confirmed"
    assert (len(loops), set(notes)) == (1, {"Off by one."})


def test_with_no_proposer_labelled_cases_become_examples(tmp_path):
    def evaluate(prompt, case):
        return {"role": "assistant", "content": case["answer"]} in chat_messages(prompt, "")

    result = evolve.optimize(
        "Sort.", write_csv(tmp_path / "d.csv", tickets(80)), evaluate, rollouts=400
    )
    assert (result.verdict, result.holdout.goal.after) == ("confirmed", 1)


def test_cases_may_have_any_shape():
    data, seen = [{"id": n, "kind": np.int64(n % 2), "tool": object} for n in range(30)], set()
    evolve.optimize("", data, lambda prompt, case: seen.add(case["id"]) or 1, TEXTS, rollouts=200)
    assert len(seen) == 15


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"data": []}, "data: it has no rows"),
        ({"data": ["a"]}, r"data\[0\]: expected a mapping"),
        ({"data": DATA[:1] * 50}, "too few different cases"),
        ({"propose": "Be polite."}, "names no provider"),
        ({"propose": 3}, "none of the three"),
        ({"rollouts": 5}, "^rollouts: a budget of 5"),
        ({"evaluate": None}, "no function"),
    ],
)
def test_bad_arguments_are_named(tmp_path, changes, said):
    with pytest.raises(evolve.InputError, match=said):
        evolve.optimize(
            **{"prompt": PROMPT, "data": DATA, "evaluate": Checker(), "propose": TEXTS} | changes
        )
    assert not list(tmp_path.rglob("program.md"))


@pytest.mark.parametrize(
    "wrap", [lambda scores: (scores, "Why."), lambda scores: {"scores": scores, "note": "Why."}]
)
def test_an_audit_may_be_async_and_give_feedback_and_numpy_values(tmp_path, monkeypatch, wrap):
    agent, propose = Agent(), proposing(idea("good"))

    async def audit(policy, seed):
        return wrap({name: np.float32(score) for name, score in agent(policy, seed).items()})

    assert evolve.search(make_workspace(tmp_path), audit=audit, propose=propose).kept
    assert propose.briefs[0].worst[0].note == "Why."

    async def rollout(policy, job):
        return wrap({"a": np.float32(0.5), "b": np.array([True])})

    (tmp_path / "in").write_text('[{"id": "j"}]')
    monkeypatch.setenv("EVOLVE_REQUEST", "in")
    monkeypatch.setenv("EVOLVE_OUTPUT", "out")
    run_audit(rollout)
    written = json.loads((tmp_path / "out").read_text())
    assert (written["scores"], written["note"]) == ({"a": 0.5, "b": True}, "Why.")
