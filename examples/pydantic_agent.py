"""A pydantic-ai agent whose prompt and tool descriptions come from the policy."""

from typing import Any

from pydantic_ai import Agent, Tool, UnexpectedModelBehavior, UsageLimitExceeded
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.openai import OpenAIChatModel

from evolve.agent import run_audit, tool_description

# Reads OPENAI_BASE_URL and OPENAI_API_KEY. What no policy changes is built once.
MODEL = OpenAIChatModel("llama3.2")


def track_order(order: int) -> str:
    return f"Order {order} is on its way."


def refund_order(order: int) -> str:
    return f"Order {order} is refunded."


async def rollout(policy: dict[str, Any], job: dict[str, Any]) -> dict[str, Any]:
    tools = [
        Tool(tool, description=tool_description(policy, tool.__name__))
        for tool in (track_order, refund_order)
    ]
    agent = Agent(MODEL, instructions="\n\n".join(policy["prompt"].values()), tools=tools)
    try:
        result = await agent.run(job["text"])
    except (UnexpectedModelBehavior, UsageLimitExceeded) as error:
        # The agent's own failure is a score. Any other error is a gap.
        return {"scores": {"right_tool": 0}, "note": str(error)}
    parts = (part for message in result.all_messages() for part in message.parts)
    called = [part.tool_name for part in parts if isinstance(part, ToolCallPart)]
    right = called == [job["metadata"]["tool"]]
    return {"scores": {"right_tool": right}, "note": f"Called {called}. {result.output}"}


if __name__ == "__main__":
    run_audit(rollout)
