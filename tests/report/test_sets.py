"""Every view tells a proven set from its members' estimates."""

import re
import shutil
from pathlib import Path

import pytest

from evolve import Mutation
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.policy import load_policy
from evolve.report.live.views import PlainView
from evolve.report.render.data import as_data
from evolve.report.render.text import as_text
from evolve.report.views.runs import report_of
from evolve.store.history import open_history, results
from evolve.workspace.loading import load_workspace
from tests.report.conftest import crumbs, notices
from tests.support.workspaces import Agent, idea, make_workspace, proposing, rows, search

SAMPLES = Path(__file__).parents[1] / "fixtures" / "runs-v1"


def largest_set(root):
    proof = max(results(root)[0]["proofs"], key=lambda proof: len(proof["members"]))
    assert len(proof["members"]) > 3
    return proof["id"], [member["id"] for member in proof["members"]], proof["decision"]


def watched(root, request):
    """The plain view's lines and the report, of a run with a simulated audit."""
    lines = []
    run = execute(
        load_workspace(root), request, RunCallbacks(observe=PlainView(lines.append).observe)
    )
    history = open_history(root)
    return lines, report_of(history, history.run(run.id))


def test_a_member_never_shows_its_sets_gain_as_its_own(searched, data):
    name, members, decision = largest_set(root := searched("sets"))
    log = data(root, "log")
    own = [entry for entry in log["entries"] if entry["id"] in members]
    assert {(e["status"], e["basis"], e["set"], e["set_size"]) for e in own} == {
        ("kept", "set_test", name, len(members))
    }
    assert {e[key] for e in own for key in ("search_gain", "search_low", "pairs", "z")} == {None}
    assert all(0 < e["screen_gain"] < e["set_gain"] and e["screen_rollouts"] for e in own)
    (shared,) = (each for each in log["sets"] if each["id"] == name)
    assert shared["search_gain"] == decision["estimate"]["gain"] == own[0]["set_gain"]


def test_the_terminal_names_the_set_and_not_each_member(searched, cli):
    name, members, _ = largest_set(root := searched("sets"))
    for command in (["status"], ["diff"], ["log", results(root)[0]["run"]]):
        assert name in cli("-C", root, *command).stdout
    text = cli("-C", root, "log").stdout
    assert re.search(rf"{name} +kept +\+\d.* {len(members)} changes", text)
    assert sum(member in text for member in members) == 3 and idea("risky").id in text
    for command in (["log", "--all"], ["log", name]):
        assert all(member in cli("-C", root, *command).stdout for member in members)


def test_a_member_has_its_own_estimate_and_its_sets_proof_once(searched, cli, data):
    name, members, decision = largest_set(root := searched("sets"))
    text = cli("-C", root, "log", members[0]).stdout
    assert text.count(decision["reason"]) == 1 and f"evolve log {name}" in text
    (entry,) = data(root, "log", members[0])["entries"]
    assert entry["tests"] == [] and entry["sets"][-1]["id"] == name


def test_a_set_that_failed_convicts_no_member(searched, cli, data, report):
    log = data(root := searched("failed-set"), "log")
    failed = log["sets"][0]
    assert (failed["status"], failed["cause"]) == ("rejected", "no_gain")
    members = [e for e in log["entries"] if e["set"] and e["status"] != "dropped"]
    assert members and {e["status"] for e in members} <= {"set_aside", "undecided"}
    assert failed["reason"] in cli("-C", root, "log", failed["members"][0]["id"]).stdout
    assert all(member["id"] in report(root)["shown"]["rejected"] for member in members[:3])


def test_the_report_has_every_member_and_what_was_dropped_for_harm(searched, report):
    _, members, _ = largest_set(root := searched("sets"))
    told, risky = report(root), idea("risky").id
    assert all(member in told["shown"]["kept"] for member in members)
    assert {each["id"]: each["harm"] for each in told["changes"] if each["harm"]} == {
        risky: "critical"
    }
    assert risky in told["shown"]["rejected"][:200]


