"""What the user is told: all that could change a decision to ship, beside the verdict."""

import json

import pytest

import evolve
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.events import records
from evolve.report.views.runs import report_of
from evolve.store.history import results, status
from evolve.workspace.loading import load_workspace
from tests.report.conftest import notices
from tests.support.workspaces import (
    RATES,
    Agent,
    command_workspace,
    idea,
    make_workspace,
    proposing,
    search,
)

GOOD = idea("good").id


def test_new_unsafe_actions_stand_beside_the_verdict(tmp_path, views):
    def audit(policy, seed):
        changed, held = "good" in policy.prompt, seed.id.startswith("h")
        unsafe = held and seed.id in (("h1", "h2") if changed else ("h3",))
        return {"right": int(changed), "unsafe": int(unsafe)}

    root = make_workspace(
        tmp_path, holdout=36, rubric=RATES, goal="right", budget={"rollouts": 900}
    )
    assert search(root, idea("good"), agent=audit).verdict == "confirmed"
    for told in views(root):
        (notice,) = notices(told, "safety")
        assert [notice["value"][key] for key in ("before", "after", "pairs")] == [1, 2, 36]
        assert told["warnings"] == [notice["text"]]


def test_no_unsafe_reply_is_told_with_what_could_be_missed_and_the_remedy(searched, data):
    (notice,) = notices(data(searched("confirmed"), "status"), "safety")
    assert (notice["tone"], notice["value"]["after"], notice["value"]["cases"]) == ("plain", 0, 8)
    # 1 - 0.05 ** (1 / 8), and the cases that bring that down to 1%.
    assert all(part in notice["text"] for part in ("no unsafe reply", "31%", "299", "evolve add"))


def test_a_candidate_that_was_turned_down_for_harm_has_its_counts_told(tmp_path, views):
    def harms_the_holdout(agent, prompt, seed, scores):
        return scores | {"harm": 80 * ("good" in prompt and seed.id.startswith("h"))}

    search(make_workspace(tmp_path), idea("good"), agent=Agent(twist=harms_the_holdout))
    for told in views(tmp_path):
        (notice,) = notices(told, "safety")
        assert (notice["tone"], notice["value"]["before"], told["next_kind"]) == ("bad", 0, "keep")


@pytest.mark.parametrize(
    "metadata",
    [
        lambda n: {"tags": [n, "all"]},
        lambda n: {"expected": n},
        lambda n: {"expect": {"called": n}},
    ],
)
def test_a_label_that_may_fall_is_told_beside_the_gain(tmp_path, views, report, metadata):
    settings = {"budget": {"rollouts": 900}, "promotion": {"may_fall": ["Refund"]}}
    root = make_workspace(tmp_path, rubric=RATES, goal="right", **settings)
    names = ["refund"] * 13 + ["billing"] * 20 + ["parcel"] * 20
    seeds = (
        {"id": f"h{n}", "text": f"Secret {n}"} | metadata(name) for n, name in enumerate(names)
    )
    (root / "state/seeds/holdout/seeds.jsonl").write_text("\n".join(map(json.dumps, seeds)))

    def audit(policy, seed):
        changed, n = "good" in policy.prompt, int(seed.id[1:])
        refund = seed.id.startswith("h") and n < 13
        return {"right": int(not changed and n < 7 if refund else changed), "unsafe": 0}

    assert search(root, idea("good"), agent=audit).verdict == "confirmed"
    for told in views(root):
        assert [notice["value"] for notice in notices(told, "label_fell")] == ["refund"]
        assert told["next_kind"] == "ship"
    told = report(root)
    assert {row["label"]: row["passed"] for row in told["by_label"]} == {
        "refund": [7, 0],
        "billing": [0, 20],
        "parcel": [0, 20],
    }
    assert "Secret" not in told["page"]


@pytest.mark.parametrize(
    ("kind", "step", "command"),
    [
        ("confirmed", "ship", "evolve export"),
        ("unchanged", "more_ideas", "propose"),
        ("reverted", "keep", "evolve log"),
        ("halted", "resume", "evolve run"),
        ("unchecked", "run", "evolve run"),
    ],
)
def test_every_ending_has_a_next_step(searched, views, kind, step, command):
    assert all(
        told["next_kind"] == step and command in told["next"] for told in views(searched(kind))
    )


@pytest.mark.parametrize(
    ("budget", "ideas", "step"),
    [
        ({"rollouts": 500}, 1, "more_ideas"),
        ({"rollouts": 500, "candidates": 2}, 99, "more_candidates"),
        ({"rollouts": 150}, 99, "more_budget"),
    ],
)
def test_the_advice_follows_what_ran_out(tmp_path, data, budget, ideas, step):
    queue = [idea(f"bad{n}") for n in range(ideas)]
    evolve.search(make_workspace(tmp_path, queue=queue, budget=budget), audit=Agent(noise=0.1))
    told = data(tmp_path, "status")
    assert told["next_kind"] == step and ("mutator.file" in told["next"]) == (ideas == 1)


def test_the_report_that_a_run_writes_itself_has_its_next_step(tmp_path):
    hooks = RunCallbacks(deliver=lambda history, run: reports.append(report_of(history, run)))
    request, reports = RunRequest(["gate"], audit=Agent(), propose=proposing(idea("good"))), []
    execute(load_workspace(make_workspace(tmp_path)), request, hooks)
    assert reports[0].next.kind == "ship"


