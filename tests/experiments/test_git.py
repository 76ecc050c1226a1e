"""The ledger survives what people do with git. The agent is simulated, and git is real."""

import json
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import evolve
from evolve import EvolveError
from evolve.engine import recorder
from evolve.proof.verify import verify
from evolve.store import files
from evolve.store.history import open_history, results, status, stored_rollouts
from evolve.store.vcs import commit_state
from evolve.workspace.layout import Layout
from tests.support.agent import write_files
from tests.support.workspaces import Agent, idea, make_workspace, rows

FIXTURES = Path(__file__).parents[1] / "fixtures"
LEDGER = [f"state/{name}.jsonl" for name in ("baseline", "results", "mutations")]


@pytest.fixture(autouse=True)
def _no_waiting_for_git(monkeypatch):
    monkeypatch.setattr(files, "LOOK_SECONDS", 0.0)
    monkeypatch.setattr(files, "TIME_SHARE", 0.5)
    monkeypatch.setattr(recorder, "GIT_SECONDS", 0.0)


def git(root, *commands, check=True):
    for command in commands:
        who = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
        done = subprocess.run(
            ["git", *who, *command.split()], cwd=root, capture_output=True, text=True, check=False
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr


def commit(root):
    git(root, "add --all", "commit -m Work")


def repository(root, **options):
    """Its ledger is tracked, and holds a measurement."""
    make_workspace(root, queue=[idea("idle"), idea("good")], budget={"rollouts": 300}, **options)
    (root / "other.jsonl").write_text(json.dumps(idea("idle2").model_dump()))
    program = root / "program.md"
    original = program.read_text()
    program.write_text(original.replace("queue.jsonl", "other.jsonl").replace("300", "150"))
    evolve.search(root, audit=Agent())
    program.write_text(original)
    git(root, "init -b main")
    commit(root)
    return root


def doing(root, steps):
    """An agent during whose nth call these git commands run. `None` stops the run."""

    def twist(agent, prompt, seed, scores):
        if (commands := steps.get(len(agent.calls), ())) is None:
            raise KeyboardInterrupt
        git(root, *commands)
        return scores

    return Agent(twist=twist)


def assert_whole(root, *agents):
    run = results(root)[-1]
    assert (len(results(root)), run["state"], run["verdict"]) == (2, "finished", "confirmed")
    calls, spent = sum(len(agent.calls) for agent in agents), run["spent"]
    stored = len(list(stored_rollouts(root / "state/rollouts" / f"{run['run']}-gate.jsonl")))
    assert calls == spent["rollouts"] - spent["reused"] == stored + spent["lost"]
    assert len(rows(root, "results", "holdout")) == 1
    assert verify(root).mismatches == []
    assert not list((root / ".evolve/unfinished").iterdir())


@pytest.mark.parametrize(
    "steps",
    [
        {10: ["stash", "stash pop"]},
        {10: ["stash"], 20: ["stash pop"]},
        {10: ["stash -u"], 20: ["stash pop"]},
        {10: ["stash --all"], 20: ["stash pop"]},
        {10: ["stash"], 20: ["stash apply"]},
        {10: ["stash -u"]},
        {5: ["add --all", "commit -m Early"], 10: ["stash"], 20: ["stash pop"]},
        {10: ["reset --hard", "clean -fd"]},
        {10: ["branch old", "add --all", "commit -m Early", "switch old"], 20: ["switch main"]},
        {10: ["commit --allow-empty -m Other", "rebase --autostash --force-rebase HEAD~"]},
    ],
    ids=lambda steps: ", ".join(command for commands in steps.values() for command in commands),
)
def test_git_in_the_middle_of_a_run_loses_nothing(tmp_path, steps):
    agent = doing(repository(tmp_path), steps)
    evolve.search(tmp_path, audit=agent)
    assert_whole(tmp_path, agent)


def test_the_rows_are_back_before_the_run_ends(tmp_path):
    repository(tmp_path)
    seen = []

    def twist(agent, prompt, seed, scores):
        if len(agent.calls) == 10:
            git(tmp_path, "reset --hard")
            seen.append(len(results(tmp_path)))
        if len(agent.calls) == 12:
            seen.append(len(results(tmp_path)))
        return scores

    evolve.search(tmp_path, audit=Agent(twist=twist))
    assert seen == [1, 2]


@pytest.mark.parametrize(
    "between",
    [
        ["stash"],
        ["stash", "stash pop"],
        [f"restore {' '.join(LEDGER)}"],
        ["reset --hard", "clean -fd"],
    ],
    ids=" ".join,
)
def test_a_halted_run_whose_rows_git_took_away_resumes_whole(tmp_path, between):
    first, second = doing(repository(tmp_path), {20: None}), Agent()
    with pytest.raises(KeyboardInterrupt):
        evolve.search(tmp_path, audit=first)
    git(tmp_path, *between)
    evolve.search(tmp_path, audit=second)
    assert_whole(tmp_path, first, second)


def test_stashing_a_keep_halts_the_run_and_gives_the_holdout_no_second_look(tmp_path):
    stashed = []

    def twist(agent, prompt, seed, scores):
        if "good" in (tmp_path / "state/policies/prompt.yaml").read_text() and not stashed:
            stashed.append(git(tmp_path, "stash"))
        return scores

    first, second = Agent(twist=twist), Agent()
    with pytest.raises(EvolveError, match=r"changed in the middle of the run.*pop the stash"):
        # With many cases, some are left to run under the new champion after the KEEP.
        evolve.search(repository(tmp_path, search=60), audit=first)
    git(tmp_path, "stash pop")
    evolve.search(tmp_path, audit=second)
    assert_whole(tmp_path, first, second)


def test_a_stash_that_is_popped_after_the_run_repeats_no_row(tmp_path):
    agent = doing(repository(tmp_path), {5: ["add --all", "commit -m Early"], 20: ["stash"]})
    evolve.search(tmp_path, audit=agent)
    commit(tmp_path)
    git(tmp_path, "stash pop")
    assert_whole(tmp_path, agent)


def test_a_run_that_ends_on_another_branch_writes_nothing_there(tmp_path):
    steps = {5: ["branch old", "add --all", "commit -m Early", "switch old"]}
    first, second = doing(repository(tmp_path), steps), Agent()
    with pytest.raises(EvolveError, match="left the branch where it began"):
        evolve.search(tmp_path, audit=first)
    assert len(results(tmp_path)) == 1
    git(tmp_path, "switch main")
    evolve.search(tmp_path, audit=second)
    assert_whole(tmp_path, first, second)
    assert not second.calls


def test_an_unfinished_run_stays_on_its_own_branch(tmp_path, caplog):
    caplog.set_level("INFO", "evolve")
    git(repository(tmp_path), "switch -c side")
    with pytest.raises(KeyboardInterrupt):
        evolve.search(tmp_path, audit=doing(tmp_path, {20: None}))
    commit(tmp_path)
    git(tmp_path, "switch main")
    evolve.search(tmp_path, audit=Agent())
    assert [run["state"] for run in results(tmp_path)] == ["finished", "finished"]
    assert caplog.text.count("is on another branch or in a stash") == 1


def searched_on_two_branches(root):
    """The newer run is on `main`, and kept a change."""
    git(root, "switch -c side")
    older = evolve.search(root, audit=Agent(), arm="never").run
    commit(root)
    git(root, "switch main")
    newer = evolve.search(root, audit=Agent()).run
    commit(root)
    return older, newer


@pytest.mark.parametrize("join", ["merge side -m Join", "rebase side", "cherry-pick side"])
def test_branches_that_each_ran_a_search_merge(tmp_path, join):
    older, newer = searched_on_two_branches(repository(tmp_path))
    git(tmp_path, join)
    assert [run["run"] for run in results(tmp_path)][1:] == [older, newer]
    now = status(tmp_path)
    assert (now["last_run"]["run"], now["edited"], now["live"]["measured"]) == (newer, False, True)
    assert evolve.search(tmp_path, audit=Agent()).verdict == "unchanged"
    assert verify(tmp_path).mismatches == []


def test_the_advice_for_a_conflict_keeps_both_histories(tmp_path):
    (repository(tmp_path) / "state/.gitattributes").write_text("# No rules.\n")
    commit(tmp_path)
    searched_on_two_branches(tmp_path)
    git(tmp_path, "merge side", check=False)
    with pytest.raises(EvolveError, match=r"jsonl:\d+: git has marked a conflict.*keep both"):
        status(tmp_path)
    for path in (tmp_path / name for name in LEDGER):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if line[0] not in "<|=>"))
    assert (status(tmp_path)["runs"], verify(tmp_path).mismatches) == (3, [])


