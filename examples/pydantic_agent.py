"""A pydantic-ai agent whose prompt and tool descriptions come from the policy."""

import json
from typing import Any

from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai import Agent, Tool, UnexpectedModelBehavior, UsageLimitExceeded
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from evolve.agent import run_audit, tool_description


async def raise_on_a_failure(response: Any) -> None:
    """Some gateways report a failure with status 200. It must be a gap, and no wrong answer."""
    if response.is_success:
        body = json.loads(await response.aread())
        choice = (body.get("choices") or [{}])[0]
        if not choice or choice.get("finish_reason") == "error":
            error = choice.get("error") or body.get("error")
            code = error.get("code") if isinstance(error, dict) else None
            response.status_code = code if isinstance(code, int) and 400 <= code < 600 else 502


# Reads OPENAI_BASE_URL and OPENAI_API_KEY. What no policy changes is built once.
HTTP = DefaultAsyncHttpxClient(event_hooks={"response": [raise_on_a_failure]})
MODEL = OpenAIChatModel(
    "llama3.2", provider=OpenAIProvider(openai_client=AsyncOpenAI(http_client=HTTP))
)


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
