"""Tells an outage of the mutator from a call that merely went wrong."""

import re

from evolve.common.protocol import Gap
from evolve.engine.experiment import Experiment
from evolve.engine.outages.backoff import Backoff, counts_all, may_pass
from evolve.engine.outages.symptoms import symptom_of
from evolve.events.records import Event
from evolve.mutators.base import Offer

# Each brief is new, so a function that has worked may still have a bug.
_MISTAKE = re.compile(
    r"\b(Name|UnboundLocal|Type|Value|Attribute|Key|Index|Import|ModuleNotFound|ZeroDivision"
    r"|Assertion|NotImplemented|FileNotFound|Recursion)Error\b"
)
# The server has read the request, and would refuse it again.
_REFUSED = re.compile(r"\bHTTP (400|404|413|415|422):")


class MutatorWatch:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._in_a_row, self._error = experiment, 0, ""
        self.outage: Backoff | None = None

    @property
    def halt(self) -> str | None:
        stop = self._experiment.contract.stop
        if counts_all(stop) and self._in_a_row >= stop.failures_in_a_row:
            return f"The mutator failed {self._in_a_row} times in a row. Last: {self._error}"
        return self.outage.halt if self.outage else None

    @property
    def seconds_to_wait(self) -> float:
        return self.outage.seconds_to_wait if self.outage else 0.0

    def take(self, offer: Offer) -> list[Event]:
        """What to record after the offer's own events."""
        self._in_a_row = self._in_a_row + 1 if offer.error else 0
        if not offer.error:
            return self.end()
        self._error = offer.error
        experiment, symptom = self._experiment, symptom_of(Gap.ERROR, offer.error)
        worked = bool(experiment.proposer and experiment.proposer.has_proposed)
        passing = may_pass(symptom, worked, experiment.contract.stop)
        passing &= not _REFUSED.search(offer.error)
        doubtful = self._in_a_row == 1 or _MISTAKE.search(offer.error)
        if not passing or (doubtful and not symptom.outside):
            self.outage = None
            return []
        self.outage = self.outage or Backoff("mutator", experiment.contract.stop)
        return [*self.outage.wait(offer.error, symptom.wait)]

    def end(self) -> list[Event]:
        """It has answered, or the search wants no more of it."""
        outage, self.outage = self.outage, None
        return [*outage.end()] if outage else []
