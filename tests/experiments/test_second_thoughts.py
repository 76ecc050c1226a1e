"""What is outside the epoch can change between a halt and a resume, and gives no second chance."""

import json
import random

import pytest

import evolve
from evolve import ApprovalNeeded, EvolveError
from evolve.commands.check import check_workspace
from evolve.proof.verify import verify
from evolve.store.history import results, status, stored_rollouts
from tests.experiments.test_batches import batched, bill
from tests.support.workspaces import RUBRIC, Agent, decisions, idea, make_workspace, rows


def stopped_in(root, step, queue=("good",), **contract):
    """A run that gets Ctrl-C a few rollouts after its first row of that type."""
    calls = []

    def stop(agent, prompt, seed, scores):
        calls.extend(rows(root, "results", step)[:1] if len(agent.calls) > 8 else [])
        if len(calls) > 5:
            raise KeyboardInterrupt
        return scores

    make_workspace(root, queue=[idea(name) for name in queue], **contract)
    audit = Agent(twist=stop)
    with pytest.raises(KeyboardInterrupt):
        evolve.search(root, audit=audit)
    return root


def revise(root, **keys):
    _, settings, prose = (root / "program.md").read_text().split("---\n")
    (root / "program.md").write_text(
        f"---\n{json.dumps(json.loads(settings) | keys)}\n---\n{prose}"
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"budget": {"rollouts": 4000}},
        {"audit": {"kind": "python", "concurrency": 3, "worst_usd": 0.5}},
        {"stop": {"outage_minutes": 5}, "label": "Simulated", "caps": {"section_chars": 99}},
    ],
)
def test_a_run_resumes_under_a_changed_contract_with_the_same_plans(tmp_path, keys):
    stopped_in(tmp_path, "trial_opened", search=120)
    revise(tmp_path, **keys)
    assert evolve.search(tmp_path, audit=Agent()).verdict == "confirmed"
    assert len(rows(tmp_path, "results", "trial_opened")) == 1
    planned = [
        (r.purpose, r.trial, r.slot) for r in stored_rollouts(tmp_path) if r.slot is not None
    ]
    assert len(planned) == len(set(planned))
    assert (len(results(tmp_path)), verify(tmp_path).mismatches) == (1, [])


def test_the_change_needs_new_approval_and_the_views_show_it(tmp_path, cli):
    (batched(tmp_path) / "broken").touch()
    old = check_workspace(tmp_path)["contract"]
    with pytest.raises(EvolveError, match="in a row"):
        evolve.search(tmp_path, approve=old)
    revise(tmp_path, budget={"rollouts": 900})
    with pytest.raises(ApprovalNeeded):
        evolve.search(tmp_path)
    new, paid = check_workspace(tmp_path)["contract"], len(bill(tmp_path))
    assert ": budget." in cli("-C", tmp_path, "run", "--approve", new).stdout
    last = status(tmp_path)["last_run"]
    assert (last["contract"], last["progress"]["budget"]) == (new, {"rollouts": 900})
    assert last["progress"]["used"]["rollouts"] == len(bill(tmp_path)) > paid


def test_a_test_cannot_be_eased_once_the_run_has_begun(tmp_path):
    stopped_in(tmp_path, "trial_opened")
    revise(tmp_path, promotion={"alpha": 0.25}, baseline=3)
    evolve.search(tmp_path, audit=Agent())
    assert rows(tmp_path, "results", "holdout")[0]["finding"]["alpha"] == 0.05
    assert verify(tmp_path).mismatches == []


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"goal": "chatter"}, "its goal is errors"),
        ({"audit": {"kind": "python", "timeout": 5}}, r"\(audit\)"),
    ],
)
def test_another_question_or_measurement_is_another_run(tmp_path, keys, said):
    revise(stopped_in(tmp_path, "trial_opened"), **keys)
    with pytest.raises(EvolveError, match=f"cannot be resumed.*{said}.*run --new"):
        evolve.search(tmp_path, audit=Agent())


