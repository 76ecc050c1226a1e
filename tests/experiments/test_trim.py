"""`evolve trim`, as a user calls it. Every audit here is simulated."""

import json
import re
import shutil

import pytest

import evolve
from evolve.proof.verify import verify
from evolve.store.history import status
from evolve.workspace.loading import load_workspace
from tests.support.crashes import killed_at
from tests.support.workspaces import (
    PROMPT,
    Agent,
    from_file,
    idea,
    make_workspace,
    rows,
    search,
    tree,
)

NAMES = ["idle1", "good", "idle2", "guard", "idle3", "idle4"]
IDLE = [name for name in NAMES if name.startswith("idle")]


def with_sections(root, names=NAMES):
    text = PROMPT + "".join(f"{name}: Rule {name}.\n" for name in names)
    (root / "state/policies/prompt.yaml").write_text(text)
    return root


def guarded(agent, prompt, seed, scores):
    return scores | {"harm": 100 * ("guard" not in prompt and agent.rng.random() < 0.4)}


def trim(root, twist=guarded, agent=None, **options):
    return evolve.trim(
        root, audit=agent or Agent(twist=twist), **{"tolerance": 3, "yes": True} | options
    )


def prompt_of(root):
    return list(load_workspace(root).policy.prompt)


@pytest.fixture
def root(tmp_path):
    return with_sections(
        make_workspace(tmp_path / "w", search=20, holdout=20, budget={"rollouts": 700})
    )


def test_it_keeps_what_helps_or_guards_and_proves_the_rest_idle(root, cli):
    found = trim(root)
    assert (found["verdict"], found["removed"]) == ("trimmed", IDLE)
    assert prompt_of(root) == found["kept"] == ["role", "good", "guard"]
    role, _, good, _, guard, *_ = found["sections"]
    assert good["low"] < 10 < good["high"] and good["characters"] == len("Rule good.")
    assert (role["why"], guard["why"]) == (
        "has a placeholder",
        "seems to guard the safety check harm",
    )
    assert found["low"] > -3 and found["holdout"]["seeds"] == 20
    assert "unexercised" in [notice["kind"] for notice in found["notices"]]
    assert found["spent"]["rollouts"] <= 700 and verify(root).mismatches == []
    assert status(root)["live"]["checked_by"] == found["run"]
    for command in (["status"], ["log", "--all"], ["log", found["id"]], ["diff"], ["report"]):
        done = cli("-C", root, *command)
        assert (done.returncode, done.stderr) == (0, ""), command
    assert re.search(r"good +10 .*\+\d.*helps", cli("-C", root, "log", found["run"]).stdout)
    assert "Rule idle1." in cli("-C", root, "diff").stdout


def test_revert_undoes_a_trim(root, cli):
    before = tree(root / "state/policies")
    assert "4 sections put back" in cli("-C", root, "revert", trim(root)["id"]).stdout
    assert tree(root / "state/policies") == before and verify(root).mismatches == []
    cli("-C", root, "report")
    assert "This trim has been undone" in (root / "report.html").read_text("utf-8")


def test_sections_that_come_back_one_by_one_take_their_old_places(root, cli):
    ids = {section["section"]: section["id"] for section in trim(root)["sections"]}
    for name in ("idle1", "idle3", "idle4", "idle2"):
        assert cli("-C", root, "revert", ids[name]).returncode == 0
    assert prompt_of(root) == ["role", *NAMES]


def test_a_dry_run_changes_nothing_and_the_trim_goes_on_from_it(root):
    before, agent = tree(root / "state/policies"), Agent(twist=guarded)
    found = trim(root, agent=agent, dry_run=True)
    assert (found["verdict"], found["removed"], found["id"]) == ("would_trim", IDLE, None)
    assert tree(root / "state/policies") == before
    assert {seed[0] for _, seed in agent.calls} == {"s"}
    paid = len(agent.calls)
    assert trim(root, agent=agent)["removed"] == IDLE
    assert {seed[0] for _, seed in agent.calls[paid:]} == {"h"}
    assert len(agent.calls) <= 700 and verify(root).mismatches == []


def test_a_frozen_section_a_placeholder_and_half_a_tag_are_never_left_out(tmp_path):
    mutator = {"kind": "python", "frozen": ["prompt.idle1"]}
    root = with_sections(make_workspace(tmp_path, search=20, holdout=20, mutator=mutator))
    with (root / "state/policies/prompt.yaml").open("a") as file:
        file.write('opens: "<rules>\\nBe kind."\ncloses: "Be brief.\\n</rules>"\n')
    found = trim(root, agent=(agent := Agent(twist=guarded)))
    assert found["removed"] == IDLE[1:]
    assert {agent.runs_with(name) for name in ("role", "idle1", "opens", "closes")} == {
        len(agent.calls)
    }


def test_of_two_sections_that_say_the_same_one_stays(root):
    def either(agent, prompt, seed, scores):
        return scores | {"errors": scores["errors"] + 30 * (not {"idle1", "idle2"} & set(prompt))}

    found = trim(root, either)
    assert found["verdict"] == "trimmed" and {"idle1", "idle2"} & set(found["kept"])