def test_a_conflict_in_the_policy_is_named(tmp_path):
    policy = repository(tmp_path) / "state/policies/prompt.yaml"
    git(tmp_path, "branch side")
    for branch in ("side", "main"):
        git(tmp_path, f"switch {branch}")
        policy.parent.mkdir(exist_ok=True)
        policy.write_text(f"{branch}: Be brief.\n")
        commit(tmp_path)
    git(tmp_path, "merge side", check=False)
    with pytest.raises(EvolveError, match=r"prompt.yaml:\d+: .*Git has marked a conflict"):
        evolve.search(tmp_path, audit=Agent())


def test_a_run_that_two_branches_finished_is_not_vouched_for(tmp_path, cli):
    with pytest.raises(KeyboardInterrupt):
        evolve.search(tmp_path, audit=doing(repository(tmp_path), {20: None}))
    commit(tmp_path)
    for switch in ("switch -c side", "switch main"):
        git(tmp_path, switch)
        evolve.search(tmp_path, audit=Agent(seed=len(switch)))
        commit(tmp_path)
    git(tmp_path, "merge side -m Join")
    (said,) = verify(tmp_path).mismatches
    assert "two branches went on with run" in said
    assert [cli("-C", tmp_path, name).returncode for name in ("status", "log", "report")] == [0] * 3
    assert evolve.search(tmp_path, audit=Agent()).verdict == "unchanged"


