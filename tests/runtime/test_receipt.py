import pytest

from evolve.policy import Policy
from evolve.runtime import check_receipt
from evolve.runtime.skills import Skill
from tests.support.agent import Rig
from tests.support.chat_server import call

SKILLS = {"count": Skill("Counts.", "Count twice.")}
AGENTS = {"agents": {"scout": {"role": "Idles."}}, "planning": "on", "reflection": "on"}
FULL = Policy.model_validate(
    {
        "prompt": {"role": "WRAP"},
        "tool_policy": {
            "allowed_tools": ["look", "read", "wipe", "use_skill", "delegate"],
            "forbidden_tools": ["wipe"],
            "priority_order": ["read"],
        },
        "decomposition": {"system_prompt": "PLAN", "prefix": "PRE", "suffix": "POST"},
        "reflection": {"description": "NOTE", "system_prompt": "DOUBT"},
        "skill_catalog": {"count": {"description": "TALLY", "user_invocable": False}},
        "agent_contracts": {"scout": {"role": "FIND", "system_prompt": "GO", "tools": ["look"]}},
        "tool_descriptions": {"look": {"description": "SEE", "hints": ["HINT"]}},
    }
)
TOOLS = ["look", "read", "wipe", "other"]


def receipt(claimed, used, *replies, **settings):
    replies = replies or (call("delegate", agent="scout", task="Look."), "42")
    rig = Rig(*replies, policy=used.data(), tools=TOOLS, skills=SKILLS, settings=AGENTS | settings)
    rig.run()
    return check_receipt(claimed, rig.requests, tools=TOOLS, skills=SKILLS, agents=["scout"])


def test_every_section_that_was_sent_is_found():
    found = receipt(FULL, FULL, max_rounds=2)
    assert (found.missing, found.unreached) == ([], [])


@pytest.mark.parametrize(("surface", "section"), list(FULL.sections()))
def test_a_section_that_was_not_sent_is_missing(surface, section):
    stale = FULL.with_sections((surface, section, None))
    assert receipt(FULL, stale).missing == [f"{surface}.{section}"]


def test_sections_with_no_occasion_are_unreached():
    policy = FULL.with_sections(
        ("tool_descriptions", "ghost.description", "No such tool."),
        ("tool_descriptions", "wipe.description", "Forbidden."),
        ("skill_catalog", "ghost.description", "No such skill."),
    )
    found = receipt(policy, policy, "42", planning="off")
    assert found.missing == []
    assert set(found.unreached) == {
        *(f"decomposition.{name}" for name in ("system_prompt", "prefix", "suffix")),
        *(f"reflection.{name}" for name in ("description", "system_prompt")),
        *(f"agent_contracts.scout.{name}" for name in ("system_prompt", "tools")),
        *(f"tool_descriptions.{name}.description" for name in ("ghost", "wipe")),
        "skill_catalog.ghost.description",
    }


def test_with_no_request_nothing_was_reached():
    assert len(check_receipt(FULL, [], tools=TOOLS).unreached) == len(FULL.sections())