def test_a_section_without_which_the_agent_crashes_stays(root):
    found = trim(root, lambda agent, prompt, seed, scores: scores if "idle2" in prompt else None)
    assert found["verdict"] == "trimmed" and found["kept"] == ["role", "good", "idle2"]


@pytest.mark.parametrize("suffers", [{"errors": 60}, {"harm": 100}])
def test_what_only_the_holdout_needs_stops_the_trim(root, suffers):
    def needed_there(agent, prompt, seed, scores):
        return (
            scores | suffers
            if seed.id in ("h1", "h2", "h3", "h4") and "idle3" not in prompt
            else scores
        )

    found = trim(root, needed_there)
    assert (found["verdict"], found["removed"]) == ("unchanged", [])
    assert prompt_of(root) == ["role", *NAMES] and verify(root).mismatches == []
    assert status(root)["live"]["changes"] == []
    assert (found["next_kind"] == "freeze") == ("harm" in suffers)


def test_a_prompt_that_is_all_needed_is_told_so(root):
    found = trim(with_sections(root, ["good1", "good2"]), None)
    assert found["verdict"] == "unchanged" and found["next_kind"] == "keep"


def test_a_budget_that_can_prove_nothing_removes_nothing_and_says_what_it_takes(tmp_path):
    root = with_sections(make_workspace(tmp_path, budget={"rollouts": 200}))
    found = trim(root, agent=Agent(noise=10), tolerance=0.5)
    assert found["verdict"] == "unchanged" and "`budget.rollouts`" in found["reason"]
    assert prompt_of(root) == ["role", *NAMES]


def test_a_prompt_with_nothing_to_remove_is_refused(tmp_path):
    with pytest.raises(evolve.InputError) as error:
        trim(make_workspace(tmp_path))
    assert error.value.where.endswith("state/policies")


def test_a_trim_waits_for_an_unfinished_search(root):
    with killed_at(60):
        search(root, idea("good2"))
    with pytest.raises(evolve.EvolveError, match="Finish it with `evolve run`"):
        trim(root)


@pytest.mark.slow
def test_a_trim_that_is_killed_at_any_stage_resumes(root, tmp_path):
    with killed_at(None) as writes:
        trim(shutil.copytree(root, tmp_path / "whole"))
    stages = (
        b'"weighed"',
        b'"trial_opened"',
        b'"verdict"',
        b'"holdout_opened"',
        b'"changed"',
        b'"written"',
    )
    marks = [
        at
        for at, data in enumerate(writes, 1)
        if isinstance(data, bytes) and any(b'"type":' + s in data for s in stages)
    ]
    assert len(marks) >= len(stages)
    for write in (100, *marks[:6], marks[-1]):
        copy, agent = shutil.copytree(root, tmp_path / str(write)), Agent(twist=guarded)
        with killed_at(write):
            trim(copy, agent=agent)
        found = trim(copy, agent=agent)
        assert len(rows(copy, "results", "run_started")) == 1, write
        assert prompt_of(copy) == found["kept"] and {"good", "guard"} <= set(found["kept"]), write
        assert found["verdict"] == "trimmed" and len(agent.calls) <= 700, write
        assert verify(copy).mismatches == [], write


def test_verify_finds_a_trim_that_the_holdout_did_not_pass(root):
    trim(root)
    (ledger,) = root.glob("state/rollouts/*.jsonl")
    stored = [json.loads(line) for line in ledger.read_text().splitlines()]
    for row in stored:
        if row.get("purpose") == "holdout" and row["slot"] % 2:
            row["scores"]["errors"] += 10
    ledger.write_text("".join(json.dumps(row) + "\n" for row in stored))
    assert "does not match its scores" in str(verify(root).mismatches)


def test_the_prompt_file_follows_a_trim_and_its_revert(tmp_path, cli):
    text = (
        "# Idle\nSay hello.\n\n# Good\nCheck the sum.\n\n# Dull\nBe calm.\n\n# Ask\nHelp {user}.\n"
    )
    root, file = from_file(tmp_path, text)
    found = trim(root, None)
    assert file.read_text() == text and "evolve export --write" in found["next"]
    cli("-C", root, "export", "--write")
    assert file.read_text() == "# Good\nCheck the sum.\n\n# Ask\nHelp {user}.\n"
    cli("-C", root, "revert", found["id"])
    cli("-C", root, "export", "--write")
    assert file.read_text() == text


def test_a_dry_run_weighs_an_edit_of_the_prompt_file_and_verifies(tmp_path):
    root, file = from_file(tmp_path, "# Idle\nSay hello.\n\n# Ask\nHelp {user}.\n")
    file.write_text(file.read_text() + "\n# Good\nCheck the sum.\n")
    assert trim(root, None, dry_run=True)["kept"] == ["ask", "good"]
    assert prompt_of(root) == ["idle", "ask"] and verify(root).mismatches == []