def test_long_notes_stay_out_of_git_and_are_whole_where_they_were_made(tmp_path):
    def sized(length):
        note, agent = f"Verdict. {'word ' * length}Answer.", Agent()
        root = make_workspace(tmp_path / str(length), queue=[], budget={"rollouts": 200})
        evolve.search(root, audit=lambda *given: (agent(*given), note), arm="never")
        return root, note, sum(path.stat().st_size for path in root.glob("state/rollouts/*"))

    def notes(root):
        history = open_history(root)
        return {rollout.note for rollout in history.rollouts(history.last_search().id, "never")}

    (_, _, small), (root, note, large) = sized(70), sized(700)
    assert (large == pytest.approx(small, rel=0.01), notes(root)) == (True, {note})
    shutil.rmtree(root / ".evolve")
    (cut,) = notes(root)
    assert cut.startswith("Verdict.") and "[...]" in cut and cut.endswith("Answer.")


def test_a_sample_with_an_outage_a_long_note_and_rows_that_git_took_opens_whole(tmp_path):
    root = shutil.copytree(FIXTURES / "runs-v2/troubled", tmp_path / "w")
    (root / "local").rename(root / ".evolve")
    (spare,) = root.glob(".evolve/unfinished/*")
    paid = [json.loads(line) for line in spare.read_text().splitlines()]
    simulated = runpy.run_path(str(FIXTURES / "runs-v1/agent.py"))["simulated"]
    result = evolve.search(root, audit=simulated(3, seed=1))
    assert (result.verdict, verify(root).mismatches) == ("confirmed", [])
    history = open_history(root)
    stored = history.arm_rows(history.run(spare.stem), "gate")
    assert [row.data["seq"] for row in stored[: len(paid)]] == [row["seq"] for row in paid]
    assert max(len(row.data.get("note", "")) for row in stored) == 501


def test_a_commit_takes_the_cases_and_settings_but_nothing_ignored_or_staged(tmp_path):
    def said(command):
        return set(subprocess.check_output(["git", *command.split()], cwd=root, text=True).split())

    root = make_workspace(tmp_path / "w")
    git(tmp_path, "init", "config user.name T", "config user.email t@example.com")
    taken = {"state/added.json", "state/source.json", "state/seeds/search/added-1.jsonl"}
    left = ["../outside", "agent.py", "state/seeds/search/private.md", "state/seeds/.a.swp"]
    write_files(root, dict.fromkeys([*taken, *left], "{}") | {".gitignore": "private.md"})
    commit_state(Layout(root), "First")
    taken |= {f"state/seeds/{side}/seeds.jsonl" for side in ("search", "holdout")}
    taken |= {"program.md", "state/rubric.yaml", "state/policies/prompt.yaml"}
    assert said("ls-tree -r --full-tree --name-only HEAD") == {f"w/{name}" for name in taken}

    write_files(root, {"program.md": "staged", "state/seeds/search/seeds.jsonl": "corrected"})
    (root / "state/seeds/search/added-1.jsonl").unlink()
    git(root, "add program.md")
    commit_state(Layout(root), "Second")
    assert said("diff --name-only HEAD") == said("diff --name-only --cached") == {"w/program.md"}
    assert commit_state(Layout(root), "Third") is None