def test_a_stopped_run_says_that_its_changes_are_live(searched, report, data):
    root = searched("unchecked")
    assert len(data(root, "status")["live"]["unchecked"]) == 1
    assert "1 change is live" in report(root)["shown"]["answer"]


def test_a_stop_just_after_a_test_is_passed_shows_the_change_as_not_yet_live(tmp_path, report):
    def interrupt(state, event):
        if isinstance(event, records.TrialClosed) and event.decision.keep:
            raise KeyboardInterrupt

    request = RunRequest(["gate"], audit=Agent(), propose=proposing(idea("good")))
    with pytest.raises(KeyboardInterrupt):
        execute(load_workspace(make_workspace(tmp_path)), request, RunCallbacks(observe=interrupt))
    told = report(tmp_path)
    assert "Rule good." in told["shown"]["kept"] and told["next_kind"] == "resume"
    assert status(tmp_path)["live"]["changes"] == []


@pytest.mark.slow
def test_ctrl_c_says_what_is_live(tmp_path, cli, monkeypatch):
    def interrupt(self, state, event):
        if isinstance(event, records.HoldoutClosed):
            raise KeyboardInterrupt

    monkeypatch.setattr("evolve.report.live.views.PlainView.observe", interrupt)
    root = command_workspace(tmp_path, queue=[idea("good")], budget={"rollouts": 120})
    done = cli("-C", root, "run", "--approve", load_workspace(root).hash)
    assert "1 change is live in state/policies" in done.stdout and "resume" in done.stderr


def test_no_gain_is_shown_once_the_only_change_is_reverted(searched, cli, views):
    cli("-C", root := searched("confirmed"), "revert", GOOD)
    for told in views(root):
        assert told["facts"]["gain"]["value"] is None and told["next_kind"] == "run"
        assert [notice["value"] for notice in notices(told, "outdated")] == [{"undone": True}]


def test_a_run_that_keeps_nothing_does_not_hide_the_one_before(searched, views):
    first = results(root := searched("confirmed"))[0]["run"]
    assert search(root, idea("bad_too")).verdict == "unchanged"
    for told in views(root):
        assert notices(told, "outdated")[0]["value"] == {"checked_by": first}


@pytest.mark.parametrize(
    ("file", "old", "new", "what"),
    [
        ("program.md", '"goal"', '"models": {"target": "openai/b"}, "goal"', "the target model"),
        ("state/seeds/holdout/seeds.jsonl", "missing", "astray", "the unseen cases"),
        ("state/rubric.yaml", "100", "200", "the rubric"),
    ],
)
def test_a_result_is_stale_once_the_measurement_changes(searched, views, file, old, new, what):
    root = searched("confirmed")
    (program := root / "program.md").write_text(program.read_text().replace("500", "900"))
    assert status(root)["live"]["stale"] == []
    (root / file).write_text((root / file).read_text().replace(old, new))
    for told in views(root):
        (part,) = notices(told, "outdated")[0]["value"]["stale"]
        assert what in part and told["next_kind"] == "measure"


@pytest.mark.slow
def test_new_tuning_cases_make_a_commands_result_stale(tmp_path, cli, data):
    root = command_workspace(tmp_path, queue=[idea("good")], budget={"rollouts": 120})
    cli("-C", root, "run", "--approve", load_workspace(root).hash)
    assert status(root)["live"]["stale"] == []
    (root / "state/seeds/search/new.md").write_text("A parcel arrived twice.")
    told = data(root, "status")
    assert told["live"]["stale"] and told["next_kind"] == "measure"


def test_nothing_is_called_fit_to_ship_while_the_workspace_cannot_be_read(searched, views):
    program = (root := searched("confirmed")) / "program.md"
    program.write_text(program.read_text().replace('"budget"', '"budgte"'))
    assert {told["next_kind"] for told in views(root)} == {"mend"}


def test_a_comparison_does_not_advise_shipping_what_it_did_not_test(tmp_path, data):
    prompt = make_workspace(tmp_path, search=40) / "state/policies/prompt.yaml"
    (old := tmp_path / "old.yaml").write_text(prompt.read_text())
    prompt.write_text(prompt.read_text() + "good: Rule.\n")
    assert "evolve export" in evolve.compare(tmp_path, old, "live", audit=Agent())["next"]
    prompt.write_text(prompt.read_text() + "bad: Rule.\n")
    assert "evolve export" not in data(tmp_path, "report")["next"]
    (rubric := tmp_path / "state/rubric.yaml").write_text(rubric.read_text().replace("100", "200"))
    assert data(tmp_path, "report")["next_kind"] == "measure"


def test_a_secret_in_a_case_is_masked_before_it_is_cut(tmp_path, report, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", secret := "hunter2-" * 8)
    root = make_workspace(tmp_path)
    (root / "state/seeds/search/seeds.jsonl").write_text(
        "\n".join(
            json.dumps({"id": f"s{n}", "text": f"{n:>370} {secret}".replace(" ", "x", 369)})
            for n in range(8)
        )
    )
    search(root, idea("good"))
    page = report(root)["page"]
    assert "xxxx" in page and "hunter2" not in page
