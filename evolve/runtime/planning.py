"""Planning: one call that breaks the request into steps, which the agent gets as advice."""

import re
from collections.abc import Sequence

from inspect_ai.model import ChatMessage
from inspect_ai.tool import ToolInfo

from evolve.decide.llm import finished_text, json_object
from evolve.policy.surfaces import Decomposition
from evolve.runtime.caller import Caller
from evolve.runtime.evidence import EARLIER_MESSAGE_CHARS, EARLIER_MESSAGES, build_case, shorten
from evolve.runtime.messages import add_note, fresh_conversation
from evolve.runtime.prompts import phrase
from evolve.runtime.wiring import Request

MAX_STEPS = 12
MAX_STEP_CHARS = 500
_STEP = re.compile(r"^[ \t]*(?:\d+[.)]|[-*])[ \t]+(\S.*)$", re.MULTILINE)


async def plan(
    messages: list[ChatMessage], tools: Sequence[ToolInfo], advice: Decomposition, caller: Caller
) -> None:
    case = build_case(messages)
    core = advice.system_prompt or phrase("planner")
    system = "\n\n".join(filter(None, [advice.prefix, core, advice.suffix, phrase("plan_format")]))
    parts = {
        "The agent's instructions": case.instructions,
        "Its tools": "\n".join(f"{tool.name}: {tool.description}" for tool in tools),
        "Earlier conversation": "\n".join(
            f"{role}: {shorten(text, EARLIER_MESSAGE_CHARS)}"
            for role, text in case.earlier[-EARLIER_MESSAGES:]
        ),
        "Request": case.request,
    }
    brief = "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)
    request = Request("plan", fresh_conversation(messages[-1].id, system, brief), [])
    if (output := await caller.advice(request)) is None:
        return
    steps = _steps(finished_text(output))
    caller.note("plan", usable=bool(steps), steps=steps)
    if steps:
        listed = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
        add_note(messages, "plan", phrase("plan"), listed)


def _steps(text: str) -> list[str]:
    steps = (json_object(text) or {}).get("steps")
    if not isinstance(steps, list) or not all(isinstance(step, str) for step in steps):
        steps = _STEP.findall(text)
    return [shorten(step.strip(), MAX_STEP_CHARS) for step in steps[:MAX_STEPS] if step.strip()]
