import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from evolve import InputError, Mutation, Policy
from evolve.common.schema import parse
from evolve.policy import SURFACES, load_overrides, load_policy, write_overrides
from evolve.policy.store import write_section

ONE_OF_EACH = [
    ("prompt", "tone", "Greet {user}."),
    ("tool_policy", "forbidden_tools", ["wipe"]),
    ("decomposition", "prefix", "Plan first."),
    ("reflection", "system_prompt", "Look back."),
    ("skill_catalog", "triage.user_invocable", False),
    ("agent_contracts", "scout.tools", ["read"]),
    ("tool_descriptions", "files.read.hints", ["Paths are relative."]),
]


def mutation(surface, section, value="text"):
    data = {"surface": surface, "section": section, "value": value, "hypothesis": "Why."}
    return parse(Mutation, data, "queue.jsonl:3")


@pytest.mark.parametrize(("surface", "section", "value"), ONE_OF_EACH)
def test_a_mutation_sets_one_section_and_null_deletes_it(surface, section, value):
    changed = mutation(surface, section, value).apply(Policy())
    assert changed.sections() == {(surface, section): value}
    assert mutation(surface, section, None).apply(changed).hash == Policy().hash


@pytest.mark.parametrize(
    ("surface", "section", "value", "said"),
    [
        ("tool_policy", "alowed_tools", ["a"], "Did you mean `allowed_tools`"),
        ("tool_descriptions", "read", "x", "NAME.description, NAME.hints"),
        ("skill_catalog", "triage.body", "x", "triage.description"),
        ("agent_contracts", "scout.model", "x", "measurement setting"),
        ("reflection", "temperature", "0", "measurement setting"),
        ("hyperparam", "max_turns", "9", "fixed by the contract"),
        ("../rubric", "x", "x", "not a policy surface"),
        ("prompt", "../../program", "x", "not a usable name"),
        ("tool_descriptions", "/etc/passwd.hints", ["x"], "not a usable name"),
        ("prompt", "tone", ["a list"], "does not fit"),
        ("prompt", "tone", {"a": 1}, "cannot be a section's value"),
    ],
)
def test_a_key_that_no_loader_reads_is_refused_with_the_valid_ones(surface, section, value, said):
    with pytest.raises(InputError, match=r"^queue\.jsonl:3") as refusal:
        mutation(surface, section, value)
    assert said in str(refusal.value)


def test_a_measurement_setting_is_refused_again_when_applied():
    smuggled = mutation("reflection", "description").model_copy(update={"section": "temperature"})
    with pytest.raises(ValidationError, match="measurement setting"):
        smuggled.apply(Policy())


def test_the_hash_follows_the_order_of_the_prompt_alone():
    assert Policy(prompt={"a": "1", "b": "2"}).hash != Policy(prompt={"b": "2", "a": "1"}).hash
    tools = {"a": {"description": "1"}, "b": {"description": "2"}}
    backwards = dict(reversed(tools.items()))
    assert Policy(tool_descriptions=tools).hash == Policy(tool_descriptions=backwards).hash


def test_an_edit_keeps_comments_order_and_line_ends(tmp_path):
    before = "# Top.\r\nrole: 'Be kind.'  # why\r\n# On tone.\r\ntone: yes\r\nend: 1.10\r\n"
    (tmp_path / "prompt.yaml").write_bytes(before.encode())
    target = load_policy(tmp_path).with_sections(("prompt", "tone", "Warm."))
    write_section(tmp_path, target, "prompt", "tone")
    assert (tmp_path / "prompt.yaml").read_bytes() == before.replace("yes", "Warm.").encode()
    assert load_policy(tmp_path).prompt == {"role": "Be kind.", "tone": "Warm.", "end": "1.10"}


@settings(max_examples=80)
@given(text=st.text() | st.sampled_from(["null", "{user}", "a: b\n", " x\n\n", "~", "# c", "1e3"]))
def test_any_text_survives_the_files(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("policies")
    (folder / "prompt.yaml").write_text("first: A\n")
    target = load_policy(folder).with_sections(
        ("prompt", "new", text), ("tool_descriptions", "t.hints", [text])
    )
    write_section(folder, target, "prompt", "new")
    write_section(folder, target, "tool_descriptions", "t.hints")
    assert load_policy(folder).hash == target.hash


def test_overrides_carry_every_surface_with_a_receipt(tmp_path):
    policy = Policy().with_sections(*ONE_OF_EACH)
    snapshot = write_overrides(policy, tmp_path)
    loaded = load_overrides(snapshot.variables | {"EVOLVE_MODEL_OVERRIDE": "nowhere.json"})
    assert (loaded.policy.hash, loaded.receipt) == (policy.hash, snapshot.receipt)
    assert len(snapshot.variables) == 2 * len(SURFACES)


@pytest.mark.parametrize("content", [None, "{", json.dumps({"alowed_tools": []}), "[]"])
def test_a_bad_override_is_an_error_under_strict_and_a_warning_otherwise(tmp_path, content):
    if content:
        (tmp_path / "bad.json").write_text(content)
    variables = {"EVOLVE_TOOL_POLICY_OVERRIDE": str(tmp_path / "bad.json")}
    default = Policy(tool_policy={"forbidden_tools": ["wipe"]})
    with pytest.raises(InputError, match=r"bad\.json"):
        load_overrides(variables | {"EVOLVE_TOOL_POLICY_STRICT": "1"}, default)
    with pytest.warns(match="is ignored"):
        assert load_overrides(variables, default).policy.hash == default.hash
