"""Verifies the model's final text, and decides whether to deliver, repair or hold it."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from inspect_ai.model import ChatMessage, ModelOutput

from evolve.decide.decision import describe
from evolve.runtime.caller import Caller
from evolve.runtime.evidence import Case, build_case, is_personal
from evolve.runtime.hooks import (
    Accept,
    Continue,
    Escalate,
    HookFailed,
    Hooks,
    PostVerify,
    PreVerify,
    Revise,
    Stop,
    Strengthen,
    call_hook,
)
from evolve.runtime.prompts import phrase
from evolve.runtime.result import Cause, Reason, Verdict

_CALL_AS_TEXT = re.compile(r"^\s*(<tool_call>|<function_calls>|<function=|\[TOOL_CALLS\])", re.M)
_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)


@dataclass(frozen=True)
class Deliver:
    pass


@dataclass(frozen=True)
class Repair:
    guidance: str


@dataclass(frozen=True)
class Hold:
    cause: Cause
    detail: str = ""


def structural_check(output: ModelOutput) -> Verdict:
    """Fails a blocked or empty reply, or a tool call written as text. No judge overrides it."""
    if output.stop_reason == "content_filter":
        return Verdict(False, ("model_action_required",), "The provider blocked the reply.")
    if not output.completion.strip():
        return Verdict(False, ("empty_turn",), phrase("empty_turn"), True)
    if _CALL_AS_TEXT.search(_CODE_BLOCK.sub("", output.completion)):
        return Verdict(False, ("model_action_required",), phrase("model_action_required"), True)
    return Verdict(True)


class Completion:
    """The verification of one request's candidates, and its repair budget."""

    def __init__(self, hooks: Hooks, caller: Caller, operator_prompt: str = "") -> None:
        self.hooks, self.caller, self.operator_prompt = hooks, caller, operator_prompt
        self.verdicts: list[Verdict] = []
        self.repairs = 0

    @property
    def repairs_left(self) -> int:
        return self.caller.settings.repairs - self.repairs

    async def decide(
        self, messages: list[ChatMessage], reason: Reason, output: ModelOutput
    ) -> Deliver | Repair | Hold:
        case = build_case(messages, output.completion, self.caller.settings.requirements)
        instructions = "\n\n".join(filter(None, [self.operator_prompt, case.instructions]))
        case = replace(case, instructions=instructions, cut_off=output.stop_reason == "max_tokens")
        try:
            event = PreVerify(case, reason, self.repairs_left)
            added: list[Strengthen] = await self._ask(self.hooks.pre_verify, event, Strengthen)
            more = tuple(text for each in added for text in each.requirements)
            case = replace(case, requirements=case.requirements + more)
            misses = tuple(code for each in added for code in each.misses)
            verdict = await self._verify(messages, case, output, misses)
            decision = await self._apply_hooks(case, verdict)
        except HookFailed as failure:
            return Hold(Cause.HOOK_ERROR, str(failure))
        if isinstance(decision, Repair):
            if not self.repairs_left:
                return Hold(Cause.BUDGET_EXHAUSTED, f"not accepted after {self.repairs} repairs")
            self.repairs += 1
        return decision

    async def _verify(
        self, messages: list[ChatMessage], case: Case, output: ModelOutput, misses: tuple[str, ...]
    ) -> Verdict:
        checks = [structural_check(output), Verdict(not misses, misses, should_retry=True)]
        if checks[0].passed or (checks[0].should_retry and self.repairs_left):
            checks.append(await self._judge(messages, case))
        verdict = _all_of(checks)
        self.verdicts.append(verdict)
        self.caller.note("verdict", **verdict.record(), evidence=len(case.observations))
        return verdict

    async def _judge(self, messages: list[ChatMessage], case: Case) -> Verdict:
        wiring, personal = self.caller.wiring, self.caller.settings.personal_tools
        if (judge := wiring.judge) is None:
            return Verdict.unusable("there is no judge")
        if judge.model != wiring.model and is_personal(messages, personal):
            return Verdict.unusable("personal observations may go only to the acting model")
        if (timeout := self.caller.judge_seconds()) <= 0:
            return Verdict.unusable("no time was left for the judge")

        async def judgement() -> Verdict:
            try:
                async with asyncio.timeout(timeout):
                    return await judge.verify(case, timeout)
            except self.caller.signals:
                raise
            except Exception as error:
                return Verdict.unusable(describe(error), exception=error)

        verdict = await wiring.aside(judgement)
        for tokens in verdict.usage or (None,):
            self.caller.meter.charge("verifier", tokens)
        return verdict

    async def _apply_hooks(self, case: Case, verdict: Verdict) -> Deliver | Repair | Hold:
        """The decision after the hooks have run. If they differ, the most cautious one counts."""
        event = PostVerify(case, verdict, self.repairs_left)
        decisions = await self._ask(self.hooks.post_verify, event, Accept, Revise, Escalate)
        revisions = [each for each in decisions if isinstance(each, Revise)]
        if verdict.error is not None:
            return Hold(Cause.VERIFICATION_ERROR, verdict.error)
        if escalations := [each for each in decisions if isinstance(each, Escalate)]:
            return Hold(Cause.ESCALATED, str(escalations[0].reason))
        if not verdict.passed and not revisions:
            if decisions:
                return Hold(Cause.ACCEPTED_FAILURE, "a hook accepted an answer that failed")
            if not verdict.should_retry:
                return Hold(Cause.NOT_RETRYABLE, "the answer failed, and a repair would not help")
        wishes = await self._ask(self.hooks.stop, Stop(case, verdict, self.repairs_left), Continue)
        if verdict.passed and not revisions and not wishes:
            return Deliver()
        lines = [
            f"Missed: {', '.join(verdict.rubric_misses)}" if verdict.rubric_misses else "",
            verdict.reflection,
            *(str(each.instruction) for each in (*revisions, *wishes)),
            *(f"Required: {text}" for text in case.requirements),
        ]
        return Repair("\n".join(filter(None, lines)))

    async def _ask(
        self, hooks: Sequence[Callable[[Any], Any]], event: object, *allowed: type
    ) -> list[Any]:
        decisions = []
        for hook in hooks:
            step = partial(call_hook, hook, event, allowed, self.caller.settings.hooks.timeout)
            if (decision := await self.caller.wiring.aside(step)) is not None:
                self.caller.note("hook", point=type(event).__name__, decision=repr(decision))
                decisions.append(decision)
        return decisions


def _all_of(checks: list[Verdict]) -> Verdict:
    """Passes only if every check does. The judge's verdict, if there is one, comes last."""
    failed = [check for check in checks if not check.passed or check.error is not None]
    if not failed:
        return checks[-1]
    return replace(
        checks[-1],
        passed=False,
        rubric_misses=tuple(dict.fromkeys(code for each in failed for code in each.rubric_misses)),
        reflection="\n".join(filter(None, (each.reflection for each in failed))),
        should_retry=all(each.should_retry and each.error is None for each in failed),
    )
