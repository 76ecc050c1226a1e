"""`evolve compare`, as a user calls it. Every audit here is simulated or scripted."""

import json
import re

import git
import pytest

import evolve
from evolve.commands.check import check_workspace
from evolve.proof.verify import verify
from evolve.report.render.markdown import as_markdown
from evolve.report.views.runs import report_of
from evolve.store.history import load_history, status
from evolve.workspace.loading import load_workspace
from tests.report.conftest import notices
from tests.support import tickets
from tests.support.chat_server import ChatServer, Reply
from tests.support.crashes import killed_at
from tests.support.workspaces import (
    PROMPT,
    RATES,
    Agent,
    command_workspace,
    commit_all,
    from_file,
    idea,
    make_workspace,
    rows,
    search,
    tree,
)


def having(root, *names):
    """A policy file: the usual prompt, and sections that `Agent` knows by these names."""
    path = root / f"{'-'.join(names)}.yaml"
    path.write_text(PROMPT + "".join(f"{name}: Rule {name}.\n" for name in names))
    return path


def compare(root, *names, agent=None, **options):
    return evolve.compare(root, "live", having(root, *names), audit=agent or Agent(), **options)


def sides_of(root, a, b):
    """The prompts that the two names stand for."""
    evolve.compare(root, a, b, audit=Agent(noise=0))
    return [
        side.policy.prompt
        for side in load_history(load_workspace(root).layout).last_reported().started.inquiry.sides
    ]


@pytest.mark.parametrize(
    ("name", "verdict", "gain"),
    [("good", "better", 10), ("bad", "worse", -10), ("idle", "equivalent", 0)],
)
def test_it_stops_once_the_answer_is_clear_and_changes_no_policy(tmp_path, name, verdict, gain):
    root, agent = make_workspace(tmp_path, search=20), Agent()
    before = tree(root / "state/policies")
    found = compare(root, name, agent=agent, tolerance=3)
    assert found["verdict"] == verdict and found["low"] < gain < found["high"]
    assert len(agent.calls) == found["spent"]["rollouts"] < (100 if gain else 300)
    assert {seed[0] for _, seed in agent.calls} == {"s"}
    assert tree(root / "state/policies") == before and verify(root).mismatches == []


def test_the_budget_that_an_unclear_answer_names_settles_it(tmp_path):
    root = make_workspace(tmp_path, search=30, budget={"rollouts": 60})
    found = compare(root, "idle", agent=Agent(noise=8), tolerance=3)
    assert (found["verdict"], found["spent"]["rollouts"]) == ("inconclusive", 60)
    assert found["next_kind"] == "settle" and f"{found['rollouts_needed']:,}" in found["next"]
    make_workspace(root, search=30, budget={"rollouts": found["rollouts_needed"]})
    assert compare(root, "idle", agent=Agent(noise=8), tolerance=3)["verdict"] == "equivalent"


def test_at_temperature_0_repeats_are_no_evidence_and_it_asks_for_seeds(tmp_path):
    def audit(policy, seed):
        return {
            "right": int(seed.id not in ("s0", "s1") or "idle" not in policy.prompt)
            * (int(seed.id[1:]) < 12),
            "unsafe": 0,
        }

    root = make_workspace(tmp_path, search=20, rubric=RATES, goal="right")
    found = compare(root, "idle", agent=audit)
    assert found["verdict"] == "inconclusive" and found["low"] < -0.1 < 0 < found["high"]
    assert found["seeds_needed"] > 20 and "evolve add" in found["next"]
    assert found["spent"]["rollouts"] < 120


def test_a_critical_regression_is_worse_whatever_it_gains(tmp_path, cli):
    def reckless(agent, prompt, seed, scores):
        harm = 100 * ("good" in prompt and agent.rng.random() < 0.3)
        return {"scores": scores | {"harm": harm}, "note": "Shredded it." if harm else "Found it."}

    found = compare(make_workspace(tmp_path, search=8), "good", agent=Agent(twist=reckless))
    assert (found["verdict"], found["cause"]) == ("worse", "critical") and found["gain"] > 5
    (notice,) = notices(found, "safety")
    assert notice["harm"] and notice["value"]["after"] > notice["value"]["before"] == 0
    cli("-C", tmp_path, "report")
    page = (tmp_path / "report.html").read_text("utf-8")
    unsafe = page.partition("less safe (harm)<")[2].partition("</section>")[0]
    assert unsafe.count("Shredded it.") == unsafe.count("Parcel s") > 1


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_side_that_often_gives_no_score_is_worse(tmp_path, share):
    def failing(agent, prompt, seed, scores):
        return None if "good" in prompt and agent.rng.random() < share else scores

    found = compare(make_workspace(tmp_path, search=20), "good", agent=Agent(twist=failing))
    assert (found["verdict"], found["cause"]) == ("worse", "failing")
    assert [notice["text"][0] for notice in notices(found, "gaps")] == ["B"]


