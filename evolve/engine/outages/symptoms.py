"""Classifies a failure by its gap and its error text. The result is only a hint."""

import re
from typing import Literal, NamedTuple

from evolve.common.protocol import Gap
from evolve.models.failures import NO_CREDIT, seconds_until

# The agent or the judge did answer, so waiting would change nothing.
_ANSWERED = (
    Gap.JUDGE_UNPARSEABLE,
    Gap.SILENT_TARGET,
    Gap.CUT_OFF,
    Gap.FILTERED,
    Gap.CACHED,
    Gap.WRONG_RECEIPT,
    Gap.INVALID_SCORE,
    Gap.INVALID_COST,
)
_STATUS = r"(?<!line )(?<![\w.$/-])(?:{})(?![\w/-]|\.\d)"
_LOCKED_OUT = re.compile(
    rf"{_STATUS.format('40[123]')}|unauthori[sz]ed|authenticationerror|no space left", re.IGNORECASE
)
_TOO_FAST = re.compile(
    rf"{_STATUS.format('429')}|rate.?limit|too many requests|throttl|retry.after", re.IGNORECASE
)
# Not a timeout, which a policy can cause.
_SERVICE_DOWN = re.compile(
    rf"{_STATUS.format('50[0234]|52[0-9]')}|overloaded|unavailable|outage|bad gateway|\bis down"
    r"|server.?error|connect(ion)?.?(error|refused|reset|aborted)|econn|unreachable"
    r"|no response from|name resolution|getaddrinfo|(node|actor) was lost|no worker could",
    re.IGNORECASE,
)
_WAIT = re.compile(
    r"(?:retry.after|try again in)\W{0,4}"
    r"(?:(\d+(?:\.\d+)?) ?(ms\b|milli|min|hour|[mh](?![a-z]))?|(\w{3}, .{20} GMT))",
    re.IGNORECASE,
)
_SECONDS = {"": 1, "ms": 0.001, "milli": 0.001, "m": 60, "min": 60, "h": 3600, "hour": 3600}

Cause = Literal["answer", "account", "pace", "service", "unknown"]


class Symptom(NamedTuple):
    """`wait` is the seconds that the service asked for."""

    cause: Cause
    wait: float = 0.0

    @property
    def outside(self) -> bool:
        """Whether it names a cause that lies beyond any policy."""
        return self.cause in ("account", "pace", "service")

    @property
    def kind(self) -> str:
        return "outside" if self.outside else self.cause


def symptom_of(gap: Gap | None, note: str) -> Symptom:
    """With no gap, a rollout has scores, but none for the goal."""
    if gap in _ANSWERED:
        return Symptom("answer")
    if gap == Gap.RATE_LIMIT:
        return Symptom("pace", _wait_in(note))
    if gap in (Gap.CREDENTIALS, Gap.QUOTA) or _LOCKED_OUT.search(note) or NO_CREDIT.search(note):
        return Symptom("account")
    if _TOO_FAST.search(note):
        return Symptom("pace", _wait_in(note))
    if _SERVICE_DOWN.search(note):
        return Symptom("service")
    return Symptom("unknown" if gap else "answer")


def _wait_in(note: str) -> float:
    if not (found := _WAIT.search(note)):
        return 0.0
    number, unit, date = found.groups("")
    return float(number) * _SECONDS[unit.lower()] if number else seconds_until(date)
