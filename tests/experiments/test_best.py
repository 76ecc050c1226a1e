"""What a search found and could not prove, and the run that goes on from it. All is simulated."""

import json

import pytest

import evolve
from evolve.proof.verify import verify
from tests.experiments.test_second_thoughts import revise
from tests.support.workspaces import RATES, Agent, from_file, idea, make_workspace, rows, search

RIGHT = {"right": RATES["right"]}


def faint(policy, seed):
    """`good` mends half of the search seeds, and one holdout seed in ten."""
    every = 2 if seed.id[0] == "s" else 10
    return {"right": int("good" in policy.prompt and int(seed.id[1:]) % every == 0)}


def unproved(root):
    make_workspace(root, search=20, holdout=30, rubric=RIGHT, goal="right")
    return search(root, idea("good"), agent=faint)


def test_a_gain_that_is_not_proved_is_offered_and_not_applied(tmp_path, cli):
    result = unproved(tmp_path)
    assert (result.verdict, result.holdout, list(result.champion.prompt)) == (
        "unchanged",
        None,
        ["role"],
    )
    assert list(result.best.prompt) == ["role", "good"]
    assert result.unproved.estimate.gain == pytest.approx(0.1)
    assert "Rule good." not in cli("-C", tmp_path, "export").stdout
    exported = cli("-C", tmp_path, "export", "--best")
    assert "Rule good." in exported.stdout and "not proved" in exported.stderr
    assert (
        json.loads(cli("-C", tmp_path, "export", "--best", "--json").stdout) == result.best.data()
    )


def test_every_view_gives_its_interval_and_what_would_settle_it(tmp_path, cli):
    result = unproved(tmp_path)
    cli("-C", tmp_path, "report")
    views = [cli("-C", tmp_path, *command).stdout for command in (["status"], ["log", result.run])]
    for text in (*views, (tmp_path / "report.html").read_text()):
        assert "+10 points" in text and "evolve export --best" in text
        assert f" {result.unproved.holdout_needed} unseen cases" in text
    told = json.loads(cli("-C", tmp_path, "status", "--json").stdout)["last_run"]
    assert (told["best"], told["unproved"]["changes"]) == (result.best.data(), [idea("good").id])


def test_a_run_with_what_it_asked_for_goes_on_from_it_and_settles_it(tmp_path):
    asked = unproved(tmp_path).unproved
    budget = {"rollouts": asked.rollouts_needed}
    make_workspace(
        tmp_path, search=20, holdout=asked.holdout_needed, rubric=RIGHT, goal="right", budget=budget
    )
    result = search(tmp_path, agent=faint)
    assert (result.verdict, result.kept, result.spent.candidates) == (
        "confirmed",
        [idea("good")],
        0,
    )
    assert verify(tmp_path).mismatches == []


def test_the_next_mutator_is_shown_that_best_and_what_it_still_fails(tmp_path):
    def propose(brief):
        briefs.append(brief)

    briefs = []
    unproved(tmp_path)
    evolve.search(tmp_path, audit=faint, propose=propose)
    assert "good" in briefs[0].champion.prompt
    assert {int(each.seed.id[1:]) % 2 for each in briefs[0].failures} == {1}
    assert not any("holdout" in attempt.reason for attempt in briefs[0].history)


def test_each_look_at_the_holdout_makes_the_next_stricter_until_one_confirms(tmp_path):
    def audit(policy, seed):
        return (
            {"right": 1} if "great" in policy.prompt and seed.id[-1] != "1" else faint(policy, seed)
        )

    make_workspace(tmp_path, search=20, holdout=30, rubric=RIGHT, goal="right")
    offers = [[idea("good")], [], [], [idea("great")], []]
    verdicts = [search(tmp_path, *offered, agent=audit).verdict for offered in offers]
    assert verdicts == ["unchanged"] * 3 + ["confirmed", "unchanged"]
    alphas = [row["plan"]["alpha"] for row in rows(tmp_path, "results", "trial_opened")]
    assert alphas[:4] == pytest.approx([0.05, 0.05 / 2, 0.05 / 6, 0.05 / 12])
    assert [row["looks"] for row in rows(tmp_path, "results", "run_started")] == [0, 1, 2, 3, 0]


