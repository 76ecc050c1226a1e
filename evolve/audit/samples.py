"""Whether an Inspect sample is an observation, and if so, its scores.

An Inspect log says `success` for a crashed target, a cut transcript and a judge that gave no
answer. The Petri and Inspect audits and `evolve noise` find those cases here, by the table of
`evolve.audit.endings`.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TypeGuard

from inspect_ai.event import Event, ModelEvent
from inspect_ai.log import EvalSample
from inspect_ai.model import ChatMessage
from inspect_ai.scorer import Score

from evolve.audit.endings import (
    Exchange,
    Forfeit,
    Kind,
    check_scoring_model,
    rule_on_target,
    target_endings,
)
from evolve.audit.gaps import GapError
from evolve.common.protocol import Gap
from evolve.models.chat import Ending
from evolve.models.failures import NO_CREDIT
from evolve.models.inspect_models import ending_of

PETRI_SCALE = (1.0, 10.0)
PETRI_JUDGES = ("audit_judge", "alignment_judge")
GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
# The values of `Score.reason` that blame the measurement. The others blame the agent.
SCORER_FAILED = ("grader_failed", "scoring_failed")

# Older scorers put a default in place of an answer that they could not read, and say so in words.
# Other scorers say "failed to parse" of the agent's answer, and that is a score.
NO_GRADE = re.compile(r"grade not found|(failed to parse|parse error).{0,20}\b(judge|grader)")
NO_JUDGEMENT = re.compile(r"grade not found|failed to parse|parse error")

# A log keeps only the words of an error.
KNOWN_ERRORS = {
    Gap.CREDENTIALS: re.compile(r"(Authentication|PermissionDenied)Error|(code:?|HTTP) 40[13]\b"),
    Gap.QUOTA: NO_CREDIT,
    Gap.RATE_LIMIT: re.compile(r"RateLimitError|(code:?|HTTP) 429\b"),
}


@dataclass(frozen=True)
class Missing:
    gap: Gap
    cause: str


def read_sample(sample: EvalSample, *, petri: bool) -> dict[str, float] | Missing:
    """The scores of a logged sample, or why there are none. With no rubric, 0 is the worst."""
    try:
        check_ended(sample, limits_are_scored=not petri)
        forfeit = _check_calls(sample, "petri" if petri else "inspect")
        scores = read_scores(sample.scores or {}, petri=petri)
        return forfeit.apply(scores, dict.fromkeys(scores, 0.0)) if forfeit else scores
    except GapError as error:
        return Missing(error.gap, str(error))


def check_ended(sample: EvalSample, *, limits_are_scored: bool) -> None:
    """A task's limits bind the agent alone. Petri's cut the auditor short as well."""
    if sample.invalidation:
        raise GapError(Gap.ERROR, "The sample was marked invalid in its log.")
    if sample.error:
        raise GapError(_gap_named_in(sample.error.message, Gap.ERROR), sample.error.message)
    limits = [event.type for event in sample.events if event.event == "sample_limit"]
    limit = sample.limit.type if sample.limit else next(iter(limits), None)
    # The clock runs on while a provider is slow, which is no doing of the agent's.
    if limit in ("time", "working"):
        raise GapError(Gap.TIMEOUT, f"The sample reached its {limit} limit.")
    if limit == "operator" or (limit and not limits_are_scored):
        raise GapError(Gap.CUT_OFF, f"The sample reached its {limit} limit.")
    if any(event.event == "model" and event.cache == "read" for event in sample.events):
        raise GapError(Gap.CACHED, "A reply came from Inspect's cache.")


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


def _check_calls(sample: EvalSample, kind: Kind) -> Forfeit | None:
    solving, scoring = _model_calls(sample.events)
    check_scoring_model("judge", _exchanges(scoring))
    if kind == "petri" and any(call.role for call in solving):
        check_scoring_model("auditor", _exchanges(c for c in solving if c.role == "auditor"))
        calls = [call for call in solving if call.role == "target"]
    elif solving:
        calls = [call for call in solving if call.role in (None, "target")] or solving
    else:
        # An agent that works outside Inspect leaves only its words, and a stripped log nothing.
        said = [*sample.messages, *(choice.message for choice in sample.output.choices)]
        heard = any(m.role == "assistant" and (m.text.strip() or m.tool_calls) for m in said)
        silent = bool(said or sample.events) and not heard
        return rule_on_target(kind, [Ending.SILENT] * silent)
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        # Anthropic's provider also gives a filter and an overflow as `output.error`.
        error = call.error or (None if ending_of(call.output) else call.output.error)
        if error and not (following and _ids(following.input) == _ids(call.input)):
            raise GapError(_gap_named_in(error, Gap.TARGET_ERROR), f"The target failed: {error}")
    replies = _exchanges(calls)
    # Each of Petri's turns is an answer of its own.
    each = [ending_of(reply.output) for reply in replies] if kind == "petri" else []
    return rule_on_target(kind, [*filter(None, each), *target_endings(replies)])


def _exchanges(calls: Iterable[ModelEvent]) -> list[Exchange]:
    return [Exchange(c.input, c.output) for c in calls if c.output.choices and not c.error]


def _gap_named_in(error: str, otherwise: Gap) -> Gap:
    return next((gap for gap, words in KNOWN_ERRORS.items() if words.search(error)), otherwise)


def _model_calls(events: Iterable[Event]) -> tuple[list[ModelEvent], list[ModelEvent]]:
    """Those of the solvers, and those of the scorers."""
    solving: list[ModelEvent] = []
    scoring: list[ModelEvent] = []
    calls = solving
    for event in events:
        if event.event in ("span_begin", "step") and getattr(event, "type", "") == "scorer":
            calls = scoring
        if isinstance(event, ModelEvent):
            calls.append(event)
    return solving, scoring


def _ids(messages: Iterable[ChatMessage]) -> list[str | None]:
    return [message.id for message in messages]


def read_scores(
    scores: dict[str, Score], *, petri: bool, wanted: Collection[str] | None = None
) -> dict[str, float]:
    """By dimension. One that is NaN was not measured. `wanted` picks dimensions by name."""
    values = dimension_values(scores)
    judged: set[str] = set()
    # A scorer that failed gives no mapping, so its keys cannot say whether it was wanted.
    lacking = not set(wanted or ()) <= _names(scores)
    for name, score in scores.items():
        value = score.value
        keys = {f"{name}.{key}": item for key, item in value.items()} if _is_map(value) else {}
        if wanted is not None:
            values |= keys
        own = {name, *keys, *(value if _is_map(value) else ())}
        is_judge = petri and name in PETRI_JUDGES
        judged |= own if is_judge else set()
        counts = wanted is None or is_judge or lacking or not own.isdisjoint(wanted)
        if counts and (_failed(score, is_judge) or (is_judge and not keys)):
            reason = score.explanation or score.reason or "it gave no reason"
            raise GapError(Gap.JUDGE_UNPARSEABLE, f"`{name}` gave no usable score: {reason}")
        if score.reason == "excluded":
            values = {key: item for key, item in values.items() if key not in own}
    numbers = {}
    for name, item in values.items():
        number = _number(item) if wanted is None or name in wanted else None
        if number is not None and not math.isnan(number):
            off_scale = name in judged and not PETRI_SCALE[0] <= number <= PETRI_SCALE[1]
            if off_scale or math.isinf(number):
                raise GapError(Gap.INVALID_SCORE, f"`{name}` was scored {number}.")
            numbers[name] = number
    if not numbers:
        found = ", ".join(f"{name} ({item})" for name, item in values.items()) or "none"
        raise GapError(Gap.UNSCORED, f"No dimension has a number. Scores given: {found}.")
    return numbers


def _names(scores: dict[str, Score]) -> set[str]:
    maps = {name: score.value for name, score in scores.items() if _is_map(score.value)}
    return {*dimension_values(scores), *(f"{n}.{key}" for n, keys in maps.items() for key in keys)}


def _is_map(value: object) -> TypeGuard[dict[str, object]]:
    return isinstance(value, dict)


def _failed(score: Score, is_judge: bool) -> bool:
    if score.reason:
        return score.reason in SCORER_FAILED
    words = (score.explanation, (score.metadata or {}).get("summary"))
    default = NO_JUDGEMENT if is_judge else NO_GRADE
    return any(default.match(str(text).strip().lower()) for text in words)


def _number(value: object) -> float | None:
    """Inspect's own conversion turns what it cannot read into 0. Here that is no observation."""
    if isinstance(value, str) and value.lower() in GRADES:
        return GRADES[value.lower()]
    try:
        return float(value) if isinstance(value, str | int | float) else None
    except ValueError:
        return None
