"""A reply's tool calls against the expected ones, in any order."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from evolve.scoring.fields import credit, credit_by_field

Call = Mapping[str, Any]


def with_parsed_arguments(calls: Sequence[Call]) -> list[Call]:
    """Arguments that are invalid JSON stay text, and so earn nothing."""
    parsed: list[Call] = []
    for call in calls:
        arguments = call.get("arguments") or {}
        with suppress(ValueError, TypeError):
            arguments = json.loads(arguments)  # type: ignore[arg-type]
        parsed.append({"name": call["name"], "arguments": arguments})
    return parsed


def credit_for_calls(given: Sequence[Call], expected: Sequence[Call]) -> tuple[float, str]:
    """With the reason. The right tool is one field of a call, and each argument another."""
    names = list(dict.fromkeys(call["name"] for call in (*expected, *given)))
    earned, reasons = 0.0, []
    for name in names:
        theirs, ours = ([dict(c) for c in side if c["name"] == name] for side in (given, expected))
        earned += credit(theirs, ours)
        if len(theirs) != len(ours):
            reasons.append(f"It called {name} {len(theirs)} times, and should have {len(ours)}.")
        elif not ours[1:]:
            credits = credit_by_field(theirs[0], ours[0]).items()
            wrong = ", ".join(n.removeprefix("arguments.") for n, worth in credits if worth < 1)
            reasons += [f"Wrong arguments of {name}: {wrong}."] * bool(wrong)
    return earned / len(names) if names else 1.0, " ".join(reasons)
