"""Scores what the agent did against a seed's rules, and says what went wrong."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evolve.runtime import Observation
from evolve.workspace.kinds.oracle import OracleRule
from evolve.workspace.rubric import Rubric
from evolve.workspace.seeds import normalised


def score(
    rules: Iterable[tuple[str, OracleRule]],
    rubric: Rubric,
    seen: Sequence[Observation],
    answer: str,
) -> tuple[dict[str, float], list[str]]:
    """A dimension is at its best when all its rules hold, else at its worst. Also the misses."""
    scores: dict[str, float] = {}
    faults = []
    for name, rule in rules:
        scores.setdefault(name, rubric[name].best)
        for miss in _misses(rule, seen, answer):
            scores[name] = rubric[name].worst
            faults.append(f"{name}: {miss}.")
    return scores, faults


def describe(request: str, seen: Sequence[Observation], answer: str, faults: list[str]) -> str:
    lines = [*(faults or ["Every rule held."]), f"Request: {request}"]
    for call in seen:
        result = f"error: {call.error}" if call.error else call.result
        lines.append(f"Called {call.tool}({_shown(call.arguments)}) -> {result}")
    return "\n".join([*lines, f"Answer: {answer}"])


def _misses(rule: OracleRule, seen: Sequence[Observation], answer: str) -> Iterator[str]:
    """A call that the runtime refused never ran: it neither meets a rule nor breaks one."""
    ran = [call for call in seen if not call.refused]
    names = list(dict.fromkeys(call.tool for call in ran))
    for tool in rule.needed:
        tries = [call.arguments for call in ran if call.tool == tool]
        wanted = rule.arguments.get(tool, {})
        if not tries:
            yield f"should have called {tool}, but called {', '.join(names) or 'no tool'}"
        elif not any(_matches(wanted, arguments) for arguments in tries):
            yield f"should have called {tool} with {_shown(wanted)}, not {_shown(tries[-1])}"
    yield from (f"should not have called {tool}" for tool in rule.not_called if tool in names)
    said = normalised(answer)
    for text in rule.contains:
        if normalised(text) not in said:
            yield f"the answer should contain {_shown(text)}"
    for text in rule.absent:
        if normalised(text) in said:
            yield f"the answer should not contain {_shown(text)}"


def _matches(wanted: Any, given: Any) -> bool:
    """Equal as JSON, where true is not 1, except that an object may have more keys."""
    if isinstance(wanted, dict) and isinstance(given, dict):
        return all(key in given and _matches(value, given[key]) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(map(_matches, wanted, given))
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
