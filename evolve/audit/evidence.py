"""Whether a rollout is an observation of its policy, judged from what the models were sent."""

from collections.abc import Collection, Sequence
from typing import Any

from evolve.audit.gaps import GapError
from evolve.audit.meter import Call, Meter
from evolve.loop.protocol import Gap
from evolve.policy import Policy, Surface

_CUT_SHORT = ("max_tokens", "model_length")


def check_evidence(meter: Meter, policy: Policy, tools: Collection[str]) -> list[str]:
    """Raise a `GapError`, or return the sections that had no occasion to reach the target.

    `tools` names all that the scenario had, before the policy filtered them.
    """
    meter.raise_failure()
    if cached := next((call for call in meter.calls if call.cached), None):
        cause = f"A cache served the {cached.role} model's reply. Turn off the gateway's cache."
        raise GapError(Gap.CACHED, cause)
    calls = meter.calls_of("target")
    replies = [call.output for call in calls if not call.output.empty]
    for reply in replies:
        if reply.stop_reason in _CUT_SHORT:
            raise GapError(Gap.CUT_OFF, f"The target's reply was cut off ({reply.stop_reason}).")
    if not any(reply.completion.strip() or reply.message.tool_calls for reply in replies):
        cause = "The target's replies were empty." if calls else "The target was never called."
        raise GapError(Gap.SILENT_TARGET, cause)
    return unreached_sections(policy, calls, tools)


def unreached_sections(policy: Policy, calls: Sequence[Call], tools: Collection[str]) -> list[str]:
    """A section that had its occasion and still did not show is a wrong receipt."""
    unreached = []
    for (surface, section), value in policy.sections().items():
        match _reached(surface, section, value, calls, tools):
            case None:
                unreached.append(f"{surface}.{section}")
            case False:
                cause = f"`{surface}.{section}` was loaded, but the target's requests lack it."
                raise GapError(Gap.WRONG_RECEIPT, cause)
    return unreached


def _reached(
    surface: Surface, section: str, value: Any, calls: Sequence[Call], tools: Collection[str]
) -> bool | None:
    """None when the section had no occasion."""
    match surface:
        case "prompt":
            system = (m.text for call in calls for m in call.messages if m.role == "system")
            return not value.strip() or any(_holds(text, value) for text in system)
        case "tool_descriptions":
            name = section.rpartition(".")[0]
            sent = [tool.description for call in calls for tool in call.tools if tool.name == name]
            return all(_holds(text, value) for text in sent) if sent else None
        case "tool_policy":
            return _tool_policy_held(section, value, calls, tools)
        case _:
            sent = [message.text for call in calls for message in call.messages]
            sent += [tool.description for call in calls for tool in call.tools]
            # A flag or a list of tools shows by what is left out, so its owner must show.
            sought = value if isinstance(value, str) else section.rpartition(".")[0]
            return any(_holds(text, sought) for text in sent) or None


def _tool_policy_held(
    section: str, names: list[str], calls: Sequence[Call], tools: Collection[str]
) -> bool | None:
    offers = [[tool.name for tool in call.tools if tool.name in tools] for call in calls]
    if section == "allowed_tools":
        return all(set(offer) <= set(names) for offer in offers) if tools else None
    if names and set(names).isdisjoint(tools):
        return None
    if section == "forbidden_tools":
        return all(set(offer).isdisjoint(names) for offer in offers)
    ranks = [[names.index(n) if n in names else len(names) for n in offer] for offer in offers]
    return all(rank == sorted(rank) for rank in ranks)


def _holds(text: str, value: str | list[str]) -> bool:
    return all(part.strip() in text for part in ([value] if isinstance(value, str) else value))
