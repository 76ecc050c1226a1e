"""How long to wait for an audit or a mutator that keeps failing, and when to give up."""

import time
from typing import Literal

from evolve.engine.outages.symptoms import Symptom
from evolve.events.records import Recovered, Waiting
from evolve.workspace.contract import Stop

# The waits are 3, 9, 27, 81 and 243 seconds, and then this share of `stop.outage_minutes`.
FIRST_WAIT, GROWTH, LONGEST_SHARE = 3.0, 3, 1 / 12
LONGEST_WAIT = 300.0
_NAMES = {"audit": "evaluation", "mutator": "mutator"}


class Clock:
    """The time source, which tests and benchmarks replace."""

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


clock = Clock()


def may_pass(symptom: Symptom, has_worked: bool, stop: Stop) -> bool:
    """Whether the failure may be transient.

    One with no known cause and no earlier success is not.
    """
    hopeful = "outage_minutes" in stop.model_fields_set or (has_worked and not counts_all(stop))
    return symptom.cause in ("pace", "service") or (symptom.cause == "unknown" and hopeful)


def counts_all(stop: Stop) -> bool:
    """Whether failures in an outage count toward `stop.failures_in_a_row`, as when only that is
    set.
    """
    return {"failures_in_a_row", "outage_minutes"} & stop.model_fields_set == {"failures_in_a_row"}


class Backoff:
    """Exponential backoff through one outage. `wasted` counts its void rollouts."""

    def __init__(self, source: Literal["audit", "mutator"], stop: Stop) -> None:
        self._source, self._minutes = source, stop.outage_minutes
        self._began = self._due = clock.now()
        self._waits = self.wasted = 0
        self._announced = False
        self.halt: str | None = None

    @property
    def seconds_to_wait(self) -> float:
        return max(self._due - clock.now(), 0.0)

    def wait(self, cause: str, asked: float) -> list[Waiting]:
        """A try has failed. The service may have `asked` for a wait."""
        left = self._began + 60 * self._minutes - clock.now()
        if left <= 0 or asked > left:
            why = "asks for a wait beyond" if left > 0 else "kept failing for all of"
            self.halt = (
                f"The {_NAMES[self._source]} {why} `stop.outage_minutes` ({self._minutes:g}). "
                f"Run again when it is back. The last failure was {cause}"
            )
            return []
        longest = min(LONGEST_WAIT, 60 * self._minutes * LONGEST_SHARE)
        usual = min(FIRST_WAIT * GROWTH ** min(self._waits, 10), longest)
        seconds = min(max(asked, usual), left)
        # Calls that were under way together are turned away together, and are one try.
        if self.seconds_to_wait:
            self._due = max(self._due, clock.now() + asked)
            return []
        self._waits, self._due, self._announced = self._waits + 1, clock.now() + seconds, True
        figures = {"seconds": round(seconds, 3), "halts_in": round(left, 3)}
        return [Waiting(source=self._source, reason=cause, **figures)]

    def end(self) -> list[Recovered]:
        announced, self._announced = self._announced, False
        seconds = round(clock.now() - self._began, 3)
        return [Recovered(source=self._source, seconds=seconds, rollouts=self.wasted)] * announced
