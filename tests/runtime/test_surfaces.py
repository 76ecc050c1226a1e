"""Each surface changes the request that the model receives over HTTP, or refuses a call."""

import json

from tests.support.chat_server import Reply, call

SKILL = {
    "skills/count/SKILL.md": "---\nname: count\ndescription: Counts.\n---\nCount twice.\n",
    "skills/count/units.md": "A gross is 144.",
}


def test_an_empty_policy_makes_no_extra_call(workspace, chat, ask):
    workspace()
    ask()
    assert [request.model for request in chat.requests] == ["actor", "judge"]
    assert list(chat.requests[0].tools) == ["read_file", "list_files", "search_files", "write_file"]


def test_prompt_wraps_the_system_prompt(workspace, chat, ask):
    workspace({"prompt": {"tone": "Greet {user}.", "care": "Take care."}})
    ask()
    actor, _ = chat.requests
    assert actor.system.startswith("Greet {user}.\n\nTake care.\n\nYou carry out a task")


def test_tool_policy_filters_orders_and_refuses(workspace, chat, ask):
    rules = {
        "allowed_tools": ["read_file", "search_files", "write_file"],
        "forbidden_tools": ["write_file"],
        "priority_order": ["search_files"],
    }
    root = workspace({"tool_policy": rules})
    chat.play([call("write_file", path="new.txt", content="x"), "I could not."])
    ask()
    assert list(chat.requests[0].tools) == ["search_files", "read_file"]
    assert "denied by policy" in chat.requests[1].last
    assert not (root / "new.txt").exists()


def test_tool_descriptions_replace_and_append(workspace, chat, ask):
    changes = {"read_file": {"description": "Open.", "hints": ["One.", "Two."]}}
    workspace({"tool_descriptions": changes | {"list_files": {"hints": "Start here."}}})
    ask()
    tools = chat.requests[0].tools
    assert tools["read_file"]["description"] == "Open.\nOne.\nTwo."
    assert tools["list_files"]["description"].startswith("List a folder.")
    assert tools["list_files"]["description"].endswith("\nStart here.")


def test_decomposition_advises_a_plan_that_the_agent_then_sees(workspace, chat, ask):
    workspace({"decomposition": {"prefix": "First.", "system_prompt": "Plan.", "suffix": "Last."}})
    chat.play(["1. Open the bin\n2. Count", "Done."])
    ask()
    planning, acting = chat.sent_to("actor")
    assert planning.system.startswith("First.\n\nPlan.\n\nLast.")
    assert not planning.tools and "Count the bolts." in planning.last
    assert acting.last.endswith("1. Open the bin\n2. Count")


def test_reflection_follows_tools_and_feeds_the_next_round(workspace, chat, ask):
    workspace({"reflection": {"system_prompt": "Doubt.", "description": "Note a doubt."}})
    thought = call("record_reflection", hypothesis="Few.", confidence=0.4, next_check="Recount.")
    chat.play([call("list_files"), thought, "Done."])
    ask()
    _, reflecting, acting = chat.sent_to("actor")
    assert reflecting.system.startswith("Doubt.")
    assert reflecting.tools["record_reflection"]["description"] == "Note a doubt."
    assert "program.md" in json.loads(reflecting.last)["current_evidence"][0]["result"]
    assert "next check: Recount." in acting.last


def test_an_unusable_plan_or_reflection_is_not_fatal(workspace, chat, ask):
    workspace({"decomposition": {"prefix": "Plan."}, "reflection": {"system_prompt": "Doubt."}})
    look = call("list_files")
    chat.play([look, look, "No idea.", look, Reply(status=500), "Done."])
    assert ask().json["answer"] == "Done."
    assert "[runtime]" not in chat.sent_to("actor")[-1].text


def test_skill_catalog_changes_metadata_and_never_the_body(workspace, chat, ask):
    workspace(files=SKILL)
    ask(task="/count the bolts")
    assert "- count (the user may type /count): Counts." in chat.requests[0].system
    assert "Count twice." in chat.requests[0].last

    workspace({"skill_catalog": {"count": {"description": "Tallies.", "user_invocable": False}}})
    chat.play(
        [call("use_skill", name="count"), call("use_skill", name="count", file="units.md"), "."]
    )
    ask(task="/count the bolts")
    first, _, last = chat.sent_to("actor")
    assert "- count (for you alone): Tallies." in first.system
    assert "Count twice." not in first.text
    assert last.tool_results == ["Count twice.\n\nOther files: units.md", "A gross is 144."]


def test_agent_contracts_shape_a_sub_agent(workspace, chat, ask):
    contract = {"role": "Finds things.", "tools": ["read_file", "list_files", "delegate"]}
    root = workspace(
        {
            "agent_contracts": {"scout": contract},
            "tool_policy": {"forbidden_tools": ["list_files"]},
        },
        {"bin.txt": "17 bolts"},
        runtime={"agents": {"scout": {"role": "Idles.", "system_prompt": "You scout."}}},
    )
    both = Reply(calls=[("read_file", {"path": "bin.txt"}), ("write_file", {"path": "x"})])
    chat.play([call("delegate", agent="scout", task="Read bin.txt"), both, "Seventeen.", "17."])
    ask()
    main, scout, refused, back = chat.sent_to("actor")
    assert "- scout: Finds things." in main.system
    assert scout.messages == [
        ("system", "You scout.\n\nYour role: Finds things."),
        ("user", "Read bin.txt"),
    ]
    assert list(scout.tools) == ["read_file"]
    assert "denied by policy" in refused.last and not (root / "x").exists()
    assert back.last.startswith("Seventeen.")
    evidence = json.loads(chat.sent_to("judge")[0].last)["current_evidence"]
    assert evidence[0]["result"] == "17 bolts"
