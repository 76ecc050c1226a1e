"""A rewrite of the whole prompt, as one change."""

import json

import pytest

import evolve
from evolve import Mutation
from evolve.commands.export import champion_file
from evolve.events import changes
from evolve.mutators.guards import Guards, proposal
from evolve.policy import load_policy
from evolve.proof.verify import verify
from evolve.workspace.loading import load_workspace
from tests.support.workspaces import from_file, idea, make_workspace, proposing

PROMPT = "# Role\nYou help {user}.\n\n# Legal\nNever give advice.\n\n# Style\nBe long.\n"
BETTER = "# Role\nYou serve {user} well.\n\n# Steps\nCheck first.\n\n# Legal\nNever give advice."
DEMO = "<demo>\n<user>Hi</user>\n<assistant>Hello</assistant>\n</demo>"


def rewrite(text):
    return Mutation(surface="prompt", section="*", value=text, hypothesis="It is clearer.")


def audit(policy, seed):
    prompt = " ".join(policy.prompt.values())
    return {"errors": 80 - 30 * ("Check first" in prompt) - 30 * ("Rule b" in prompt), "harm": 0}


@pytest.fixture
def root(tmp_path):
    return from_file(tmp_path, PROMPT)[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (BETTER, None),
        (BETTER.replace("{user}", "the user"), "{user}"),
        (BETTER + "\n\n# More\nGreet {name}.", "{name}"),
        (BETTER.replace("Never", "Seldom"), "`legal`"),
        (BETTER.partition("\n\n# Legal")[0], "`legal`"),
        (BETTER.replace("Check first.", "Parcel s1 went missing at the depot"), "`quotes`"),
        (BETTER.replace("Check first.", "Check. " * 200), "caps.policy_chars"),
    ],
)
def test_the_guards_hold(root, text, said):
    policy = load_policy(root / "state/policies")
    make_workspace(
        root, mutator={"kind": "python", "frozen": ["legal"]}, caps={"policy_chars": 1000}
    )
    objection = Guards(load_workspace(root)).objection(rewrite(text), policy)
    assert said in objection if said else objection is None


def test_a_long_text_loses_its_one_quotation_and_a_short_one_does_not(root):
    workspace, quoting = load_workspace(root), "\nParcel h1 went missing at the depot"
    long, short = (
        Guards(workspace).without_quotes(rewrite(text + quoting), workspace.policy).value
        for text in (BETTER, "Be kind.")
    )
    assert (long, short) == (BETTER, f"Be kind.{quoting}")


def test_it_keeps_the_names_of_sections_and_the_examples():
    parent = evolve.Policy(prompt={"who": "# Role\nYou help {user}.", "demo_1": DEMO})
    value = proposal(rewrite(BETTER), parent).mutation.value
    assert (list(value), value["demo_1"]) == (["who", "steps", "legal", "demo_1"], DEMO)


@pytest.mark.parametrize("blank", [" ", {"a": ""}, None])
def test_a_blank_one_is_no_change(blank):
    with pytest.raises(ValueError, match="empty"):
        rewrite(blank)


def test_an_example_in_the_middle_stays_there(tmp_path):
    root, _ = from_file(tmp_path, PROMPT.replace("# Legal", f"{DEMO}\n\n# Legal"))
    evolve.search(root, audit=audit, propose=proposing(rewrite(BETTER)))
    assert champion_file(root) == BETTER.replace("# Legal", f"{DEMO}\n\n# Legal") + "\n"


def test_a_later_edit_cannot_drop_a_placeholder_that_it_moved(root):
    moved = rewrite("# Role\nCheck first.\n\n# Style\nBe long with {user}.")
    result = evolve.search(root, audit=audit, propose=proposing(moved, idea("style", "Rule b.")))
    assert result.kept and "{user}" in champion_file(root)


def test_undoing_it_leaves_a_section_that_was_edited_since(root):
    policy = load_policy(root / "state/policies")
    change = changes.making(proposal(rewrite(BETTER), policy), policy, "keep", live=True)
    edited = changes.applied(change, policy).with_sections(("prompt", "role", "Mine, {user}."))
    undone = changes.applied(changes.undoing(change, edited, ""), edited)
    assert undone.prompt == policy.prompt | {"role": "Mine, {user}."}


def test_it_is_kept_beside_a_later_rule_exported_and_reverted_alone(root, cli):
    result = evolve.search(root, audit=audit, propose=proposing(rewrite(BETTER), idea("b")))
    assert [each.section for each in result.kept] == ["*", "b"]
    assert load_policy(root / "state/policies").hash == result.champion.hash
    assert champion_file(root) == f"{BETTER}\n\nRule b.\n"
    assert verify(root).mismatches == []
    for command in ("report", "log", "status", f"log {result.kept[0].id}"):
        assert cli("-C", root, *command.split()).returncode == 0
    sections = json.loads(cli("-C", root, "diff", "--json").stdout)["sections"]
    assert {each["section"] for each in sections} == {"role", "steps", "style", "b"}
    assert all(each["mutations"] and not each["edited"] for each in sections)
    assert cli("-C", root, "revert", result.kept[0].id).returncode == 0
    assert champion_file(root) == f"{PROMPT}\nRule b.\n"


def test_it_is_a_rival_of_the_changes_before_it(root):
    both = rewrite(f"{BETTER}\n\n# More\nRule b.")
    result = evolve.search(root, audit=audit, propose=proposing(idea("b"), both))
    assert [each.section for each in result.kept] == ["*"]


def test_reverting_it_never_overwrites_an_edit_by_hand(root, cli):
    (kept,) = evolve.search(root, audit=audit, propose=proposing(rewrite(BETTER))).kept
    file = root / "state/policies/prompt.yaml"
    file.write_text(edited := file.read_text().replace("Check first.", "Check twice."))
    assert (cli("-C", root, "revert", kept.id).returncode, file.read_text()) == (1, edited)
