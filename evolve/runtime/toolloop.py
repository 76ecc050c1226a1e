"""The tool loop: call the model and run the calls that the policy permits, until it answers."""

import itertools
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, dataclass, replace

from inspect_ai.model import ChatMessage, ChatMessageTool, ModelOutput
from inspect_ai.tool import ToolCall, ToolCallError, ToolError, ToolInfo

from evolve.agent import DEMO
from evolve.common.schema import suggest
from evolve.policy import Policy
from evolve.policy.surfaces import AgentContract
from evolve.runtime.caller import Caller
from evolve.runtime.evidence import observe, shorten
from evolve.runtime.messages import (
    add_note,
    fresh_conversation,
    tool_reply,
    with_demos,
    with_system,
)
from evolve.runtime.prompts import phrase
from evolve.runtime.result import Halt, Reason
from evolve.runtime.skills import USE_SKILL, Skill, open_skill, skill_catalog, skill_tool
from evolve.runtime.subagents import DELEGATE, agent_catalog, agent_prompt, delegate_tool
from evolve.runtime.toolset import offer, refusal
from evolve.runtime.wiring import Request

REPORTED_CALL_CHARS = 300
# A sub-agent that stops for one of these has failed its task. Any other stop ends the request.
_OWN_LIMITS = (Reason.MAX_ROUNDS, Reason.REPEATED_FAILURE, Reason.CONTEXT_LIMIT)


class HandedBack(Exception):
    """The caller is to run `calls`, add their results, and run the agent again.

    The reply's other calls, to built-in or forbidden tools, have been answered already.
    """

    def __init__(self, output: ModelOutput, calls: list[ToolCall]) -> None:
        self.output, self.calls = output, calls


