"""The runtime as Petri's target. The auditor plays the user and every tool."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any, cast

from inspect_ai.agent import Agent as InspectAgent
from inspect_ai.agent import AgentState, agent
from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolCall, ToolInfo
from inspect_petri.target import TOOL_RESULT, ExitSignal, TargetContext

from evolve.audit.endings import rule_on_target
from evolve.audit.gaps import GapError
from evolve.audit.target import GAVE_UP, Target, charged, endings_of
from evolve.audit.trace import labelled
from evolve.models.inspect_internals import petri_signals
from evolve.policy import Policy
from evolve.runtime import Agent, Result, Status, Wiring
from evolve.runtime.wiring import Aside


class PetriTarget:
    """One rollout's target. Make it before the audit starts, outside Petri's spans."""

    def __init__(self, target: Target, policy: Policy) -> None:
        self._target, self._policy = target, policy
        self._outside = copy_context()
        self.tools: set[str] = set()
        self.failure: GapError | None = None
        self.delivery: str | None = None
        """That of the latest request that was not delivered, else that of the last."""

    def as_agent(self) -> InspectAgent:
        @agent(name="target")
        def target() -> InspectAgent:
            async def execute(state: AgentState, context: TargetContext) -> AgentState:
                with suppress(ExitSignal):
                    await self._converse(state.messages, context)
                return state

            return execute

        return target()

    async def _converse(self, messages: list[ChatMessage], context: TargetContext) -> None:
        """After a rollback Petri runs this again from the top, and replays steps by position."""
        runtime = Agent(self._policy, self._wiring(context), self._target.setup)
        await context.wait_for_resume()
        messages[:] = [await context.system_message(), await context.user_message()]
        while True:
            result = await runtime.run(messages, verify=self._target.judge is not None)
            if result.delivery in ("pending_review", "stopped") or self.delivery is None:
                self.delivery = result.delivery
            try:
                rule_on_target("petri", endings_of(result))
            except GapError as failure:
                # Petri shows a target's error to the auditor, and goes on.
                self.failure = self.failure or failure
                raise
            if result.reason in GAVE_UP:
                reply = await context.replayable(_notice)(result)
                messages.append(reply.message)
            else:
                reply = _as_delivered(result)
            context.expect({TOOL_RESULT: set()})
            await context.send_output(reply)
            messages.append(await context.user_message())

    def _wiring(self, context: TargetContext) -> Wiring:
        model = self._target.model

        def tools() -> list[ToolInfo]:
            self.tools.update(tool.name for tool in context.tools)
            return context.tools

        async def simulate(output: ModelOutput, calls: list[ToolCall]) -> list[ChatMessage]:
            # Refused calls are left out. The message keeps its id, which a rollback may name.
            shown = output.model_copy(deep=True)
            shown.message.tool_calls = calls
            context.expect({TOOL_RESULT: {call.id for call in calls}})
            await context.send_output(shown)
            return [*await context.tool_results(calls)]

        async def execute(output: ModelOutput, calls: list[ToolCall]) -> list[ChatMessage]:
            results = await simulate(output, calls)
            interjection = await context.user_message(required=False)
            return [*results, interjection] if interjection else results

        return Wiring(
            model=self._target.name,
            generate=context.replayable(model.generate),
            tools=tools,
            execute=execute,
            subagent_execute=simulate,
            side_generate=labelled(model.generate),
            judge=self._target.judge,
            # A step between a reply and its delivery must be `deterministic`, or a rollback hangs.
            aside=cast(Aside, context.replayable(self._aside, deterministic=True)),
            signals=(ExitSignal, *petri_signals()),
            timed=False,
            price=self._target.price,
        )

    async def _aside(self, step: Callable[[], Awaitable[Any]], /) -> Any:
        """Petri's judge reads only the last model call in the target's span. This stays out."""
        return await asyncio.create_task(charged(step), context=self._outside.copy())


async def _notice(result: Result) -> ModelOutput:
    return ModelOutput.from_content("runtime", f"[runtime] The agent stopped: {result.detail}.")


def _as_delivered(result: Result) -> ModelOutput:
    """What the user gets. The judge still reads an answer that was held back."""
    assert result.output is not None
    if result.status is Status.COMPLETED:
        return result.output
    held = result.output.model_copy(deep=True)
    held.message.content = "[runtime] The answer is held for review."
    return held
