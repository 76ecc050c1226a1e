"""One request, from start to end: plan, act, verify, and repair, deliver or hold."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from inspect_ai.model import ChatMessage, ModelOutput

from evolve.common.schema import Strict
from evolve.policy import Policy
from evolve.runtime.caller import Caller
from evolve.runtime.completion import Completion, Deliver, Hold, Repair
from evolve.runtime.evidence import observe
from evolve.runtime.judges import judge_record
from evolve.runtime.messages import add_note, note_kind, request_index
from evolve.runtime.planning import plan
from evolve.runtime.prompts import phrase
from evolve.runtime.reflection import Reflector
from evolve.runtime.result import Cause, Halt, Reason, Result, Status
from evolve.runtime.setup import Setup
from evolve.runtime.skills import invoked_skill, open_skill, skills_under_policy
from evolve.runtime.subagents import agents_under_policy
from evolve.runtime.toolloop import ToolLoop
from evolve.runtime.wiring import Wiring


class Agent:
    """A stateless agent: the conversation is the caller's list of messages."""

    def __init__(self, policy: Policy, wiring: Wiring, setup: Setup | None = None) -> None:
        self.policy, self.wiring, self.setup = policy, wiring, setup or Setup()

    async def run(self, messages: list[ChatMessage], *, verify: bool = True) -> Result:
        """Serve the user's last request, and append to `messages` all that happens.

        `verify=False` skips verification for this call alone, and the result says so. If the
        task is cancelled, the result is saved as `cancelled` before the cancellation goes on.
        """
        work = _RequestRun(self, messages, verify)
        try:
            ending = await work.run_until_decided()
        except Halt as halt:
            ending = Result(
                Status.STOPPED,
                halt.reason,
                detail=halt.detail,
                error=halt.error,
                output=halt.output,
            )
        except asyncio.CancelledError:
            work.finish(Result(Status.STOPPED, Reason.CANCELLED, detail="interrupted"))
            raise
        return work.finish(ending)


class _RequestRun:
    def __init__(self, agent: Agent, messages: list[ChatMessage], verify: bool) -> None:
        self.policy, self.wiring, self.settings = agent.policy, agent.wiring, agent.setup.settings
        self.messages, self.verify = messages, verify
        self.start = request_index(messages)
        self.caller = Caller(self.wiring, self.settings)
        self.skills = skills_under_policy(agent.setup.skills, self.policy)
        agents = agents_under_policy(self.settings.agents, self.policy)
        self.loop = ToolLoop(self.policy, self.caller, self.skills, agents)
        self.reflector = Reflector(self.policy.reflection, self.caller)
        self.completion = Completion(agent.setup.hooks, self.caller, agent.setup.operator_prompt)
        if self.wiring.hands_back:
            self.completion.repairs = [*map(note_kind, messages[self.start :])].count("repair")

    async def run_until_decided(self) -> Result:
        judge = judge_record(self.wiring.judge) if self.verify else None
        self.caller.note("request", model=self.wiring.model, policy=self.policy.hash, judge=judge)
        async with self._time_limit():
            await self._prepare()
        while True:
            async with self._time_limit():
                reason, output = await self.loop.attempt(self.messages, self._after_tools)
            self.caller.note("candidate", reason=reason, characters=len(output.completion))
            if not self.verify:
                self.caller.note("verification_skipped")
                return self._deliver(reason, output)
            match await self.completion.decide(self.messages, reason, output):
                case Deliver():
                    return self._deliver(reason, output)
                case Hold(cause, detail):
                    return self._hold(output, cause, detail)
                case Repair(guidance):
                    self.caller.note("repair", number=self.completion.repairs)
                    add_note(self.messages, "repair", phrase("repair"), guidance)
                    self._checkpoint()

    def finish(self, ending: Result) -> Result:
        verdicts = tuple(self.completion.verdicts)
        result = replace(
            ending,
            error=ending.error or (verdicts[-1].exception if verdicts else None),
            skipped_verification=not self.verify,
            verdicts=verdicts,
            repairs=self.completion.repairs,
            rounds=self.loop.rounds,
            observations=observe(self.messages[self.start :]),
            usage=self.caller.meter.usage,
            cost_usd=None if self.caller.meter.unpriced else self.caller.meter.usd,
            output=ending.output or self.loop.output,
        )
        self._checkpoint(result)
        self.caller.note("end", status=result.status, reason=result.reason, detail=result.detail)
        return result

    def _deliver(self, reason: Reason, output: ModelOutput) -> Result:
        if self.wiring.holds_cut_off and output.stop_reason == "max_tokens":
            return self._hold(output, Cause.CUT_OFF, "the output token limit cut it short")
        return Result(Status.COMPLETED, reason, output.completion)

    def _hold(self, output: ModelOutput, cause: Cause, detail: str) -> Result:
        self.caller.note("pending_review", cause=cause, detail=detail)
        held = Reason.EXTERNAL_VERIFICATION_REQUIRED
        return Result(Status.PENDING_REVIEW, held, output.completion, cause, detail)

    async def _prepare(self) -> None:
        if note_kind(self.messages[-1]):  # a continued request already has its plan
            return
        if self.wiring.hands_back and any(m.role == "tool" for m in self.messages[self.start :]):
            await self._after_tools()
            return
        if name := invoked_skill(self.skills, self.messages[self.start].text):
            add_note(self.messages, "skill", phrase("invoked_skill"), open_skill(self.skills, name))
        if _runs(self.settings.planning, self.policy.decomposition):
            await plan(self.messages, self.loop.offered(), self.policy.decomposition, self.caller)

    async def _after_tools(self) -> None:
        self._checkpoint()
        if _runs(self.settings.reflection, self.policy.reflection):
            await self.reflector.reflect(self.messages)

    def _checkpoint(self, result: Result | None = None) -> None:
        if self.wiring.checkpoint:
            self.wiring.checkpoint(self.messages, result)

    @asynccontextmanager
    async def _time_limit(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.caller.seconds_left()) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise self.caller.out_of_time() from None


def _runs(switch: str, surface: Strict) -> bool:
    return switch == "on" or (switch == "auto" and any(value for _, value in surface))