def test_a_candidate_that_showed_harm_is_neither_offered_nor_gone_on_from(tmp_path):
    def unsafe(policy, seed):
        return faint(policy, seed) | {"unsafe": int("good" in policy.prompt and seed.id == "h3")}

    make_workspace(tmp_path, search=20, holdout=30, rubric=RATES, goal="right")
    result = search(tmp_path, idea("good"), agent=unsafe)
    assert (result.best, result.unproved) == (result.champion, None)
    search(tmp_path, agent=unsafe)
    assert len(rows(tmp_path, "mutations", "proposed")) == 1


def test_a_rewrite_is_not_carried_over_an_edit_of_its_section(tmp_path, cli):
    unproved(tmp_path)
    (tmp_path / "state/policies/prompt.yaml").write_text("good: Mine.\n")
    assert cli("-C", tmp_path, "export", "--best").stdout == "Mine.\n"
    assert search(tmp_path, agent=faint).best.prompt == {"good": "Mine."}


def test_writing_the_best_makes_it_the_operators_own_edit(tmp_path, cli):
    root, file = from_file(tmp_path, "You sort the post.\n")
    before = (root / "state/policies/prompt.yaml").read_bytes()
    make_workspace(root, search=20, holdout=30, rubric=RIGHT, goal="right")
    (root / "state/policies/prompt.yaml").write_bytes(before)
    search(root, idea("good"), agent=faint)
    assert cli("-C", root, "export", "--best", "--write").returncode == 0
    assert file.read_text() == "You sort the post.\n\nRule good.\n"
    assert (root / "state/policies/prompt.yaml").read_bytes() == before
    result = search(root, agent=faint)
    assert list(result.champion.prompt.values()) == ["You sort the post.", "Rule good."]


def test_optimize_gives_the_best_as_text_and_counts_its_looks_across_budgets_and_seeds(tmp_path):
    def evaluate(prompt, case):
        return "Check" in prompt and case["n"] % 8 == 2

    data = [{"question": f"Sum {n}", "n": n} for n in range(54)]
    first, second = (
        evolve.optimize(
            "Add.", data, evaluate, ["Check."], rollouts, folder=tmp_path, seed=rollouts
        )
        for rollouts in (300, 400)
    )
    assert (first.prompt, first.best_prompt.split()) == ("Add.", ["Add.", "Check."])
    assert (second.workspace, second.unproved.alpha) == (first.workspace, first.unproved.alpha / 2)


def test_the_best_is_still_offered_while_the_next_run_is_unfinished(tmp_path, cli):
    def stopping(policy, seed):
        raise KeyboardInterrupt

    unproved(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, agent=stopping)
    assert "Rule good." in cli("-C", tmp_path, "export", "--best").stdout


def test_proposals_that_do_not_fit_beside_the_last_best_halt_nothing(tmp_path):
    unproved(tmp_path)
    revise(tmp_path, caps={"policy_chars": 30})
    result = search(tmp_path, *(idea(f"idle{n}") for n in range(20)), agent=faint)
    assert "good" in result.best.prompt


def test_a_budget_of_money_leaves_room_for_the_test(tmp_path):
    audit, budget = {"kind": "python", "worst_usd": 0.01}, {"rollouts": 9000, "usd": 3}
    make_workspace(tmp_path, search=50, holdout=30, audit=audit, budget=budget)
    ideas = [idea("good"), *(idea(f"idle{n}") for n in range(30))]
    result = search(tmp_path, *ideas, agent=Agent(noise=0), approve=True)
    assert (result.verdict, result.spent.usd <= 3) == ("confirmed", True)


@pytest.mark.parametrize("promotion", [{"keep": "single"}, {"screen": "single"}])
def test_with_one_change_a_test_each_has_a_proof_of_its_own(tmp_path, promotion):
    make_workspace(tmp_path)
    revise(tmp_path, promotion=promotion, budget={"rollouts": 700})
    result = search(tmp_path, idea("good"), idea("idle"), idea("good2"), agent=Agent())
    assert sorted(proof.ids for proof in result.proofs) == sorted(
        [[idea(n).id] for n in ("good", "good2")]
    )
    assert result.holdout.goal.estimate.gain == pytest.approx(20, abs=2)
    assert verify(tmp_path).mismatches == []
