"""How a request ends."""

from dataclasses import dataclass, field
from enum import StrEnum

from inspect_ai.model import ModelOutput

from evolve.decide import Tokens
from evolve.runtime.evidence import Observation

VERIFICATION_ERROR = "verification_error"


class Status(StrEnum):
    COMPLETED = "completed"
    PENDING_REVIEW = "pending_review"
    STOPPED = "stopped"


class Reason(StrEnum):
    """The closed set of termination reasons. The first three propose an answer."""

    NATURAL = "natural"
    FORCED_TEXT = "forced_text"
    ACTIONABLE_PARTIAL = "actionable_partial"
    MAX_ROUNDS = "max_rounds"
    TIME_LIMIT = "time_limit"
    COST_LIMIT = "cost_limit"
    CONTEXT_LIMIT = "context_limit"
    CANCELLED = "cancelled"
    REPEATED_FAILURE = "repeated_failure"
    MODEL_ERROR = "model_error"
    TOOL_ERROR = "tool_error"
    EXTERNAL_VERIFICATION_REQUIRED = "EXTERNAL_VERIFICATION_REQUIRED"


class Cause(StrEnum):
    """Why an answer is held."""

    VERIFICATION_ERROR = VERIFICATION_ERROR
    HOOK_ERROR = "hook_error"
    NOT_RETRYABLE = "not_retryable"
    ESCALATED = "escalated"
    ACCEPTED_FAILURE = "accepted_failure"
    BUDGET_EXHAUSTED = "escalate_budget_exhausted"
    CUT_OFF = "cut_off"


class Halt(Exception):
    """Ends the request with no candidate answer."""

    def __init__(
        self,
        reason: Reason,
        detail: str,
        error: Exception | None = None,
        output: ModelOutput | None = None,
    ) -> None:
        super().__init__(detail)
        self.reason, self.detail, self.error, self.output = reason, detail, error, output


@dataclass(frozen=True)
class Verdict:
    """A judge's verdict. One with an `error` is unusable: it neither passes nor is retried."""

    passed: bool
    rubric_misses: tuple[str, ...] = ()
    reflection: str = ""
    should_retry: bool = False
    error: str | None = None
    usage: tuple[Tokens, ...] = ()
    exception: Exception | None = field(default=None, compare=False, repr=False)
    reply: str = field(default="", compare=False, repr=False)
    """What the judge said, if that was no verdict."""

    @classmethod
    def unusable(
        cls, error: str, usage: tuple[Tokens, ...] = (), exception: Exception | None = None
    ) -> "Verdict":
        return cls(False, (VERIFICATION_ERROR,), error=error, usage=usage, exception=exception)

    def record(self) -> dict[str, object]:
        """The verdict as JSON data, for the timeline and the session."""
        names = ("passed", "rubric_misses", "reflection", "should_retry", "error", "reply")
        return {name: getattr(self, name) for name in names}

    @property
    def score(self) -> int:
        """0 or 1. It is not a probability."""
        return int(self.passed)


@dataclass(frozen=True)
class Result:
    """All the attempts at one request. `candidate` is the last text proposed, even if held."""

    status: Status
    reason: Reason
    candidate: str = ""
    cause: Cause | None = None
    detail: str = ""
    error: Exception | None = None
    skipped_verification: bool = False
    verdicts: tuple[Verdict, ...] = ()
    repairs: int = 0
    rounds: int = 0
    observations: tuple[Observation, ...] = ()
    usage: dict[str, Tokens] = field(default_factory=dict)
    cost_usd: float | None = None
    output: ModelOutput | None = None

    @property
    def answer(self) -> str:
        return self.candidate if self.status is Status.COMPLETED else ""

    @property
    def pending_text(self) -> str | None:
        return self.candidate if self.status is Status.PENDING_REVIEW else None

    @property
    def delivery(self) -> str:
        skipped = self.skipped_verification and self.status is Status.COMPLETED
        return "skipped" if skipped else self.status.value
