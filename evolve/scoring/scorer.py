"""Scores a reply by the table's scorer, or by the case's own checks."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple

from evolve.datasets.cases import CALLED, REJECTED, answers_of, labels_in
from evolve.datasets.columns import SETS
from evolve.datasets.promptfoo import Check
from evolve.datasets.seed import Seed
from evolve.scoring import numbers
from evolve.scoring.calls import Call, credit_for_calls
from evolve.scoring.fields import credit, credit_by_field, fields_of, json_in, values_in
from evolve.scoring.text import answer_in, fold, is_answer, mentions

ScorerName = Literal["exact", "contains", "pattern", "number", "json", "labels", "calls", "rubric"]
NO_TOOL = "no tool"
_HEADING = re.compile(rf"\A.*\b(?:{'|'.join(SETS)})[*_]*:[*_]*\s", re.IGNORECASE | re.DOTALL)
_ITEM_MARKS = re.compile(r"\A(?:[-*\u2022]|\d+[.)])\s+|\*\*|`")


class Criterion(NamedTuple):
    """What a judge must find of the reply, or if it is `negated` must not."""

    text: str
    negated: bool = False


@dataclass(frozen=True)
class Grade:
    """`score` is from 0 to 1, and stands only if a judge finds that the `criteria` are met.

    `answer` is the part of the reply that was scored, and `fields` has a score for each of its own.
    """

    score: float
    reason: str = ""
    answer: str | None = None
    criteria: Sequence[Criterion] = ()
    fields: Mapping[str, float] = field(default_factory=dict)


class Scorer:
    """It knows every answer in the table, so that it never takes one of them for another."""

    def __init__(
        self,
        name: ScorerName,
        seeds: Iterable[Seed],
        pattern: str | None = None,
        decimal: numbers.DecimalMark | None = None,
    ) -> None:
        answers = {answer for seed in seeds for answer in answers_of(seed)}
        self.name, self._pattern = name, re.compile(pattern, re.IGNORECASE) if pattern else None
        self._known = set(map(fold, answers))
        marks = numbers.decimal_marks(answers)[0] if name == "number" else set()
        self._mark: numbers.DecimalMark = decimal or ("comma" if marks == {"comma"} else "point")
        values = (numbers.value_of(each, self._mark) for each in answers if name == "number")
        self._values = {value for value in values if value is not None}

    def grade(self, seed: Seed, reply: str, calls: Sequence[Call] = ()) -> Grade:
        """A reply that makes `calls` is their JSON. Text that only looks like that is no call."""
        if not (reply := reply.strip()):
            return Grade(0.0, "The reply was empty.")
        if checks := seed.metadata.get("checks"):
            return self._by_checks(checks, reply)
        answers = answers_of(seed)
        if not answers and REJECTED in seed.metadata:
            return self._after_a_complaint(seed, reply)
        if self.name == "calls":
            expected = json.loads(answers[0]) if CALLED in seed.metadata else []
            called = ", ".join(sorted({call["name"] for call in calls})) or NO_TOOL
            return Grade(*credit_for_calls(calls, expected), answer=called)
        if self.name == "rubric":
            agrees = f"It agrees with this right answer: {' or '.join(answers)}"
            return Grade(1.0, criteria=[Criterion(agrees)] * bool(answers))
        if self._pattern and not self._pattern.groups:
            return Grade(float(bool(self._pattern.search(reply))))
        return max((self._against(answer, reply) for answer in answers), key=lambda g: g.score)

    def looks_right(self, seed: Seed, reply: str) -> bool:
        """Whether a person would take it for right: it names the answer, and no other."""
        if self.name in ("rubric", "calls") or (
            len(seed.text) > 20 and fold(seed.text) in fold(reply)
        ):
            return False
        for answer in answers_of(seed):
            value = json_in(answer)
            parts = [answer] if value is None else list(map(str, fields_of(value).values()))
            if parts and all(mentions(reply, part) for part in parts):
                others = (each for each in self._known if each not in fold(answer))
                return len(self._known) > 100 or not any(mentions(reply, each) for each in others)
        return False

    def model_reply(self, seed: Seed) -> str | None:
        """One that would get full marks, to show in an example."""
        for answer in answers_of(seed)[: self.name != "calls"]:
            for reply in (
                answer,
                *([_filled(self._pattern.pattern, answer)] if self._pattern else ()),
            ):
                if self.grade(seed, reply).score == 1:
                    return reply
        return None

    def _against(self, answer: str, reply: str) -> Grade:
        match self.name:
            case "number":
                same = numbers.is_same_number(reply, answer, self._mark, self._values)
                return Grade(float(same), answer=numbers.number_in(reply))
            case "contains":
                return Grade(float(mentions(reply, answer)))
            case "json":
                return _by_fields(reply, json_in(answer))
            case "labels":
                return _by_labels(reply, answer)
            case "pattern" if not self._pattern:
                return Grade(float(bool(re.search(answer, reply, re.IGNORECASE))))
        if self._pattern:
            if not (found := list(self._pattern.finditer(reply))):
                return Grade(0.0, f"The reply does not match {self._pattern.pattern}")
            reply = next((group for group in found[-1].groups() if group), "")
        given = answer_in(reply, self._known)
        return Grade(float(is_answer(given, answer, self._known)), answer=given)

    def _by_checks(self, checks: Sequence[Check], reply: str) -> Grade:
        """All of them must pass."""
        for check in (check for check in checks if check["scorer"] != "rubric"):
            if self._passes(check, reply) == bool(check.get("negated")):
                return Grade(0.0, f"It failed the check {json.dumps(check)}.")
        judged = (check for check in checks if check["scorer"] == "rubric")
        return Grade(1.0, criteria=[Criterion(c["values"][0], "negated" in c) for c in judged])

    def _passes(self, check: Check, reply: str) -> bool:
        values, cased = check["values"], (str if check.get("match_case") else str.lower)
        match check["scorer"]:
            case "exact" if check.get("match_case"):
                parsed = json_in(reply)
                return reply in values or (parsed is not None and parsed in map(json_in, values))
            case "exact":
                return any(is_answer(answer_in(reply, {fold(v)}), v, ()) for v in values)
            case "contains":
                return (all if check.get("all") else any)(cased(v) in cased(reply) for v in values)
            case "pattern":
                return any(re.search(value, reply) for value in values)
        if not check.get("whole"):
            return next(values_in(reply), None) is not None
        try:
            json.loads(reply)
        except (ValueError, RecursionError):
            return False
        return True

    def _after_a_complaint(self, seed: Seed, reply: str) -> Grade:
        """The right answer is unknown, so a judge decides whether the complaint is met."""
        rejected, comment = seed.metadata[REJECTED], seed.metadata.get("comment")
        if fold(answer_in(reply, self._known)) == fold(rejected):
            return Grade(0.0, f"A user rejected this very reply. {comment or ''}".strip())
        why = f"They said: {comment}" if comment else "They gave no reason."
        mends = (
            f"It is a sound answer, and mends what was wrong with one that a user rejected. {why}"
        )
        return Grade(1.0, criteria=[Criterion(f"{mends} The rejected answer: {rejected}")])


def _by_labels(reply: str, expected: str) -> Grade:
    """All of them and no other, in any order."""
    values = (v for each in values_in(reply) for v in fields_of(each).values())
    lists = [value for value in values if isinstance(value, list)]
    named = labels_in(lists[-1] if lists else _HEADING.sub("", answer_in(reply, ())))
    given, wanted = (
        {fold(answer_in(_ITEM_MARKS.sub("", n), ())) for n in each}
        for each in (named, labels_in(expected))
    )
    return Grade(float(given == wanted), answer=", ".join(sorted(given)))


def _by_fields(reply: str, expected: Any) -> Grade:
    given = [value for value in values_in(reply) if isinstance(value, type(expected))]
    own = dict.fromkeys(fields_of(expected) if isinstance(expected, dict) else (), 0.0)
    if not given:
        return Grade(0.0, "The reply holds no such JSON.", fields=own)
    last = next((value for value in reversed(given) if _resembles(value, expected)), given[-1])
    if not isinstance(expected, dict):
        return Grade(credit(last, expected, in_order=True))
    credits = credit_by_field(last, expected)
    wrong = [
        name if name in own else f"{name} (not expected)" for name, c in credits.items() if c < 1
    ]
    reason = f"Wrong fields: {', '.join(wrong)}." * bool(wrong)
    return Grade(fmean(credits.values() or [1.0]), reason, fields={n: credits[n] for n in own})


def _resembles(value: Any, expected: Any) -> bool:
    """A `{}` or a `[1]` in a remark after the answer does not."""
    if isinstance(expected, dict):
        return bool(value.keys() & expected.keys())
    return not expected or not set(map(type, value)).isdisjoint(map(type, expected))


def _filled(pattern: str, answer: str) -> str:
    """The pattern as plain text, with the answer for its group. It may well not match."""
    around = re.split(r"(?<!\\)\((?!\?[:=!<i])(?:\\.|[^)\\])*\)", pattern, maxsplit=1)
    plain = (
        re.sub(r"\(\?[a-z]+\)|(?<!\\)[$^]|(?<!\\)\\[AZb]|(?<!\\)\.[*+]\??", "", part)
        for part in around
    )
    spaced = (re.sub(r"(?:\\s| )[*+?]?", " ", part) for part in plain)
    return answer.join(re.sub(r"\\(.)\??|(?<=.)\?", r"\1", part) for part in spaced).strip()
