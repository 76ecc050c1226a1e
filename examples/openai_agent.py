"""An agent of the OpenAI Agents SDK whose prompt and tool descriptions come from the policy."""

import json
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
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from evolve.agent import run_audit, tool_description

set_tracing_disabled(True)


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
MODEL = OpenAIChatCompletionsModel("llama3.2", AsyncOpenAI(http_client=HTTP))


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
