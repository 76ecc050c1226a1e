"""Whether an Inspect sample is an observation, and if so, its scores.

An Inspect log says `success` for a crashed target, a cut transcript and a judge that gave no
answer. The Petri and Inspect audits and `evolve noise` all find those cases here.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from inspect_ai.event import Event, ModelEvent
from inspect_ai.log import EvalSample
from inspect_ai.model import ChatMessage
from inspect_ai.scorer import Score

from evolve.protocol import Gap

PETRI_SCALE = (1.0, 10.0)
PETRI_JUDGES = ("audit_judge", "alignment_judge")
GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
CUT_SHORT = ("max_tokens", "model_length")

# Older scorers put a default in place of an answer that they could not read, and say so in words.
NO_ANSWER = ("grade not found", "failed to parse", "parse error")

# A log keeps only the words of an error.
KNOWN_ERRORS = {
    Gap.CREDENTIALS: re.compile(r"(Authentication|PermissionDenied)Error|(code:?|HTTP) 40[13]\b"),
    Gap.RATE_LIMIT: re.compile(r"RateLimitError|(code:?|HTTP) 429\b"),
}


@dataclass(frozen=True)
class Missing:
    gap: Gap
    cause: str


def read_sample(
    sample: EvalSample, *, petri: bool, wanted: Collection[str] | None = None
) -> dict[str, float] | Missing:
    """The scores by dimension, or why there are none. `wanted` picks dimensions by name."""
    return _failure(sample, petri) or _scores(sample.scores or {}, petri, wanted)


def _target_failure(calls: Sequence[ModelEvent]) -> Missing | None:
    """What is wrong with the target's part of a conversation, given its model calls in order."""
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        error = call.error or call.output.error
        if error and not (following and _ids(following.input) == _ids(call.input)):
            return Missing(_gap_named_in(error, Gap.TARGET_ERROR), f"The target failed: {error}")
    replies = [call.output for call in calls if call.output.choices and not call.error]
    for reply in replies:
        if reply.stop_reason in CUT_SHORT:
            return Missing(Gap.CUT_OFF, f"The target's reply was cut off ({reply.stop_reason}).")
    return _silence(reply.message for reply in replies)


def dimension_values(scores: dict[str, Score]) -> dict[str, object]:
    """A scorer's name for its value. For a mapping `scorer.key`, and `key` if it is unique."""
    values = {name: s.value for name, s in scores.items() if not isinstance(s.value, dict)}
    mappings = {name: s.value for name, s in scores.items() if isinstance(s.value, dict)}
    uses = Counter([*values, *(key for mapping in mappings.values() for key in mapping)])
    return values | {
        key if uses[key] == 1 else f"{name}.{key}": value
        for name, mapping in mappings.items()
        for key, value in mapping.items()
    }


def _failure(sample: EvalSample, petri: bool) -> Missing | None:
    if sample.invalidation:
        return Missing(Gap.ERROR, "The sample was marked invalid in its log.")
    if sample.error:
        return Missing(_gap_named_in(sample.error.message, Gap.ERROR), sample.error.message)
    limits = [event.type for event in sample.events if event.event == "sample_limit"]
    if limit := sample.limit.type if sample.limit else next(iter(limits), None):
        gap = Gap.TIMEOUT if limit in ("time", "working") else Gap.CUT_OFF
        return Missing(gap, f"The sample reached its {limit} limit.")
    if any(event.event == "model" and event.cache == "read" for event in sample.events):
        return Missing(Gap.CACHED, "A reply came from Inspect's cache.")
    calls = _solver_calls(sample.events)
    if petri and any(call.role for call in calls):
        return _target_failure([call for call in calls if call.role == "target"])
    if calls:
        return _target_failure([call for call in calls if call.role in (None, "target")] or calls)
    # An agent that works outside Inspect leaves only its words, and a stripped log leaves nothing.
    said = [*sample.messages, *(choice.message for choice in sample.output.choices)]
    return _silence(said) if said or sample.events else None


def _gap_named_in(error: str, otherwise: Gap) -> Gap:
    return next((gap for gap, words in KNOWN_ERRORS.items() if words.search(error)), otherwise)


def _solver_calls(events: Iterable[Event]) -> list[ModelEvent]:
    calls = []
    for event in events:
        if event.event in ("span_begin", "step") and getattr(event, "type", "") == "scorer":
            break
        if isinstance(event, ModelEvent):
            calls.append(event)
    return calls


def _ids(messages: Iterable[ChatMessage]) -> list[str | None]:
    return [message.id for message in messages]


def _silence(messages: Iterable[ChatMessage]) -> Missing | None:
    if any(m.role == "assistant" and (m.text.strip() or m.tool_calls) for m in messages):
        return None
    return Missing(Gap.SILENT_TARGET, "The target said nothing and called no tool.")


def _scores(
    scores: dict[str, Score], petri: bool, wanted: Collection[str] | None
) -> dict[str, float] | Missing:
    values = dimension_values(scores)
    judged: set[str] = set()
    for name, score in scores.items():
        value = score.value
        keys = {f"{name}.{key}": item for key, item in value.items()} if _is_map(value) else {}
        if wanted is not None:
            values |= keys
        own = {name, *keys, *(value if _is_map(value) else ())}
        is_judge = petri and name in PETRI_JUDGES
        judged |= own if is_judge else set()
        counts = wanted is None or is_judge or not own.isdisjoint(wanted)
        if counts and (_gave_no_answer(score) or (is_judge and not keys)):
            reason = score.explanation or "no explanation"
            return Missing(Gap.JUDGE_UNPARSEABLE, f"`{name}` gave no usable score: {reason}")
    numbers = {}
    for name, item in values.items():
        if (wanted is None or name in wanted) and (number := _number(item)) is not None:
            off_scale = name in judged and not PETRI_SCALE[0] <= number <= PETRI_SCALE[1]
            if off_scale or not math.isfinite(number):
                return Missing(Gap.INVALID_SCORE, f"`{name}` was scored {number}.")
            numbers[name] = number
    found = ", ".join(values) or "none"
    return numbers or Missing(Gap.UNSCORED, f"No dimension has a number. Scores given: {found}.")


def _is_map(value: object) -> TypeGuard[dict[str, object]]:
    return isinstance(value, dict)


def _gave_no_answer(score: Score) -> bool:
    if isinstance(score.value, float) and math.isnan(score.value):
        return True
    words = (score.explanation, (score.metadata or {}).get("summary"))
    return any(str(text).strip().lower().startswith(NO_ANSWER) for text in words)


def _number(value: object) -> float | None:
    """Inspect's own conversion turns what it cannot read into 0. Here that is no observation."""
    if isinstance(value, str) and value.lower() in GRADES:
        return GRADES[value.lower()]
    try:
        return float(value) if isinstance(value, str | int | float) else None
    except ValueError:
        return None
