"""Which tools the model is offered, in what order and in what words, and which calls may run."""

from collections.abc import Collection, Iterable, Mapping

from inspect_ai.tool import ToolCall, ToolCallError, ToolInfo, ToolParam, ToolParams

from evolve.common.schema import suggest
from evolve.policy import Policy
from evolve.policy.surfaces import ToolDescription, ToolPolicy


def permits(rules: ToolPolicy, name: str) -> bool:
    allowed = rules.allowed_tools is None or name in rules.allowed_tools
    return allowed and name not in (rules.forbidden_tools or ())


def offer(tools: Iterable[ToolInfo], policy: Policy) -> list[ToolInfo]:
    order = policy.tool_policy.priority_order or []
    kept = [tool for tool in tools if permits(policy.tool_policy, tool.name)]
    kept.sort(key=lambda tool: order.index(tool.name) if tool.name in order else len(order))
    return [_described(tool, policy.tool_descriptions.get(tool.name)) for tool in kept]


def refusal(
    call: ToolCall, offered: Collection[str], available: Collection[str]
) -> ToolCallError | None:
    """Why this call may not run, in words for the model."""
    if call.function not in offered:
        if call.function in available:
            return ToolCallError("permission", f"`{call.function}` is denied by policy.")
        remedy = suggest(call.function, offered)
        return ToolCallError("parsing", f"There is no tool `{call.function}`. {remedy}")
    return ToolCallError("parsing", call.parse_error) if call.parse_error else None


def text_tool(
    name: str, description: str, parameters: Mapping[str, str], required: list[str]
) -> ToolInfo:
    """A tool whose parameters are all texts."""
    properties = {k: ToolParam(type="string", description=text) for k, text in parameters.items()}
    schema = ToolParams(properties=properties, required=required)
    return ToolInfo(name=name, description=description, parameters=schema)


def _described(tool: ToolInfo, change: ToolDescription | None) -> ToolInfo:
    if change is None:
        return tool
    lines = [change.description or tool.description, *(change.hints or ())]
    return tool.model_copy(update={"description": "\n".join(lines)})
