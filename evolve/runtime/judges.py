"""Judges turn a case into a verdict, with one request."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from inspect_ai.model import Model, ResponseSchema
from inspect_ai.util import json_schema
from pydantic import BaseModel, StrictBool, ValidationError

from evolve.common.masking import Masker
from evolve.decide import Choice, ChoiceAnswer, Decision, Engine, Tokens, decide
from evolve.decide.llm import ask_once, finished_text, json_object
from evolve.models.inspect_models import tokens_of
from evolve.policy.runtime_settings import RuntimeSettings
from evolve.runtime.evidence import Case, shorten
from evolve.runtime.prompts import prompt, sections
from evolve.runtime.result import Verdict

MAX_REPLY_CHARS = 8_000
_SUPPORT = sections("support")
SUPPORT_FAULTS = ("contradicted", "insufficient_evidence")
SUPPORT_QUESTION = Choice(
    _SUPPORT["question"],
    {label: _SUPPORT[label] for label in ("supported", *SUPPORT_FAULTS)},
)


class Judge(Protocol):
    """Gives verdicts. The runtime times it out, and turns exceptions into `verification_error`."""

    @property
    def model(self) -> str:
        """The model that is sent the case. Personal observations go only to the acting model."""

    async def verify(self, case: Case, timeout: float) -> Verdict: ...


class _Reply(BaseModel):
    passed: StrictBool
    rubric_misses: list[str] | None = None
    reflection: str | None = None
    should_retry: StrictBool | None = None


class _StrictReply(BaseModel):
    """What a provider is asked to enforce. The reasons come before the verdict."""

    reflection: str
    rubric_misses: list[str]
    passed: bool
    should_retry: bool


_SCHEMA = ResponseSchema(name="verdict", json_schema=json_schema(_StrictReply), strict=True)
_STOPS = {
    "max_tokens": "the judge's reply was cut off at its token limit",
    "model_length": "the case is more than the judge's context window holds",
    "content_filter": "the provider's filter blocked the judge",
}


@dataclass(frozen=True)
class LlmJudge:
    client: Model
    masker: Masker = field(default_factory=Masker)
    note: str = ""

    @property
    def model(self) -> str:
        return str(self.client)

    async def verify(self, case: Case, timeout: float) -> Verdict:
        images = case.images()
        state = case.state(self.masker, images)
        output = await ask_once(self.client, prompt("judge"), state, images, _SCHEMA)
        usage = (tokens,) if (tokens := tokens_of(self.model, output)) else ()

        def unusable(cause: str) -> Verdict:
            return replace(Verdict.unusable(cause, usage), reply=_kept(output.completion))

        if stop := _STOPS.get("" if output.empty else output.stop_reason):
            return unusable(stop)
        try:
            reply = _Reply.model_validate(json_object(finished_text(output)))
        except ValidationError:
            return unusable("the judge's reply is not one JSON verdict with `passed` true or false")
        misses = tuple(reply.rubric_misses or ())
        if reply.passed and misses:
            return unusable("the judge both passed the answer and listed misses")
        retry = not reply.passed and reply.should_retry is not False
        return Verdict(reply.passed, misses, reply.reflection or "", retry, usage=usage)


@dataclass(frozen=True)
class ChoiceJudge:
    """Asks a decision engine one Choice. The advice for a repair is fixed text."""

    engine: Engine
    masker: Masker = field(default_factory=Masker)

    @property
    def model(self) -> str:
        return self.engine.model

    async def verify(self, case: Case, timeout: float) -> Verdict:
        blind = "the judgement needs images, and this judge is sent only text"
        if case.media:
            return Verdict.unusable(blind)
        state, questions = case.state(self.masker), {"verdict": SUPPORT_QUESTION}
        verdict = verdict_of(await decide(self.engine, state, questions, timeout=timeout))
        # The missing evidence may be the image, which no repair would show to this judge.
        if case.has_media and "insufficient_evidence" in verdict.rubric_misses:
            return Verdict.unusable(blind, verdict.usage)
        return verdict


def verdict_of(decision: Decision) -> Verdict:
    """The verdict for an answer to `SUPPORT_QUESTION`, asked under the name `verdict`."""
    usage = (decision.usage,) if decision.usage else ()
    if not isinstance(answer := decision.answers.get("verdict"), ChoiceAnswer):
        unusable = Verdict.unusable(decision.error or "no answer", usage, decision.exception)
        said = "" if decision.raw is None else json.dumps(decision.raw, ensure_ascii=False)
        return replace(unusable, reply=_kept(said))
    return verdict_on([] if answer.choice == "supported" else [answer.choice], usage)


def verdict_on(faults: Sequence[str], usage: tuple[Tokens, ...]) -> Verdict:
    """`faults` are among `SUPPORT_FAULTS`."""
    advice = "\n".join(_SUPPORT[f"next_{fault}"] for fault in faults)
    return Verdict(not faults, tuple(faults), advice, bool(faults), usage=usage)


def _kept(reply: str) -> str:
    return shorten(reply.encode(errors="replace").decode(), MAX_REPLY_CHARS)


def make_judge(
    settings: RuntimeSettings, model: Model, masker: Masker | None = None
) -> LlmJudge | ChoiceJudge:
    """Chooses the engine, once. With no key for Jev the LLM judge stays, and its note says so."""
    masker = masker or Masker()
    if settings.judgment_engine == "llm":
        return LlmJudge(model, masker)
    from evolve.decide.jev import find_jev, key_variables

    if engine := find_jev(settings.jev.provider, settings.jev.model, settings.jev.base_url):
        return ChoiceJudge(engine, masker)
    keys = " or ".join(key_variables(settings.jev.provider))
    return LlmJudge(model, masker, f"Jev needs {keys}, which is not set, so the LLM judge stays.")


def judge_record(judge: Judge | None) -> dict[str, str] | None:
    """Who judged, for the timeline and for results."""
    if judge is None:
        return None
    if isinstance(judge, LlmJudge):
        return {"engine": "llm", "model": judge.model, "note": judge.note}
    engine = judge.engine.name if isinstance(judge, ChoiceJudge) else type(judge).__name__
    return {"engine": engine, "model": judge.model, "note": ""}
