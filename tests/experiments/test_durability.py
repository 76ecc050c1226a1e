"""A paid run loses nothing, whenever it is killed and whatever happens to its files."""

import errno
import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

import evolve
from evolve import EvolveError
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.policy import load_policy
from evolve.proof.verify import verify
from evolve.store.history import results, status, stored_rollouts
from evolve.workspace.loading import load_workspace
from tests.support.crashes import Killed, killed_at
from tests.support.workspaces import PROMPT, RUBRIC, Agent, idea, make_workspace, rows, tree

FIXTURE = Path(__file__).parents[1] / "fixtures" / "workspace-v1"


def small(root, **contract):
    """A run of about 150 writes that keeps one change."""
    budget, audit = {"rollouts": 110, "usd": 500}, {"kind": "python", "worst_usd": 1}
    settings = {"budget": budget, "audit": audit, "queue": [idea("good")]} | contract
    return make_workspace(
        root, search=4, holdout=6, rubric={"errors": RUBRIC["errors"]}, **settings
    )


def ledger(root):
    return {name: data for name, data in tree(root / "state").items() if name.suffix == ".jsonl"}


def stop_after(calls, then):
    def twist(agent, prompt, seed, scores):
        if len(agent.calls) == calls:
            then()
        return scores

    return Agent(twist=twist)


def kill():
    raise Killed


def interrupted(root):
    small(root)
    with killed_at(64):
        evolve.search(root, audit=Agent())
    return root


@pytest.mark.parametrize("part", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
@pytest.mark.slow
def test_a_run_killed_at_every_write_resumes_whole(tmp_path, part):
    with killed_at(0) as writes:
        evolve.search(small(tmp_path / "whole"), audit=Agent(noise=1))
    assert len(writes) > 100
    for write in range(1 + part, len(writes) + 1, 4):
        root, agent = small(tmp_path / str(write)), Agent(noise=1)
        with killed_at(write, torn=write % 3 == 0):
            evolve.search(root, audit=agent)
        before = ledger(root)
        result = evolve.search(root, audit=agent)

        assert all(ledger(root)[name].startswith(data) for name, data in before.items())
        assert (result.verdict, list(result.champion.prompt)) == ("confirmed", ["role", "good"])
        assert load_policy(root / "state/policies").hash == result.champion.hash
        assert len(agent.calls) <= result.spent.rollouts == result.spent.usd <= 110
        assert result.spent.lost <= 1
        assert [(run["state"], run["gaps"]) for run in results(root)] == [("finished", {})]
        planned = [
            (r.purpose, r.trial, r.slot) for r in stored_rollouts(root) if r.slot is not None
        ]
        assert len(planned) == len(set(planned))
        checked = verify(root)
        assert (checked.mismatches, checked.verdicts) == ([], 2)


def test_all_arms_resume_where_they_stopped(tmp_path):
    small(tmp_path)
    for calls in (60, 50, 25):
        with pytest.raises(Killed):
            evolve.search(tmp_path, audit=stop_after(calls, kill), arm="all")
    evolve.search(tmp_path, audit=Agent(), arm="all")
    assert [row["arm"] for row in rows(tmp_path, "results", "arm_finished")] == [
        "never",
        "random",
        "gate",
    ]
    assert verify(tmp_path).mismatches == []


def test_a_run_is_finished_only_once_its_output_is_written(tmp_path):
    with pytest.raises(Killed):
        execute(
            load_workspace(small(tmp_path)),
            RunRequest(["gate"], audit=Agent()),
            RunCallbacks(deliver=lambda *_: kill()),
        )
    agent = Agent()
    assert evolve.search(tmp_path, audit=agent).verdict == "confirmed"
    assert (agent.calls, status(tmp_path)["runs"]) == ([], 1)


def test_a_keep_is_synced_before_the_policy_changes(tmp_path):
    steps = []

    def noting(name, real):
        return patch(f"os.{name}", lambda *given: (steps.append((name, *given)), real(*given))[1])

    with noting("write", os.write), noting("fsync", os.fsync), noting("replace", os.replace):
        evolve.search(small(tmp_path), audit=Agent())
    before = steps[: [step[0] for step in steps].index("replace")]
    assert b'"type":"changed"' in [step for step in before if step[0] == "write"][-1][2]
    assert set({step[1]: step[0] for step in before}.values()) == {"fsync"}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("state/policies/prompt.yaml", "You help", "You serve"),
        ("state/rubric.yaml", "100", "99"),
        ("state/seeds/holdout/seeds.jsonl", "Parcel", "Box"),
    ],
)
def test_an_edit_in_mid_run_is_kept_and_halts_until_it_is_undone(tmp_path, name, old, new):
    path = small(tmp_path) / name
    original = path.read_text()
    with pytest.raises(EvolveError, match=f"{name} changed in the middle of the run"):
        evolve.search(
            tmp_path, audit=stop_after(20, lambda: path.write_text(original.replace(old, new)))
        )
    with pytest.raises(EvolveError, match="cannot be resumed"):
        evolve.search(tmp_path, audit=Agent())
    assert path.read_text() == original.replace(old, new)
    path.write_text(original)
    assert evolve.search(tmp_path, audit=Agent()).verdict == "confirmed"


def test_a_comment_added_in_mid_run_is_kept_and_halts_nothing(tmp_path):
    path = small(tmp_path) / "state/policies/prompt.yaml"
    evolve.search(tmp_path, audit=stop_after(20, lambda: path.write_text(f"# Mine.\n{PROMPT}")))
    assert path.read_text() == f"# Mine.\n{PROMPT}good: Rule good.\n"


