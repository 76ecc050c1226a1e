"""Checks that a policy reached the model, from the requests that were really sent."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from evolve.agent import DEMO, split_demos
from evolve.policy import Policy, Surface
from evolve.runtime.reflection import RECORD_REFLECTION
from evolve.runtime.skills import USE_SKILL, invocation_mark
from evolve.runtime.subagents import DELEGATE
from evolve.runtime.toolset import permits
from evolve.runtime.wiring import Request


@dataclass(frozen=True)
class Receipt:
    """The sections that did not reach the model, as `surface.section`."""

    missing: list[str]
    """They should have been in a request and were not: the receipt is wrong."""
    unreached: list[str]
    """They had no occasion to reach the model."""


def check_receipt(
    policy: Policy,
    requests: Sequence[Request],
    *,
    tools: Iterable[str],
    skills: Collection[str] = (),
    agents: Collection[str] = (),
) -> Receipt:
    """`tools` names those that the agent had, before the policy, when any request was sent."""
    available = set(tools)
    if skills:
        available.add(USE_SKILL)
    if agents or "agent_contracts" in policy.data():
        available.add(DELEGATE)
    sent = _Sent(policy, requests, available, skills)
    receipt = Receipt([], [])
    for (surface, section), value in policy.sections().items():
        if not (occasions := sent.occasions(surface, section, value)):
            receipt.unreached.append(f"{surface}.{section}")
        elif not all(occasions):
            receipt.missing.append(f"{surface}.{section}")
    return receipt


@dataclass(frozen=True)
class _Sent:
    policy: Policy
    requests: Sequence[Request]
    available: set[str]
    skills: Collection[str]

    def occasions(self, surface: Surface, section: str, value: Any) -> list[bool]:
        """For each time that the section should have shown, whether it did."""
        name, _, field = section.rpartition(".")
        match surface:
            case "prompt" if DEMO.fullmatch(value):
                texts = [turn["content"] for turn in split_demos(value)[1]]
                return [all(text in _turns(each) for text in texts) for each in self._for("act")]
            case "prompt":
                return [value in _system(each) for each in self._for("act")]
            case "decomposition":
                return [value in _system(each) for each in self._for("plan")]
            case "reflection" if section == "description":
                return [value in _text_of(each, RECORD_REFLECTION) for each in self._for("reflect")]
            case "reflection":
                return [value in _system(each) for each in self._for("reflect")]
            case "tool_policy":
                return self._tool_rule(section, value)
            case "tool_descriptions":
                texts = value if field == "hints" else [value]
                return [
                    each is not None and all(text in _text_of(each, name) for text in texts)
                    for each in self._offering(name)
                ]
            case "skill_catalog":
                text = value if field == "description" else invocation_mark(name, value)
                offering = self._offering(USE_SKILL) if name in self.skills else []
                return [each is not None and text in _system(each) for each in offering]
            case "agent_contracts":
                return self._contract(name, field, value)

    def _for(self, *purposes: str) -> list[Request]:
        return [each for each in self.requests if each.purpose in purposes]

    def _offering(self, tool: str) -> Sequence[Request | None]:
        """The requests that offered a tool; one None if some should have and none did."""
        if found := [each for each in self._for("act", "subagent") if tool in _names(each)]:
            return found
        due = tool in self.available and permits(self.policy.tool_policy, tool)
        return [None] if due and any(each.tools for each in self._for("act")) else []

    def _tool_rule(self, rule: str, listed: list[str]) -> list[bool]:
        offers = [_names(each) for each in self._for("act", "subagent")]
        if rule == "allowed_tools":
            return [set(names) <= set(listed) for names in offers] if self.available else []
        if listed and self.available.isdisjoint(listed):
            return []
        if rule == "forbidden_tools":
            return [set(names).isdisjoint(listed) for names in offers]
        order = dict.fromkeys(listed)
        fronts = [([name for name in order if name in each], each) for each in offers]
        return [names[: len(front)] == front for front, names in fronts if front or not listed]

    def _contract(self, name: str, field: str, value: Any) -> list[bool]:
        own = [each for each in self._for("subagent") if each.agent == name]
        if field == "tools":
            return [set(_names(each)) <= set(value) for each in own]
        listing = self._offering(DELEGATE) if field == "role" else []
        return [each is not None and value in _system(each) for each in (*listing, *own)]


def _system(request: Request) -> str:
    return "\n\n".join(message.text for message in request.messages if message.role == "system")


def _turns(request: Request) -> str:
    return "\n\n".join(message.text for message in request.messages if message.role != "system")


def _names(request: Request) -> list[str]:
    return [tool.name for tool in request.tools]


def _text_of(request: Request, tool: str) -> str:
    return next((each.description for each in request.tools if each.name == tool), "")
