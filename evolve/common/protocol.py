"""What passes between the loop and an audit: a job goes in, an outcome comes back.

A worker reads a `Job` a line on stdin, and writes to the pipe that `EVOLVE_OUTPUT` names: first
`{"ready": true}`, then a result a line in any order. It ends when stdin closes. docs/workers.md
has the rest. A built-in audit is the worker `python -m evolve.audit --serve`. It writes each
`Outcome` whole, to the same pipe by its descriptor. If it cannot start, it says why on stderr and
exits 1, or 2 for bad input.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Any, Literal, cast

from pydantic import BaseModel, Field

from evolve.common.money import Tokens

WORKER = "EVOLVE_WORKER"
OUTPUT, OUTPUT_FD = "EVOLVE_OUTPUT", "EVOLVE_OUTPUT_FD"
# A JSON object of the models, by role, that stand in for the contract's in this process.
MODELS = "EVOLVE_MODELS"
MAX_NOTE_CHARS = 4_000
# A longer answer is prose, which no two replies share.
MAX_ANSWER_CHARS = 120
# No rollout costs this much. Such a figure is a mistake, and would end the budget for good.
MAX_COST_USD = 1_000_000


# Why a score of nothing may not be the prompt's fault: the reply was cut off or empty, the request
# was too long for the model, or the reply looks right and the scorer may have misread it.
Flaw = Literal["cut", "empty", "too_long", "misread"]


class Gap(StrEnum):
    """Why a rollout has no scores."""

    TIMEOUT = "timeout"
    ERROR = "error"
    CRASH = "crash"
    CREDENTIALS = "credentials"
    RATE_LIMIT = "rate_limit"
    QUOTA = "quota"
    JUDGE_UNPARSEABLE = "judge_unparseable"
    TARGET_ERROR = "target_error"
    SILENT_TARGET = "silent_target"
    CUT_OFF = "cut_off"
    FILTERED = "filtered"
    CACHED = "cached"
    WRONG_RECEIPT = "wrong_receipt"
    INVALID_SCORE = "invalid_score"
    INVALID_COST = "invalid_cost"
    UNSCORED = "unscored"


class Job(BaseModel):
    """One rollout. `overrides` holds the `EVOLVE_<SURFACE>_*` variables of its policy."""

    id: str
    seed: str
    text: str
    metadata: dict[str, Any] = Field(default_factory=dict)
    overrides: dict[str, str] = Field(default_factory=dict)
    timeout: float | None = Field(None, description="Seconds after which it is given up.")
    rng: int = Field(0, description="Seeds a local model's sampling. Never sent to a hosted one.")


class Outcome(BaseModel):
    """Scores, or a gap. A dimension that was not measured is left out of `scores`."""

    id: str
    scores: dict[str, float] | None = None
    gap: Gap | None = None
    started: bool = Field(True, description="False if the job was handed back untouched.")
    not_numbers: dict[str, str] = Field(default_factory=dict, description="Scores, as given.")
    note: str = Field("", description="What the mutator learns from; for a gap, its cause.")
    answer: str | None = Field(None, description="What the agent answered, such as a label.")
    fields: dict[str, float] = Field(default_factory=dict, description="Each one's score, 0 to 1.")
    flaw: Flaw | None = None
    loaded: dict[str, str] | None = Field(None, description="SHA-256 of each surface's file.")
    unreached: list[str] = Field(
        default_factory=list,
        description="Sections (`surface.section`) that had no occasion to reach the model.",
    )
    usage: dict[str, Tokens] = Field(default_factory=dict, description="By role.")
    unreported: bool = Field(False, description="A reply came with no count of its tokens.")
    cost_usd: float | None = None
    log: str | None = Field(None, description="The transcript's file, relative to the workspace.")
    delivery: str | None = Field(
        None, description="completed, pending_review or stopped; skipped with no verifier."
    )


def scored(job: str, report: Mapping[str, Any]) -> Outcome:
    """The outcome for a report that came from a user's code, whose values may be anything."""
    scores, cost, answer = (report.get(key) for key in ("scores", "cost_usd", "answer"))
    note = _note(report.get("note"))
    usd = None if cost is None else _dollars(cost)
    if usd is not None and not 0 <= usd <= MAX_COST_USD:
        cause = f"`cost_usd` was {cost!r:.40}, not a number of dollars from 0 to {MAX_COST_USD:,}."
        return Outcome(id=job, gap=Gap.INVALID_COST, note=cause)
    if scores is None:
        return Outcome(id=job, gap=Gap.UNSCORED, note=note, cost_usd=usd)
    if not isinstance(scores, Mapping):
        cause = f"Scores must map each dimension to a number, but were {scores!r:.80}."
        return Outcome(id=job, gap=Gap.INVALID_SCORE, note=cause, cost_usd=usd)
    given = {str(name): value for name, value in scores.items() if value is not None}
    numbers = {name: _number(value) for name, value in given.items()}
    others = {name: f"{given[name]!r:.40}" for name in given if math.isnan(numbers[name])}
    said = None if answer is None else str(answer)
    return Outcome(id=job, scores=numbers, not_numbers=others, note=note, answer=said, cost_usd=usd)


def _note(given: object) -> str:
    """Feedback on the steps of a pipeline comes by their names."""
    if isinstance(given, Mapping):
        return "\n".join(f"{step}: {said}" for step, said in given.items() if said is not None)
    return "" if given is None else str(given)


def _dollars(cost: object) -> float:
    """A cost as a number, or NaN. Text such as `$2.50` is accepted."""
    if isinstance(cost, str):
        with suppress(ValueError):
            return float(cost.strip().removeprefix("$"))
    return math.nan if isinstance(cost, bool) else _number(cost)


def _number(value: object) -> float:
    try:
        return float(cast(float, value)) if hasattr(value, "__float__") else math.nan
    except (TypeError, ValueError, OverflowError):
        return math.nan


def shortened_note(note: str, most: int = MAX_NOTE_CHARS) -> str:
    """Cut the middle out of a long note, since its start has the verdict and its end the answer."""
    if len(note) <= most:
        return note
    half = most // 2 - 4
    return f"{note[:half]}\n[...]\n{note[-half:]}"
