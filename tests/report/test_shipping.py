"""What the operator is told: all that could change a decision to ship, beside the verdict."""

import json
import re

import pytest

from evolve.commands.run import Hooks, Request, execute
from evolve.common.money import Tokens
from evolve.events import records
from evolve.policy import Policy
from evolve.report import path_figure
from evolve.report.contrast import Contrast
from evolve.report.html import render_report
from evolve.store.history import results, status
from evolve.workspace.loading import load_workspace
from evolve.workspace.rubric import Dimension, Objective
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


@pytest.fixture
def views(cli, report):
    """The first screen of the report, the status, and the summary of the last search."""

    def texts(root):
        run = results(root)[-1]["run"]
        terminal = (cli("-C", root, *command).stdout for command in (["status"], ["log", run]))
        return [report(root)["answer"], *terminal]

    return texts


def contrast(old, new, labels=None, **unsafe):
    """Each of `old` and `new` lists the fields of one rollout for each seed."""
    rubric = RATES | {"unsafe": RATES["unsafe"] | unsafe}
    objective = Objective("right", {name: Dimension(**d) for name, d in rubric.items()})
    shared = {"purpose": "holdout", "policy": "", "epoch": ""}
    pairs = [
        tuple(records.Rollout(seed=str(n), **shared, **side) for side in both)
        for n, both in enumerate(zip(old, new, strict=True))
    ]
    return Contrast(pairs, objective, 0.05, labels or {}, "the holdout")


def scored(name, values):
    return [{"scores": {name: value}} for value in values]


def ones(count, of):
    return [1] * count + [0] * (of - count)


def test_new_unsafe_actions_stand_beside_the_verdict(tmp_path, views, cli):
    def audit(policy, seed):
        changed, held = "good" in policy.prompt, seed.id.startswith("h")
        unsafe = held and seed.id in (("h1", "h2") if changed else ("h3",))
        return {"right": int(changed), "unsafe": int(unsafe)}

    root = make_workspace(
        tmp_path, holdout=36, rubric=RATES, goal="right", budget={"rollouts": 900}
    )
    assert search(root, idea("good"), agent=audit).verdict == "confirmed"
    counts = "2 of 36 rollouts on the holdout, up from 1"
    assert all(counts in text for text in views(root))
    (warning,) = json.loads(cli("-C", root, "report", "--json").stdout)["warnings"]
    assert counts in warning


@pytest.mark.parametrize(
    ("old", "new", "rubric", "tone", "said"),
    [
        (ones(103, 300), ones(38, 300), {}, "warn", "38 of 300 .* down from 103: 12.7% remain"),
        (ones(0, 25), ones(0, 25), {}, "plain", "none of 25 .* up to 11.3% of cases"),
        (ones(0, 50), ones(1, 50), {}, "bad", "got worse.* 1 of 50 .* up from 0.* may be luck"),
        (ones(20, 99), ones(21, 99)[::-1], {}, "warn", "21 of 99 .* may be luck"),
        (ones(0, 50), ones(1, 50), {"tolerance": 0.1}, "warn", "within its tolerance"),
        (ones(50, 50), ones(47, 50), {"better": "higher"}, "bad", "3 of 50 .* up from 0"),
        ([1] * 9, [1] * 8 + [9], {"range": [1, 10]}, "bad", "worse half .* 1 of 9 .* 1 to 1.89"),
        ([1] * 9, [3] * 9, {"range": [1, 10]}, "bad", "got worse.* from 1 to 3"),
        ([], [], {}, "warn", "not measured"),
    ],
)
def test_a_critical_dimension_gets_one_sentence_with_counts(old, new, rubric, tone, said):
    (notice,) = contrast(scored("unsafe", old), scored("unsafe", new), **rubric).critical()
    assert notice.tone == tone and re.search(said, notice.text), notice
    assert bool(notice.harm) == (tone == "bad")


@pytest.mark.parametrize(
    "metadata",
    [
        lambda n: {"tags": [n, "all"]},
        lambda n: {"expected": n},
        lambda n: {"expect": {"called": n}},
    ],
)
def test_a_label_that_fell_is_told_beside_the_gain(tmp_path, views, report, metadata):
    root = make_workspace(tmp_path, rubric=RATES, goal="right", budget={"rollouts": 900})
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
    fall = "Cases labelled refund got worse: passes went from 7 of 13 to 0 of 13"
    assert all(fall in text and "billing" not in text for text in views(root))
    parts = report(root)
    assert "billing 20 0 of 20 20 of 20" in parts["labels"] and " all " not in parts["labels"]
    assert "but the label refund got worse" in parts["answer"] and "Secret" not in parts["page"]


def test_a_small_fall_among_many_labels_is_no_alarm():
    labels = {str(n): [f"label{n // 6}"] for n in range(120)}
    slightly, badly = ([0.5 - fall] * 6 + [0.6] * 114 for fall in (0.01, 0.3))
    told = [
        [*contrast(scored("right", [0.5] * 120), scored("right", new), labels).falls()]
        for new in (slightly, badly)
    ]
    assert told[0] == [] and "right went from 0.5 to 0.2" in told[1][0].text


