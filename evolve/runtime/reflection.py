"""Reflection: after a round of tools, what does the evidence show and what should come next?"""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial

from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolInfo, ToolParam, ToolParams

from evolve.decide import Choice, ChoiceAnswer, decide
from evolve.decide.admission import is_number_within
from evolve.decide.llm import finished_text, json_object
from evolve.policy.surfaces import Reflection
from evolve.runtime.caller import Caller
from evolve.runtime.evidence import Case, build_case, is_personal, shorten
from evolve.runtime.judges import ChoiceJudge
from evolve.runtime.messages import add_note, fresh_conversation
from evolve.runtime.prompts import phrase, sections
from evolve.runtime.wiring import Request

RECORD_REFLECTION = "record_reflection"
MAX_FIELD_CHARS = 1_000
_FIELDS = ToolParams(
    properties={
        "hypothesis": ToolParam(type="string", description="What is now most likely true."),
        "confidence": ToolParam(type="number", description="How sure that is, from 0 to 1."),
        "next_check": ToolParam(type="string", description="What to check or do next."),
    },
    required=["hypothesis", "confidence", "next_check"],
)


@dataclass(frozen=True)
class Beliefs:
    hypothesis: str = ""
    confidence: float | None = None
    evidence: str = ""
    next_check: str = ""

    def text(self) -> str:
        known = {key: value for key, value in asdict(self).items() if value not in ("", None)}
        return "\n".join(f"{key.replace('_', ' ')}: {value}" for key, value in known.items())


class Reflector:
    """An unusable reflection leaves the beliefs as they were, and the next round tries again."""

    def __init__(self, advice: Reflection, caller: Caller) -> None:
        self.advice, self.caller = advice, caller
        self.beliefs = Beliefs()

    async def reflect(self, messages: list[ChatMessage]) -> None:
        case, judge = build_case(messages), self.caller.wiring.judge
        private = case.has_media or is_personal(messages, self.caller.settings.personal_tools)
        if isinstance(judge, ChoiceJudge) and judge.engine.name == "jev" and not private:
            beliefs = await self._classify(case, judge)
        else:
            beliefs = await self._ask_acting_model(case, messages[-1].id)
        self.beliefs = beliefs or self.beliefs
        self.caller.note("reflection", usable=beliefs is not None, **asdict(self.beliefs))
        if beliefs:
            add_note(messages, "reflection", phrase("reflection"), beliefs.text())

    async def _ask_acting_model(self, case: Case, origin: str | None) -> Beliefs | None:
        system = f"{self.advice.system_prompt or phrase('reflector')}\n\n{phrase('reflect_format')}"
        state = case.state() | {"previous_reflection": self.beliefs.text()}
        messages = fresh_conversation(origin, system, json.dumps(state, ensure_ascii=False))
        description = self.advice.description or phrase("reflect_tool")
        tool = ToolInfo(name=RECORD_REFLECTION, description=description, parameters=_FIELDS)
        output = await self.caller.advice(Request("reflect", messages, [tool]))
        return _beliefs_in(output) if output else None

    async def _classify(self, case: Case, judge: ChoiceJudge) -> Beliefs | None:
        texts = sections("progress")
        guidance = [self.advice.system_prompt, self.advice.description, texts["question"]]
        options = {label: texts[label] for label in ("sufficient", "conflicting", "incomplete")}
        questions = {"evidence": Choice("\n\n".join(filter(None, guidance)), options)}
        state, timeout = case.state(judge.masker), self.caller.judge_seconds()
        step = partial(decide, judge.engine, state, questions, timeout=timeout)
        decision = await self.caller.wiring.aside(step)
        if decision.usage:
            self.caller.meter.charge("verifier", decision.usage)
        if not isinstance(answer := decision.answers.get("evidence"), ChoiceAnswer):
            return None
        next_check = texts[f"next_{answer.choice}"]
        return replace(self.beliefs, evidence=answer.choice, next_check=next_check)


def _beliefs_in(output: ModelOutput) -> Beliefs | None:
    calls = [call for call in output.message.tool_calls or () if call.function == RECORD_REFLECTION]
    fields = calls[0].arguments if calls else json_object(finished_text(output)) or {}
    hypothesis, next_check = fields.get("hypothesis"), fields.get("next_check")
    confidence = fields.get("confidence")
    if not (isinstance(hypothesis, str) and isinstance(next_check, str) and next_check.strip()):
        return None
    return Beliefs(
        hypothesis=shorten(hypothesis, MAX_FIELD_CHARS),
        confidence=confidence if is_number_within(confidence, 0, 1) else None,
        next_check=shorten(next_check, MAX_FIELD_CHARS),
    )