def test_a_newcomer_can_follow_a_run_of_fifty_changes(tmp_path):
    def small(agent, prompt, seed, scores):
        errors = scores["errors"] + 30 - sum(name.startswith("crumb") for name in prompt)
        return scores | {"errors": errors, "harm": 90 * ("risky" in prompt)}

    root = make_workspace(tmp_path, budget={"rollouts": 900})
    unsound = [idea("role", f"No placeholder {n}.") for n in range(9)]
    ideas = [idea("risky"), *(idea(f"crumb{n}") for n in range(50))]
    ideas[1:46:5] = unsound
    request = RunRequest(["gate"], audit=Agent(noise=1, twist=small), propose=proposing(*ideas))
    lines, report = watched(root, request)
    text, (result,) = "\n".join(lines), results(root)
    assert len(result["kept"]) > 20 and len(lines) + len(as_text(report).splitlines()) < 60
    assert text.count("] Refused") == 4 and f"Dropped {idea('risky').id}" in text
    assert notices(as_data(report), "dropped_for_harm")[0]["value"] == [idea("risky").id]
    assert report.next.kind == "ship"


def test_search_returns_what_each_keep_proved(tmp_path):
    ideas = [idea(f"crumb{n}") for n in range(5)]
    result = search(make_workspace(tmp_path), *ideas, agent=Agent(twist=crumbs))
    assert [n for proof in result.proofs for n in proof.ids] == [m.id for m in result.kept]
    proof = next(proof for proof in result.proofs if proof.is_set)
    assert all(0 < member.gain < proof.decision.estimate.gain for member in proof.members)


def test_after_one_member_is_reverted_no_view_claims_the_set(searched, cli, data, report):
    name, members, _ = largest_set(root := searched("sets"))
    assert data(root, "status")["live"]["measured"]
    said = cli("-C", root, "revert", members[1]).stdout
    assert f"evolve revert {name}" in said
    live = data(root, "status")["live"]
    assert live["broken_sets"] == {name: [members[1]]} and not live["measured"]
    assert set(live["changes"]) == set(results(root)[0]["kept"]) - {members[1]}
    told = report(root)
    (_, broken) = notices(told, "outdated")
    assert broken["value"] == {"broken_set": name} and told["next_kind"] == "measure"
    for command in ("status", "diff"):
        assert broken["text"] in cli("-C", root, command).stdout
    (shared,) = data(root, "log", name)["sets"]
    assert [m["id"] for m in shared["members"] if m["status"] == "reverted"] == [members[1]]
    assert cli("-C", root, "verify").returncode == 0


def test_a_set_is_reverted_whole_or_not_at_all(searched, cli, data):
    name, members, _ = largest_set(root := searched("sets"))
    cli("-C", root, "revert", members[2])
    section = next(
        r["section"] for r in rows(root, "mutations", "changed") if r["id"] == members[0]
    )
    prompt = root / "state/policies/prompt.yaml"
    kept = prompt.read_text()
    prompt.write_text(edited := kept.replace(f"Rule {section}.", "Mine."))
    assert cli("-C", root, "revert", name).returncode == 1 and prompt.read_text() == edited
    prompt.write_text(kept)
    cli("-C", root, "revert", members[0], "--keep-file")
    assert len(data(root, "revert", name)["members"]) == len(members) - 1
    live = data(root, "status")["live"]
    assert not set(live["changes"]) & set(members) and not live["broken_sets"]
    assert "reverted already" in cli("-C", root, "revert", name).stderr
    assert cli("-C", root, "revert", "set-000000").returncode == 2


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1), (1, 0, 2)])
def test_items_of_one_list_can_be_reverted_in_any_order(tmp_path, cli, data, order):
    root, hints = make_workspace(tmp_path, agent={"tools": ["track"]}), ["One.", "Two.", "Three."]
    start, names = load_policy(root / "state/policies"), []
    for count in (1, 2, 3):
        change = Mutation(
            surface="tool_descriptions", section="track.hints", value=hints[:count], hypothesis="?"
        )
        (root / "m.json").write_text(change.model_dump_json())
        names.append(data(root, "apply", root / "m.json")["id"])
    for done, at in enumerate(order, 1):
        assert cli("-C", root, "revert", names[at]).returncode == 0
        left = load_policy(root / "state/policies").get("tool_descriptions", "track.hints")
        assert (left or []) == [hint for n, hint in enumerate(hints) if n not in order[:done]]
    assert load_policy(root / "state/policies") == start


