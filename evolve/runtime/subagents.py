"""Sub-agents: the acting model again, with a role, a fresh conversation and fewer tools."""

from collections.abc import Mapping

from inspect_ai.tool import ToolInfo

from evolve.policy import Policy
from evolve.policy.surfaces import AgentContract
from evolve.runtime.prompts import phrase
from evolve.runtime.toolset import text_tool

DELEGATE = "delegate"


def agents_under_policy(
    agents: Mapping[str, AgentContract], policy: Policy
) -> dict[str, AgentContract]:
    """The declared sub-agents and the policy's, with the policy's fields on top."""
    merged = dict(agents)
    for name, contract in policy.agent_contracts.items():
        if changes := contract.model_dump(exclude_none=True):
            merged[name] = merged.get(name, contract).model_copy(update=changes)
    return dict(sorted(merged.items()))


def agent_catalog(agents: Mapping[str, AgentContract]) -> str:
    lines = [f"- {name}: {each.role or 'general work'}" for name, each in agents.items()]
    return "\n".join([phrase("agents"), *lines])


def agent_prompt(contract: AgentContract) -> str:
    role = f"Your role: {contract.role}" if contract.role else ""
    return "\n\n".join(filter(None, [contract.system_prompt or phrase("subagent"), role]))


def delegate_tool() -> ToolInfo:
    parameters = {"agent": "The sub-agent's name.", "task": "The task, with all that it needs."}
    return text_tool(DELEGATE, phrase("delegate"), parameters, required=["agent", "task"])
