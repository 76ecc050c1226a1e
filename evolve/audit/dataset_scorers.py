"""Scores a reply against a case, with Inspect's scorers wherever it has one."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from inspect_ai.model import Model, ModelName, ModelOutput
from inspect_ai.scorer import CORRECT, Score, Scorer, Target, includes, match, model_graded_qa
from inspect_ai.scorer import pattern as pattern_scorer
from inspect_ai.solver import TaskState

from evolve.audit.gaps import GapError
from evolve.common.protocol import Gap
from evolve.datasets.answers import json_in, number_in, plain_numbers
from evolve.datasets.cases import answers_of
from evolve.datasets.checks import Check
from evolve.datasets.seed import Seed, normalised
from evolve.workspace.kinds.dataset import DatasetAudit


class Grade(NamedTuple):
    """`score` is from 0 to 1. `answer` is the part of the reply that was scored, if not all."""

    score: float
    reason: str = ""
    answer: str | None = None


# Inspect trims these with other punctuation, but C is not C++, nor A an A-, nor 5 a -5.
_SIGNS = re.compile(r"(?<=\w)[+#-]+(?!\w)|(?<!\w)[+-](?=\d)|[<>=]")


class Grader:
    def __init__(self, audit: DatasetAudit, judge: Model | None) -> None:
        self._audit, self._judge = audit, judge

    async def grade(self, seed: Seed, reply: str) -> Grade:
        """A case's own checks must all pass."""
        audit, answers, reply = self._audit, answers_of(seed), reply.strip()
        if not reply:
            return Grade(0.0, "The reply was empty.")
        if checks := seed.metadata.get("checks"):
            for check in checks:
                score, reason, _ = await self._check(check, seed, reply)
                if bool(score) == bool(check.get("negated")):
                    return Grade(0.0, f"It failed the check {json.dumps(check)}. {reason}".strip())
            return Grade(1.0)
        if audit.scorer == "json":
            return max(_same_fields(reply, json_in(answer)) for answer in answers)
        if audit.scorer == "rubric":
            reference = " or ".join(answers)
            parts = [audit.rubric, reference and f"It agrees with this right answer: {reference}"]
            answers = ["\n".join(filter(None, parts))]
        if audit.pattern and not audit.pattern_decides:
            return await _ask(pattern_scorer(audit.pattern), seed, reply, answers)
        values = [audit.pattern] if audit.pattern else answers
        return await self._check({"scorer": audit.scorer, "values": values}, seed, reply)

    async def _check(self, check: Check, seed: Seed, reply: str) -> Grade:
        values, any_case = check["values"], not check.get("match_case")
        match check["scorer"]:
            case "exact":
                alike = [v for v in values if _SIGNS.findall(v) == _SIGNS.findall(reply)]
                alike = [v for v in alike if v == reply or re.search(r"[^!-/:-@[-`{-~]", v)]
                return Grade((await _ask(match("exact"), seed, reply, alike)).score)
            case "number":
                numbers = list(filter(None, map(number_in, values)))
                return await _ask(match(numeric=True), seed, plain_numbers(reply), numbers)
            case "contains":
                groups = [[value] for value in values] if check.get("all") else [values]
                found = [await _ask(includes(any_case), seed, reply, each) for each in groups]
                return Grade(min(each.score for each in found))
            case "pattern":
                flags = re.IGNORECASE if any_case else re.NOFLAG
                return Grade(float(any(re.search(value, reply, flags) for value in values)))
            case "json":
                value = json_in(reply) if check.get("whole") else next(_values_in(reply), None)
                return Grade(float(value is not None))
        return await _ask(model_graded_qa(model=self._judge), seed, reply, values, graded=True)


async def _ask(
    scorer: Scorer, seed: Seed, reply: str, answers: list[str], graded: bool = False
) -> Grade:
    turns = [f"{turn['role']}: {turn['content']}" for turn in seed.metadata.get("turns", ())]
    question, output = "\n".join([*turns, seed.text]), ModelOutput.from_content("target", reply)
    state = TaskState(ModelName("dataset/target"), seed.id, 1, question, [], output=output)
    score = await scorer(state, Target(answers)) or Score(value="")
    if not score.value or not isinstance(score.value, str):
        raise GapError(Gap.JUDGE_UNPARSEABLE, f"The judge gave no grade. {score.explanation}")
    right = float(score.value == CORRECT)
    return Grade(right, score.explanation or "") if graded else Grade(right, answer=score.answer)


def _same_fields(reply: str, expected: Any) -> Grade:
    """The share of the expected fields that the reply's last JSON value has right."""
    given = [v for v in _values_in(reply) if isinstance(v, type(expected))]
    if not given:
        return Grade(0.0, "The reply holds no such JSON.")
    if not expected or isinstance(expected, list):
        return Grade(float(_same(given[-1], expected)))
    last = given[-1]
    wrong = [key for key, value in expected.items() if not _same(last.get(key), value)]
    return Grade(1 - len(wrong) / len(expected), f"Wrong fields: {', '.join(wrong)}." * bool(wrong))


def _values_in(reply: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    for start in re.finditer(r"[{\[]", reply):
        if start.start() >= end:
            try:
                value, end = decoder.raw_decode(reply, start.start())
            except (ValueError, RecursionError):
                continue
            yield value


def _same(given: Any, expected: Any) -> bool:
    if isinstance(expected, dict) and isinstance(given, dict):
        return given.keys() == expected.keys() and all(_same(given[k], expected[k]) for k in given)
    if isinstance(expected, list) and isinstance(given, list):
        return len(given) == len(expected) and all(map(_same, given, expected))
    if isinstance(expected, str) and isinstance(given, str):
        return normalised(given) == normalised(expected)
    return bool(given == expected) and isinstance(given, bool) == isinstance(expected, bool)