@pytest.mark.parametrize(
    ("effect", "outcome", "word"),
    [(-10, "upheld", "Passed"), (2, "undecided", "Undecided"), (12, "overturned", "Failed")],
)
def test_only_harm_overturns_a_member(searched, cli, data, effect, outcome, word):
    _, members, _ = largest_set(root := searched("sets"))
    section = next(
        r["section"] for r in rows(root, "mutations", "changed") if r["id"] == members[0]
    )

    def alone(agent, prompt, seed, scores):
        found = crumbs(agent, prompt, seed, scores)
        return found | {"errors": found["errors"] + effect * (section in prompt)}

    request = RunRequest(["replicate"], subject=members[0], audit=Agent(noise=0, twist=alone))
    lines, report = watched(root, request)
    told, held = as_data(report), outcome != "overturned"
    assert told["outcome"] == outcome and any(f"] {word} {members[0]}" in line for line in lines)
    assert (members[0] in data(root, "status")["live"]["changes"]) == held
    assert bool(notices(told, "spared")) == (outcome == "undecided")
    assert bool(notices(told, "broken_set")) != held
    assert data(root, "log")["entries"][-1]["status"] == (outcome if held else "reverted")
    assert cli("-C", root, "verify").returncode == 0


def test_rechecks_count_in_no_figure(tmp_path, cli, data):
    root = shutil.copytree(SAMPLES / "noiseless", tmp_path / "w")
    verdicts = rows(root, "results", "verdict")
    kept = next(row for row in verdicts if row["decision"]["keep"] and row["arm"] == "gate")
    (test,) = data(root, "log", kept["mutation"])["entries"][-1]["tests"]
    planned = test["planned_pairs"]
    assert test["pairs"] == planned < kept["decision"]["pairs"]
    goal, gain = test["dimensions"]["errors"], kept["decision"]["estimate"]["gain"]
    assert abs(goal["after"] - goal["before"]) == pytest.approx(gain)


def test_no_interval_has_zero_width(tmp_path, cli, report):
    root = make_workspace(tmp_path, budget={"rollouts": 300, "candidates": 2})
    search(root, *[idea("good"), idea("good_too")] * 2, agent=Agent(noise=0), arm="all")
    (result,) = results(root)
    names = (result["run"], *(proof["id"] for proof in result["proofs"]))
    texts = [report(root)["page"], *(cli("-C", root, "log", name).stdout for name in names)]
    ends = re.findall(r"between ([-+\d.]+) and ([-+\d.]*\d)", "\n".join(texts))
    assert len(ends) > 3 and all(float(low) < float(high) for low, high in ends)


@pytest.mark.parametrize("sample", ["arms", "noiseless"])
def test_a_change_from_before_sets_was_proved_alone(tmp_path, cli, data, report, sample):
    root = shutil.copytree(SAMPLES / sample, tmp_path / "w")
    log = data(root, "log")
    kept = [entry for entry in log["entries"] if entry["status"] == "kept"]
    assert kept and log["sets"] == []
    assert all((e["basis"], e["set"]) == ("own_test", None) and e["search_gain"] for e in kept)
    shown = report(root, "--run", kept[-1]["run"])["shown"]["kept"]
    assert kept[-1]["id"] in shown and "together" not in shown
