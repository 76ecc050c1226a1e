"""The judging routes of the end-to-end study. Each episode's judge records its verdicts."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from evolve.common.masking import Masker
from evolve.decide import ChoiceAnswer, Decision, Engine, Noul, NoulAnswer, Tokens, decide
from evolve.decide.decision import describe
from evolve.decide.llm import LlmEngine
from evolve.runtime.evidence import Case
from evolve.runtime.judges import (
    SUPPORT_FAULTS,
    SUPPORT_QUESTION,
    Judge,
    LlmJudge,
    verdict_of,
    verdict_on,
)
from evolve.runtime.prompts import sections
from evolve.runtime.result import Verdict
from evolve.study.engines import outage
from evolve.study.records import Judgement

# These have the names of the runtime's Choice options, so that they get the same repair advice.
FAULTS = {name: Noul(sections("support")[f"noul_{name}"]) for name in SUPPORT_FAULTS}


@dataclass
class Route:
    """The `candidate` alone, the `llm` alone, or the `llm` whenever the candidate is unsure."""

    candidate: Engine | None
    llm: Judge | None
    threshold: float
    masker: Masker
    nouls: bool = False
    judgements: list[Judgement] = field(default_factory=list)
    candidate_usage: list[Tokens | None] = field(default_factory=list)
    outages: dict[str, Exception] = field(default_factory=dict)

    @property
    def model(self) -> str:
        """The judge's model. With two it matches no acting model, so neither sees personal data."""
        return " then ".join(judge.model for judge in (self.candidate, self.llm) if judge)

    async def verify(self, case: Case, timeout: float) -> Verdict:
        started, seen = time.perf_counter(), dict[str, Any]()
        verdict = Verdict.unusable("timed out")  # kept if the runtime cancels this call
        try:
            verdict = await self._verdict(case, timeout, seen)
        finally:
            self.judgements.append(
                Judgement(
                    candidate=case.candidate,
                    passed=verdict.passed,
                    misses=list(verdict.rubric_misses),
                    error=verdict.error,
                    seconds=round(time.perf_counter() - started, 6),
                    **seen,
                )
            )
        return verdict

    async def _verdict(self, case: Case, timeout: float, seen: dict[str, Any]) -> Verdict:
        spent: tuple[Tokens, ...] = ()
        if self.candidate:
            self.candidate_usage.append(None)
            first = await self._ask_candidate(self.candidate, case, timeout, seen)
            self.candidate_usage[-1] = next(iter(spent := first.usage), None)
            if self._is_outage("candidate", first) or not self.llm:
                return first
            if first.error is None and seen["confidence"] >= self.threshold:
                return first
            seen["fallback"] = "unadmitted" if first.error else "below_threshold"
        assert self.llm
        verdict = await _guarded(self.llm, case, timeout)
        self._is_outage("verifier", verdict)
        return replace(verdict, usage=spent + verdict.usage)

    async def _ask_candidate(
        self, engine: Engine, case: Case, timeout: float, seen: dict[str, Any]
    ) -> Verdict:
        if isinstance(engine, LlmEngine) and not self.llm and not self.nouls:
            # As the only judge, a small LLM is asked the way that the runtime would ask it.
            return await _guarded(LlmJudge(engine.client, self.masker), case, timeout)
        # A candidate that hangs must leave the LLM some time.
        share = timeout / 2 if self.llm else timeout
        state = case.state(self.masker)
        if self.nouls:
            return _noul_verdict(await decide(engine, state, FAULTS, timeout=share), seen)
        decision = await decide(engine, state, {"verdict": SUPPORT_QUESTION}, timeout=share)
        if isinstance(answer := decision.answers.get("verdict"), ChoiceAnswer):
            seen["confidence"] = answer.confidence
        return verdict_of(decision)

    def _is_outage(self, role: str, verdict: Verdict) -> bool:
        if verdict.exception and outage(verdict.exception):
            self.outages[role] = verdict.exception
        return role in self.outages


def _noul_verdict(decision: Decision, seen: dict[str, Any]) -> Verdict:
    """Either fault fails the answer. The likelier one decides, and gives the confidence."""
    answers = decision.answers.items()
    chances = {name: each.probability for name, each in answers if isinstance(each, NoulAnswer)}
    if not chances:
        return verdict_of(decision)
    highest, usage = max(chances.values()), (decision.usage,) if decision.usage else ()
    seen["confidence"] = max(highest, round(1 - highest, 15))
    return verdict_on([name for name, chance in chances.items() if chance >= 0.5], usage)


async def _guarded(judge: Judge, case: Case, timeout: float) -> Verdict:
    try:
        return await judge.verify(case, timeout)
    except Exception as error:
        return Verdict.unusable(describe(error), exception=error)