@pytest.mark.parametrize("call", ["write", "replace"])
def test_a_full_disk_halts_and_the_run_resumes_when_there_is_room(tmp_path, call):
    agent, real = Agent(), getattr(os, call)

    def full(target, data):
        if len(agent.calls) < 20:
            return real(target, data)
        if call == "write" and len(data) > 9 and data.startswith(b'{"format'):
            return real(target, data[:9])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with patch(f"os.{call}", full), pytest.raises(EvolveError, match="No space left"):
        evolve.search(small(tmp_path), audit=agent)
    assert (tmp_path / "state/policies/prompt.yaml").read_text() == PROMPT
    assert evolve.search(tmp_path, audit=agent).verdict == "confirmed"
    assert (verify(tmp_path).mismatches, verify(tmp_path).torn) == ([], [])


def test_a_torn_last_line_is_survived_and_reported(tmp_path, cli):
    line = len(rows(interrupted(tmp_path), "results")) + 1
    with (tmp_path / "state/results.jsonl").open("ab") as file:
        file.write(b'{"format":1,"type":"verd')
    assert status(tmp_path)["torn"] == [f"{tmp_path}/state/results.jsonl:{line}"]
    evolve.search(tmp_path, audit=Agent())
    result = cli("-C", tmp_path, "verify")
    assert (result.returncode, f"results.jsonl:{line} was torn" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("name", "line", "said"),
    [
        ("results", b"garbage", "results.jsonl:2: damaged line"),
        ("mutations", b'{"format":1,"type":"proposed"}', "mutations.jsonl:2: damaged row"),
        ("results", b'{"format":4,"type":"verdict"}', "format 4 is newer"),
    ],
)
def test_damage_elsewhere_is_named_by_file_and_line(tmp_path, cli, name, line, said):
    evolve.search(small(tmp_path), audit=Agent())
    path = tmp_path / "state" / f"{name}.jsonl"
    first, _, rest = path.read_bytes().split(b"\n", 2)
    path.write_bytes(b"\n".join([first, line, rest]))
    before, result = ledger(tmp_path), cli("-C", tmp_path, "verify")
    assert (result.returncode, said in result.stderr) == (1, True)
    with pytest.raises(EvolveError, match=said):
        evolve.search(tmp_path, audit=Agent())
    assert ledger(tmp_path) == before


@pytest.mark.parametrize(
    ("file", "pick", "forge"),
    [
        ("results*", {"type": "run_started"}, lambda row: row.update(looks=2)),
        ("rollouts/*", {"purpose": "holdout"}, lambda row: row["scores"].update(errors=0)),
        ("rollouts/*", {"purpose": "baseline"}, lambda row: row["scores"].update(errors=0)),
        ("results*", {"type": "verdict"}, lambda row: row["decision"].update(keep=False)),
        ("results*", {"type": "arm_finished"}, lambda row: row.update(verdict="unchanged")),
        (
            "results*",
            {"type": "trial_opened"},
            lambda row: row["plan"]["looks"][-1].update(keep=-3),
        ),
        ("mutations*", {"type": "changed"}, lambda row: row.update(value="Something else.")),
    ],
)
def test_verify_finds_a_forged_row(tmp_path, cli, file, pick, forge):
    evolve.search(small(tmp_path, budget={"rollouts": 300}), audit=Agent())
    (path,) = (tmp_path / "state").glob(file)
    found = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(row) + "\r\n" for row in found))
    assert cli("-C", tmp_path, "verify").returncode == 0
    forge(next(row for row in found if pick.items() <= row.items()))
    path.write_text("".join(json.dumps(row) + "\n" for row in found))
    result = cli("-C", tmp_path, "verify")
    assert (result.returncode, "Mismatch at" in result.stdout) == (1, True)


def test_a_workspace_of_format_1_opens_verifies_and_is_gone_on_from(tmp_path, cli):
    root = shutil.copytree(FIXTURE, tmp_path / "w")
    assert [(run["state"], run["verdict"]) for run in results(root)] == [
        ("finished", "confirmed"),
        ("interrupted", None),
    ]
    for command in ("status", "log", "diff", "report", "verify"):
        assert cli("-C", root, command).returncode == 0
    approval = ("--approve", results(root)[-1]["contract"])
    resumed = json.loads(cli("-C", root, "run", "--json", *approval).stdout)
    assert [run["state"] for run in results(root)] == ["finished", "abandoned", "finished"]
    assert {"street", "town"} <= resumed["champion"]["prompt"].keys()
    assert verify(root).mismatches == []


def test_a_proposal_made_after_a_keep_in_its_section_survives_a_restart(tmp_path):
    def audit(policy, seed):
        if policy.prompt.get("good") == "Better." and not stopped:
            stopped.append(True)
            raise Killed
        return {
            "errors": agent(policy, seed)["errors"] - 20 * (policy.prompt.get("good") == "Better.")
        }

    def propose(brief):
        section = "good" if "good" in brief.champion.prompt else f"idle{len(brief.history)}"
        return idea(section, "Better.") if brief.history else idea("good")

    agent, stopped = Agent(), []
    small(tmp_path, mutator={"kind": "python"}, budget={"rollouts": 900})
    with pytest.raises(Killed):
        evolve.search(tmp_path, audit=audit, propose=propose)
    assert (
        evolve.search(tmp_path, audit=audit, propose=propose).champion.prompt["good"] == "Better."
    )


def test_half_an_emoji_leaves_the_ledger_readable(tmp_path):
    cut = idea("good").model_dump() | {"hypothesis": "Smile \ud83d"}
    assert evolve.search(small(tmp_path, queue=[cut]), audit=Agent()).verdict == "confirmed"
    assert verify(tmp_path).mismatches == []
