"""Embedding tool retrieval as the Inspect model `router/all-MiniLM-L6-v2`. It is not an LLM.

It samples one tool by how near its description is to the request, calls it, and then repeats
the tool's result as its answer. It reads no system prompt.
"""

import random
from contextvars import ContextVar
from typing import Any

import numpy as np
from inspect_ai.model import (
    ChatCompletionChoice,
    ChatMessage,
    ChatMessageAssistant,
    GenerateConfig,
    ModelAPI,
    ModelOutput,
    ModelUsage,
    modelapi,
)
from inspect_ai.tool import ToolCall, ToolChoice, ToolFunction, ToolInfo

from evolve.audit.embedding import load_embedder
from evolve.runtime.messages import note_kind

DEFAULT_TEMPERATURE = 0.05
NO_TOOL_REPLY = "I have no tool for that."

_draws: ContextVar[random.Random] = ContextVar("draws")


def seed_sampling(seed: int) -> None:
    """Make the router's choices in this task, and the tasks that it starts, reproducible."""
    _draws.set(random.Random(seed))


@modelapi(name="router")
class Router(ModelAPI):
    def __init__(self, model_name: str, **_: Any) -> None:
        super().__init__(model_name)
        self._embedder = load_embedder(model_name)

    async def count_text_tokens(self, text: str) -> int:
        return self._embedder.count_tokens(text)

    async def generate(
        self,
        input: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput:
        # The runtime's plans and reminders are not the customer's words.
        last = next((m for m in reversed(input) if not note_kind(m)), input[-1])
        if isinstance(tool_choice, ToolFunction):
            tools = [tool for tool in tools if tool.name == tool_choice.name]
        if last.role == "tool":
            return self._reply(last.error.message if last.error else last.text)
        if not tools or tool_choice == "none":
            return self._reply(NO_TOOL_REPLY)
        tool = self._sample(last.text, tools, config.temperature)
        # It cannot pick values out of a request, so a text parameter gets all of it.
        arguments = {
            name: last.text
            for name in tool.parameters.required
            if tool.parameters.properties[name].type == "string"
        }
        return self._reply("", [ToolCall(f"call_{len(input)}", tool.name, arguments)])

    def _sample(self, request: str, tools: list[ToolInfo], temperature: float | None) -> ToolInfo:
        embed = self._embedder.embed
        cosines = np.array([embed(tool.description) for tool in tools]) @ embed(request)
        if temperature == 0:
            return tools[int(cosines.argmax())]
        weights = np.exp((cosines - cosines.max()) / (temperature or DEFAULT_TEMPERATURE))
        return (_draws.get(None) or random.Random()).choices(tools, weights.tolist())[0]

    def _reply(self, text: str, calls: list[ToolCall] | None = None) -> ModelOutput:
        message = ChatMessageAssistant(content=text, tool_calls=calls, source="generate")
        choice = ChatCompletionChoice(
            message=message, stop_reason="tool_calls" if calls else "stop"
        )
        return ModelOutput(model=self.model_name, choices=[choice], usage=ModelUsage())