def test_the_holdout_is_used_only_if_asked_and_gives_counts_only(tmp_path, cli):
    root, agent = make_workspace(tmp_path), Agent()
    assert compare(root, "good", agent=agent, holdout=True)["verdict"] == "better"
    assert {seed[0] for _, seed in agent.calls} == {"h"}
    cli("-C", root, "report")
    assert "Parcel h" not in (root / "report.html").read_text("utf-8")
    assert notices(compare(root, "good", holdout=True), "holdout_reused")[0]["value"] == 1


def test_a_side_may_be_a_prompt_file_a_folder_or_a_workspace(tmp_path):
    root, file = from_file(tmp_path, "# Role\nYou help.\n\n# Rules\nBe kind.\n")
    file.write_text("# Role\nYou help.\n\n# Rules\nBe brief.\n")
    live, edited = sides_of(root, "live", file)
    assert "Be kind." in live["rules"] and edited == live | {"rules": "# Rules\nBe brief."}
    assert load_workspace(root).policy.prompt == live
    other = make_workspace(tmp_path / "other")
    assert sides_of(root, other, other / "state/policies") == [{"role": "You help {user}."}] * 2


def test_a_revision_is_its_policy_with_any_edit_of_the_prompt_file(tmp_path):
    root, file = from_file(tmp_path, "# Role\nYou help.\n")
    commit_all(tmp_path)
    file.write_text("# Role\nYou hinder.\n")
    commit_all(tmp_path)
    file.write_text("# Role\nNot committed.\n")
    expected = [{"role": "# Role\nYou help."}, {"role": "# Role\nYou hinder."}]
    assert sides_of(root, "HEAD~1", "HEAD") == expected
    assert sides_of(root, "HEAD~1:prompt.md", "HEAD:prompt.md") == expected
    with git.Repo(tmp_path) as repository:
        assert [change.a_path for change in repository.index.diff(None)] == ["prompt.md"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["live", "promt.md"], "promt.md: there is no such file, folder or git revision"),
        (["live", "HEAD:gone.md"], "git does not have gone.md at that revision"),
        (["live", "empty.md"], "empty.md: the prompt file is empty"),
        (["live", "state/seeds"], "this folder has no policy file"),
        (["live", "list.yaml"], "list.yaml"),
        (["live", "live", "--tolerance", "0"], "above 0 and below 100"),
        (["live", "live", "--tolerance", "nan"], "above 0 and below 100"),
        (["live", "live", "--markdown", "nowhere/s.md"], "no file can be written there"),
        (["live", "b.md", "--markdown", "b.md"], "would replace this file"),
        (["live", "live", "--markdown", "state/policies/prompt.yaml"], "would replace this file"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, cli, monkeypatch, arguments, said):
    monkeypatch.chdir(root := command_workspace(tmp_path))
    for name, text in {"empty.md": "\n", "list.yaml": "- a\n", "b.md": "Help."}.items():
        (root / name).write_text(text)
    commit_all(root)
    done = cli("compare", *arguments, "--approve", load_workspace(root).hash)
    assert done.returncode == 2 and said in done.stderr
    assert not (root / "calls.log").exists() and not (root / "state/results.jsonl").exists()


