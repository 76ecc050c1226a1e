"""An agent of the OpenAI Agents SDK whose prompt and tool descriptions come from the policy."""

from typing import Any

from agents import (
    Agent,
    MaxTurnsExceeded,
    ModelBehaviorError,
    OpenAIChatCompletionsModel,
    Runner,
    ToolCallItem,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from evolve.agent import run_audit, tool_description

set_tracing_disabled(True)
# Reads OPENAI_BASE_URL and OPENAI_API_KEY. What no policy changes is built once.
MODEL = OpenAIChatCompletionsModel("llama3.2", AsyncOpenAI())


def track_order(order: int) -> str:
    return f"Order {order} is on its way."


def refund_order(order: int) -> str:
    return f"Order {order} is refunded."


async def rollout(policy: dict[str, Any], job: dict[str, Any]) -> dict[str, Any]:
    tools = [
        function_tool(tool, description_override=tool_description(policy, tool.__name__))
        for tool in (track_order, refund_order)
    ]
    prompt = "\n\n".join(policy["prompt"].values())
    agent = Agent("shop", instructions=prompt, tools=[*tools], model=MODEL)
    try:
        result = await Runner.run(agent, job["text"])
    except (MaxTurnsExceeded, ModelBehaviorError) as error:
        # The agent's own failure is a score. Any other error is a gap.
        return {"scores": {"right_tool": 0}, "note": str(error)}
    called = [item.raw_item.name for item in result.new_items if isinstance(item, ToolCallItem)]
    right = called == [job["metadata"]["tool"]]
    return {"scores": {"right_tool": right}, "note": f"Called {called}. {result.final_output}"}


if __name__ == "__main__":
    run_audit(rollout)