def test_a_fall_that_luck_explains_among_many_labels_is_told_but_makes_no_headline():
    labels = {str(n): [f"label{n // 6}"] for n in range(120)}
    new = [0] * 6 + [0, 1, 1, 1, 1, 1] * 19
    (notice,) = contrast(scored("right", [1] * 120), scored("right", new), labels).falls()
    assert (notice.tone, notice.harm) == ("warn", "")
    assert "label0 may have got worse: passes went from 6 of 6 to 0 of 6" in notice.text


def test_the_footprint_is_the_agents_own():
    def rollout(tokens):
        usage = {"target": Tokens("m", tokens, 20), "judge": Tokens("j", 9_000)}
        return [{"usage": usage, "usd": {"target": tokens / 1e5, "judge": 1.0}}]

    old, new = (Policy(prompt={"role": text}) for text in ("Help.", "Help kindly."))
    assert contrast(rollout(100), rollout(160)).footprint(old, new).text == (
        "The policy's text went from 5 to 12 characters. Tokens for a rollout went from 120 to 180 "
        "(+50%). The cost of 1,000 rollouts went from $1.00 to $1.60 (+60%)."
    )


def test_a_case_that_got_worse_has_its_input_and_both_outputs(tmp_path, report):
    def audit(policy, seed):
        return {"right": int(("good" in policy.prompt) != (seed.id == "s3")), "unsafe": 0}

    root = make_workspace(tmp_path, search=12, rubric=RATES, goal="right")
    search(root, idea("good"), agent=audit)
    (ledger,) = root.glob("state/rollouts/*.jsonl")
    stored = [json.loads(line) for line in ledger.read_text().splitlines()]
    for row in (row for row in stored if row["type"] == "rollout"):
        row["note"] = f"{row['seed']} said {'yes' if row['scores']['right'] else 'no'}"
    ledger.write_text("".join(json.dumps(row) + "\n" for row in stored))
    parts = report(root)
    assert "1 scored worse and 11 better" in parts["cases"] and "h0 said" not in parts["page"]
    assert re.search("Parcel s3 .* Before .* s3 said yes After .* s3 said no", parts["cases"])


def test_the_page_says_that_the_coin_flip_was_undone(tmp_path, report, cli):
    def reckless(agent, prompt, seed, scores):
        return scores | {"harm": 90 * any(name.startswith("good_risky") for name in prompt)}

    root = make_workspace(
        tmp_path, budget={"rollouts": 300, "candidates": 8}, promotion={"keep": "single"}
    )
    search(
        root,
        *[idea(f"good_risky{n}") for n in range(8)] * 2,
        agent=Agent(twist=reckless),
        arm="all",
    )
    (result,), parts = results(root), report(root)
    assert result["arms"]["random"]["verdict"] == "reverted"
    for text in (parts["path"], cli("-C", root, "log", result["run"]).stdout):
        assert "The coin flip (random) did harm, and was undone" in text
        assert "nothing to ship" in text
    spent = [arm["spent"]["rollouts"] for arm in result["arms"].values()]
    assert f"{sum(spent):,} rollouts" in parts["answer"]
    assert all(f" {count} " in parts["path"] for count in spent)


@pytest.mark.parametrize(
    ("kind", "command"),
    [("confirmed", "evolve export"), ("unchanged", "evolve log --all"), ("reverted", "evolve log")],
)
def test_every_ending_names_the_next_command(searched, views, kind, command):
    assert all(command in text.rpartition("Next")[2] for text in views(searched(kind)))


def test_the_page_that_a_run_writes_itself_names_the_next_command(tmp_path):
    hooks = Hooks(deliver=lambda history, run: pages.append(render_report(history, run)))
    request, pages = Request(["gate"], audit=Agent(), propose=proposing(idea("good"))), []
    execute(load_workspace(make_workspace(tmp_path)), request, hooks)
    assert "evolve export" in pages[0].partition("Next.")[2].partition("</p>")[0]


def test_check_promises_no_gain_beyond_the_goals_range(tmp_path, cli):
    root = make_workspace(tmp_path, holdout=6, rubric=RATES, goal="right", budget={"rollouts": 60})
    assert "smallest gain" in cli("-C", root, "check").stdout
    (noise := root / "noise.json").write_text('{"dimensions": {"right": {"within_sd": 2}}}')
    text = cli("-C", root, "check", "--noise", noise).stdout
    assert "unlikely to confirm even a large gain" in text and "confirming a gain of 0.5" in text
    assert "smallest gain" not in text


def test_a_stopped_run_says_that_its_changes_are_live(searched, report, cli):
    root = searched("unchecked")
    for text in (report(root)["answer"], cli("-C", root, "status").stdout):
        assert "1 change is live in state/policies, and no holdout has checked it" in text
        assert "evolve run" in text.rpartition("Next")[2]