@dataclass
class ToolLoop:
    """Serves the main agent, or the sub-agent that `name` names. A sub-agent cannot delegate."""

    policy: Policy
    caller: Caller
    skills: Mapping[str, Skill]
    agents: Mapping[str, AgentContract]
    name: str | None = None

    def __post_init__(self) -> None:
        self.rounds = 0
        self.output: ModelOutput | None = None
        self._built_in = {USE_SKILL: skill_tool()} if self.skills else {}
        if self.agents and self.name is None:
            self._built_in[DELEGATE] = delegate_tool()

    async def attempt(
        self, messages: list[ChatMessage], after_tools: Callable[[], Awaitable[None]] | None = None
    ) -> tuple[Reason, ModelOutput]:
        """Run until the model proposes an answer, or raise `Halt`."""
        settings, failures = self.caller.settings, 0
        for number in itertools.count(1):
            last = number == settings.max_rounds
            if last:
                add_note(messages, "last_round", phrase("last_round"))
            tools = [] if last else self.offered()
            self.output = output = await self.caller.generate(self._request(messages, tools))
            self.rounds += 1
            messages.append(output.message)
            if not output.message.tool_calls:
                return _proposal(output, last), output
            theirs = self._callers_own(output.message.tool_calls, tools)
            replies = await self._answer_calls(messages, output, tools, theirs)
            if theirs:
                raise HandedBack(output, theirs)
            if last:
                break
            failures = failures + 1 if all(reply.error for reply in replies) else 0
            if failures == settings.max_failures:
                raise Halt(Reason.REPEATED_FAILURE, f"every tool call failed for {failures} rounds")
            if after_tools:
                await after_tools()
        raise Halt(Reason.MAX_ROUNDS, f"no answer after `max_rounds`, {settings.max_rounds}")

    def offered(self) -> list[ToolInfo]:
        only = self.agents[self.name].tools if self.name else None
        tools = (tool for tool in self._available() if only is None or tool.name in only)
        return offer(tools, self.policy)

    def _available(self) -> list[ToolInfo]:
        given = [tool for tool in self.caller.wiring.tools() if tool.name not in self._built_in]
        return [*given, *self._built_in.values()]

    def _callers_own(self, calls: list[ToolCall], tools: list[ToolInfo]) -> list[ToolCall]:
        """The calls that the caller must answer, including malformed ones and unknown tools."""
        if self.name or not self.caller.wiring.hands_back:
            return []
        withheld = {tool.name for tool in self._available()} - {tool.name for tool in tools}
        return [call for call in calls if call.function not in {*withheld, *self._built_in}]

    def _request(self, messages: list[ChatMessage], tools: list[ToolInfo]) -> Request:
        usable = {tool.name for tool in tools} & self._built_in.keys()
        catalogs = [
            skill_catalog(self.skills) if USE_SKILL in usable else "",
            agent_catalog(self.agents) if DELEGATE in usable else "",
        ]
        if self.name:
            return Request("subagent", with_system(messages, [], catalogs), tools, self.name)
        wrapper = [text for text in self.policy.prompt.values() if not DEMO.fullmatch(text)]
        shown = with_demos(messages, filter(DEMO.fullmatch, self.policy.prompt.values()))
        return Request("act", with_system(shown, wrapper, catalogs), tools)

    async def _answer_calls(
        self,
        messages: list[ChatMessage],
        output: ModelOutput,
        tools: list[ToolInfo],
        theirs: list[ToolCall],
    ) -> list[ChatMessageTool]:
        """Replies to every call but `theirs`, even on failure, so the conversation stays valid."""
        asking = output.message
        _make_call_ids_unique(asking.tool_calls or [])
        calls = [call for call in asking.tool_calls or [] if call not in theirs]
        offered = [tool.name for tool in tools]
        available = {tool.name for tool in self._available()}
        replies: dict[str | None, ChatMessageTool] = {
            call.id: tool_reply(asking, call, error, refused=True)
            for call in calls
            if (error := refusal(call, offered, available))
        }
        permitted = [call for call in calls if call.id not in replies]
        further: list[ChatMessage] = []
        try:
            if outside := [call for call in permitted if call.function not in self._built_in]:
                for message in await self._execute(output, outside):
                    if isinstance(message, ChatMessageTool):
                        replies[message.tool_call_id] = message
                    else:
                        further.append(message)
            for call in permitted:
                if call.function == USE_SKILL and USE_SKILL in self._built_in:
                    replies[call.id] = self._use_skill(asking, call)
                elif call.function in self._built_in:
                    await self._delegate(asking, call, replies)
        finally:
            unfinished = ToolCallError("cancelled", "No result came. The call may have run.")
            ordered = [replies.get(c.id) or tool_reply(asking, c, unfinished) for c in calls]
            messages += [*ordered, *further]
            if self.caller.wiring.timeline:
                for each in observe([asking, *ordered], self.name):
                    if each.agent == self.name:
                        self.caller.note("tool", **each.record(500))
        return ordered

    async def _execute(self, output: ModelOutput, calls: list[ToolCall]) -> list[ChatMessage]:
        wiring = self.caller.wiring
        execute = (wiring.subagent_execute if self.name else None) or wiring.execute
        with self.caller.failing_as(Reason.TOOL_ERROR):
            return list(await execute(output, calls))

    def _use_skill(self, asking: ChatMessage, call: ToolCall) -> ChatMessageTool:
        name, file = (str(call.arguments.get(key) or "") for key in ("name", "file"))
        try:
            return tool_reply(asking, call, open_skill(self.skills, name, file))
        except ToolError as error:
            return tool_reply(asking, call, ToolCallError("unknown", error.message))

    async def _delegate(
        self, asking: ChatMessage, call: ToolCall, replies: dict[str | None, ChatMessageTool]
    ) -> None:
        """Runs a sub-agent. It writes to `replies` as it goes, so a halt loses none of its work."""
        name, task = (str(call.arguments.get(key) or "") for key in ("agent", "task"))
        if name not in self.agents or not task.strip():
            advice = f"Give a `task`, and an `agent`. {suggest(name, self.agents)}"
            replies[call.id] = tool_reply(asking, call, ToolCallError("parsing", advice))
            return
        system = agent_prompt(self.agents[name])
        messages = fresh_conversation(f"{asking.id}/{call.id}", system, task)
        report: str | ToolCallError = ToolCallError("cancelled", f"`{name}` did not finish.")
        try:
            _, output = await replace(self, name=name).attempt(messages)
            report = output.completion + _calls_made(messages)
        except Halt as halt:
            if halt.reason not in _OWN_LIMITS:
                raise
            why = f"`{name}` stopped: {halt.detail}"
            report = ToolCallError("limit", why + _calls_made(messages))
        finally:
            seen = [asdict(each) for each in observe(messages, name)]
            replies[call.id] = tool_reply(asking, call, report, observations=seen)


def _make_call_ids_unique(calls: list[ToolCall]) -> None:
    """Renames repeated call ids, which some servers give, since results are matched by id."""
    taken: set[str] = set()
    for call in calls:
        while call.id in taken:
            call.id += f"_{len(taken)}"
        taken.add(call.id)


def _proposal(output: ModelOutput, last_round: bool) -> Reason:
    if output.stop_reason == "max_tokens" and output.completion.strip():
        return Reason.ACTIONABLE_PARTIAL
    return Reason.FORCED_TEXT if last_round else Reason.NATURAL


def _calls_made(messages: list[ChatMessage]) -> str:
    """What a sub-agent really did, beside what it says that it did."""
    lines = [
        shorten(f"- {each.tool}({json.dumps(each.arguments, default=str)})", REPORTED_CALL_CHARS)
        + (" failed" if each.error else "")
        for each in observe(messages)
    ]
    return "\n\n[runtime] Its tool calls:\n" + "\n".join(lines) if lines else ""