def test_ideas_that_join_the_queue_are_read_wherever_they_stand(tmp_path):
    queue = stopped_in(tmp_path, "moved", budget={"rollouts": 900}) / "queue.jsonl"
    queue.write_text(f"{idea('good2').model_dump_json()}\n{queue.read_text()}")
    assert {"good", "good2"} <= set(evolve.search(tmp_path, audit=Agent()).champion.prompt)
    assert rows(tmp_path, "mutations", "refused") == []


def test_an_abandoned_test_closes_no_idea_but_the_next_is_stricter(tmp_path):
    def audit(policy, seed):
        if rows(tmp_path, "results")[-1]["type"] == "trial_opened" and len(results(tmp_path)) == 1:
            raise KeyboardInterrupt
        return {"errors": random.gauss(40 if "good" in policy.prompt else 50, 1), "harm": 0}

    random.seed(0)
    with pytest.raises(KeyboardInterrupt):
        evolve.search(make_workspace(tmp_path, queue=[idea("good")]), audit=audit)
    result = evolve.search(tmp_path, audit=audit, new=True)
    assert [run["state"] for run in results(tmp_path)] == ["abandoned", "finished"]
    first, second = (row["plan"]["alpha"] for row in rows(tmp_path, "results", "trial_opened"))
    assert second < first and result.kept == [idea("good")]
    assert (len(decisions(tmp_path)), verify(tmp_path).mismatches) == (1, [])


def test_a_test_that_a_lowered_budget_cuts_short_keeps_nothing_and_loses_nothing(tmp_path):
    stopped_in(tmp_path, "trial_opened", ("good", "idle"), holdout=80, budget={"rollouts": 900})
    used = status(tmp_path)["last_run"]["progress"]["used"]["rollouts"]
    revise(tmp_path, budget={"rollouts": max(used + 10, 100)})
    result = evolve.search(tmp_path, audit=Agent())
    assert (result.verdict, "good" in result.best.prompt) == ("unchanged", True)
    revise(tmp_path, budget={"rollouts": 900})
    assert evolve.search(tmp_path, audit=Agent()).verdict == "confirmed"


def pinning(root, files):
    audit = {"kind": "python", "pins": ["code"]}
    make_workspace(root, search=24, queue=[], rubric={"errors": RUBRIC["errors"]}, audit=audit)
    (root / "code").mkdir()
    for number in range(files):
        (root / "code" / f"{number}.txt").write_text("50")
    return root / "code" / "0.txt"


@pytest.mark.parametrize("files", [1, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("undone_at", [3, 20, None])
def test_rollouts_that_may_have_run_on_edited_code_do_not_count(tmp_path, files, undone_at):
    path, calls = pinning(tmp_path, files), iter(range(1, 999))

    def audit(policy, seed):
        if (call := next(calls)) == 3:
            path.write_text("7")
        errors = int(path.read_text())
        if call == undone_at:
            path.write_text("50")
        return {"errors": errors}

    try:
        result = evolve.search(tmp_path, audit=audit)
    except EvolveError as error:
        assert undone_at != 3 and "code/0.txt changed" in str(error)
        path.write_text("50")
        result = evolve.search(tmp_path, audit=audit)
    assert {rollout.scores["errors"] for rollout in stored_rollouts(tmp_path)} == {50}
    measured = rows(tmp_path, "baseline")[0]["dimensions"]["errors"]
    assert (measured["n"], measured["mean"]) == (24, 50)
    assert result.spent.void and result.spent.rollouts == next(calls) - 1
    assert verify(tmp_path).mismatches == []


def test_an_audit_that_rewrites_its_own_file_still_finishes(tmp_path):
    path = pinning(tmp_path, 1)
    result = evolve.search(tmp_path, audit=lambda p, s: {"errors": path.write_text("50")})
    assert rows(tmp_path, "baseline")[0]["rollouts"] == 24 and result.verdict == "unchanged"