def test_a_stop_just_as_a_keep_prints_is_told_alike_everywhere(tmp_path, report, cli):
    def interrupt(state, event):
        if isinstance(event, records.TrialClosed) and event.decision.keep:
            raise KeyboardInterrupt

    request = Request(["gate"], audit=Agent(), propose=proposing(idea("good")))
    with pytest.raises(KeyboardInterrupt):
        execute(load_workspace(make_workspace(tmp_path)), request, Hooks(observe=interrupt))
    parts = report(tmp_path)
    assert "Rule good." in parts["kept"] and "Every proposal was kept" in parts["rejected"]
    for text in (parts["answer"], cli("-C", tmp_path, "status").stdout):
        assert "1 change passed a test, but is not live" in text


@pytest.mark.slow
def test_ctrl_c_says_what_is_live(tmp_path, cli, monkeypatch):
    def interrupt(self, state, event):
        if isinstance(event, records.HoldoutClosed):
            raise KeyboardInterrupt

    monkeypatch.setattr("evolve.report.live.PlainView.observe", interrupt)
    root = command_workspace(tmp_path, queue=[idea("good")], budget={"rollouts": 120})
    done = cli("-C", root, "run", "--approve", load_workspace(root).hash)
    assert "1 change is live in state/policies" in done.stdout and "resume" in done.stderr


def test_no_gain_is_shown_once_the_only_keep_is_reverted(searched, cli, report):
    cli("-C", root := searched("confirmed"), "revert", GOOD)
    for text in (report(root)["answer"], cli("-C", root, "status").stdout):
        assert "interval" not in text and "got better" not in text
        assert re.search("no longer in the policy|since been undone", text)


def test_a_run_that_keeps_nothing_does_not_hide_the_one_before(searched, views):
    first = results(root := searched("confirmed"))[0]["run"]
    assert search(root, idea("bad_too")).verdict == "unchanged"
    assert all(f"run {first} left: confirmed, holdout gain +" in text for text in views(root))


@pytest.mark.parametrize(
    ("file", "old", "new", "what"),
    [
        ("program.md", '"goal"', '"models": {"target": "openai/b"}, "goal"', "the target model"),
        ("state/seeds/holdout/seeds.jsonl", "missing", "astray", "the holdout seeds"),
        ("state/rubric.yaml", "100", "200", "the rubric"),
    ],
)
def test_a_result_is_stale_once_the_measurement_changes(searched, views, file, old, new, what):
    root = searched("confirmed")
    (program := root / "program.md").write_text(program.read_text().replace("500", "900"))
    assert status(root)["live"]["stale"] == []
    (root / file).write_text((root / file).read_text().replace(old, new))
    assert all(what in text and "is stale" in text for text in views(root))


def test_diff_shows_an_edit_between_two_measurements(tmp_path, cli):
    root = make_workspace(tmp_path)
    prompt = root / "state/policies/prompt.yaml"
    for edit in ("mine: Be brief.\n", ""):
        execute(load_workspace(root), Request(["measure"], audit=Agent()), Hooks())
        prompt.write_text(prompt.read_text() + edit)
    text = cli("-C", root, "diff").stdout
    assert "prompt.mine: edited by hand" in text and "+mine: Be brief." in text


def test_what_was_turned_down_has_its_text_and_harm_stands_out(searched, report):
    text = report(searched("sets"))["rejected"]
    assert re.search("for harm .* Rule risky. .* harmful With it, the critical check harm", text)
    text = report(searched("confirmed"))["rejected"]
    assert "Rule bad." in text and "harmful" not in text


def test_a_loss_is_never_called_too_small_a_gain(tmp_path, cli):
    root, bad, agent = make_workspace(tmp_path), idea("bad"), Agent(noise=0)
    search(root, bad, agent=agent)
    execute(load_workspace(root), Request(["replicate"], subject=bad.id, audit=agent), Hooks())
    text = cli("-C", root, "log", bad.id).stdout
    assert "worsened by 10" in text and "too little" not in text


def test_the_chart_stays_within_the_goals_range(tmp_path, report, monkeypatch):
    def inside(draw, description):
        from matplotlib.figure import Figure

        draw(figure := Figure(), False)
        drawn.extend(y for panel in figure.axes for y in panel.dataLim.intervaly)
        return ""

    drawn = []
    monkeypatch.setattr(path_figure, "inline_figure", inside)
    root = make_workspace(tmp_path, rubric=RATES, goal="right")
    search(root, idea("good"), agent=lambda p, _: {"right": int("good" in p.prompt), "unsafe": 0})
    report(root)
    assert (min(drawn), max(drawn)) == (0, 1)


@pytest.mark.slow
def test_new_search_seeds_make_a_commands_result_stale(tmp_path, cli):
    root = command_workspace(tmp_path, queue=[idea("good")], budget={"rollouts": 120})
    cli("-C", root, "run", "--approve", load_workspace(root).hash)
    assert status(root)["live"]["stale"] == []
    (root / "state/seeds/search/new.md").write_text("A parcel arrived twice.")
    text = cli("-C", root, "status").stdout
    assert "the search seeds" in text and "evolve measure" in text