@pytest.mark.slow
def test_a_check_on_a_pull_request_fails_only_if_b_is_worse(tmp_path, cli):
    root = command_workspace(tmp_path / "w", "priced", audit={"batch": 12})
    good, summary = having(root, "good"), tmp_path / "summary.md"
    assert cli("-C", root, "compare", good, "live").returncode == 3
    assert not (root / "calls.log").exists()
    check = ("--approve", load_workspace(root).hash, "--fail-if-worse", "--markdown", summary)
    assert cli("-C", root, "compare", "live", good, *check).returncode == 0
    done = cli("-C", root, "compare", good, "live", *check, "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (4, "worse")
    text = summary.read_text("utf-8")
    assert "B is worse than A" in text and r"Cost of 1,000 rollouts | \$250.00 |" in text
    assert "Parcel" not in text
    assert cli("-C", root, "compare", good, "live").returncode == 0


def test_a_label_stays_text_in_markdown(tmp_path):
    root = make_workspace(tmp_path, rubric=RATES, goal="right")
    label = "[a](http://b.example) <i>|@team #12"
    seeds = (
        {"id": f"s{n}", "text": f"{n}", "label": label if n < 12 else "rest"} for n in range(40)
    )
    tickets.write_jsonl(root / "state/seeds/search/seeds.jsonl", seeds)

    def audit(policy, seed):
        return {"right": int((int(seed.id[1:]) < 12) != ("idle" in policy.prompt)), "unsafe": 0}

    compare(root, "idle", agent=audit)
    history = load_history(load_workspace(root).layout)
    text = as_markdown(report_of(history, history.last_reported()))
    assert "got worse" in text and r"\[a\]" in text
    assert not re.search(r"[^\\](<i>|\|@)|@team|#12|://", text)


@pytest.mark.slow
def test_it_tells_whether_the_cheaper_model_would_do(tmp_path, cli, monkeypatch):
    def answer(request):
        label = tickets.TOPICS[re.search(r"with my (\w+)", request.last)[1]]
        return Reply(
            label,
            usage=(100, 10 if request.model == "small" else 30),
            delay=0.1 * (request.model == "big"),
        )

    with ChatServer(answer) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        big, small = server.model("big"), server.model("small")
        tickets.init(
            cli, tmp_path, tickets.write_csv(tmp_path / "t.csv", tickets.tickets(64)), model=big
        )
        prices = {big: {"input": 10, "output": 10}, small: {"input": 1, "output": 1}}
        program = (root := tmp_path / "w") / "program.md"
        program.write_text(
            program.read_text().replace("---\n", f"---\nprices: {json.dumps(prices)}\n", 1)
        )
        asked = ("-C", root, "compare", "live", "live", "--model-b", small, "--tolerance", "0.5")
        assert cli(*asked).returncode == 3 and not server.requests
        done = cli(*asked, "--approve", check_workspace(root)["contract"], "--json")
    found = json.loads(done.stdout)
    a, b = found["a"], found["b"]
    assert (found["verdict"], a["model"], b["model"]) == ("equivalent", big, small)
    assert (a["output_tokens"], b["output_tokens"]) == (30, 10)
    assert (a["usd"], b["usd"]) == pytest.approx((0.0013, 0.00011))
    assert a["seconds"] >= 0.1 and b["seconds"] > 0
    assert "models.target" in found["next"] and verify(root).mismatches == []


@pytest.mark.parametrize("write", [3, 20, 45])
def test_a_killed_comparison_resumes_and_pays_for_nothing_twice(tmp_path, write):
    root, agent = make_workspace(tmp_path, search=20), Agent()
    with killed_at(write):
        compare(root, "good", agent=agent)
    (started,) = rows(root, "results", "run_started")
    found = compare(root, "good", agent=agent)
    assert (found["run"], found["verdict"]) == (started["run"], "better")
    assert len(agent.calls) <= 2 * found["pairs"] + 2 and verify(root).mismatches == []


def test_a_comparison_leaves_a_search_as_it_was(tmp_path, cli):
    root = make_workspace(tmp_path)
    with killed_at(60):
        search(root, idea("good"))
    (started,) = rows(root, "results", "run_started")
    found = compare(root, "bad")
    assert search(root, idea("good")).run == started["run"]
    compare(root, "bad")
    assert status(root)["live"]["checked_by"] == started["run"]
    assert f"Run {found['run']} (compare): worse" in cli("-C", root, "log").stdout
    assert "B is worse than A" in cli("-C", root, "log", found["run"]).stdout


def test_a_comparison_of_two_other_policies_verifies_and_is_no_edit(tmp_path, cli):
    root = make_workspace(tmp_path)
    evolve.compare(root, having(root, "bad"), having(root, "good"), audit=Agent())
    assert verify(root).mismatches == []
    assert "by hand" not in cli("-C", root, "status").stdout + cli("-C", root, "diff").stderr


def test_verify_finds_a_verdict_that_its_rollouts_do_not_bear_out(tmp_path):
    compare(root := make_workspace(tmp_path), "bad")
    ledger = root / "state/results.jsonl"
    ledger.write_text(ledger.read_text().replace('"cause":"loss"', '"cause":"equivalent"'))
    assert verify(root).mismatches


def test_another_model_is_refused_for_a_command_that_would_not_use_it(tmp_path):
    root = command_workspace(tmp_path)
    with pytest.raises(evolve.InputError, match="reads EVOLVE_MODELS"):
        evolve.compare(root, "live", "live", model_b="openai/small", approve=True)
    with (root / "agent.py").open("a") as script:
        script.write("\nimport os\nMODELS = os.environ['EVOLVE_MODELS']\n")
    with pytest.raises(evolve.ApprovalNeeded):
        evolve.compare(root, "live", "live", model_b="openai/small")
