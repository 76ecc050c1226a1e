"""The one interface to every audit: a variant and jobs go in, and outcomes come out."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from evolve.common.errors import EvolveError
from evolve.common.protocol import MODELS, Job, Outcome
from evolve.policy import Policy


@dataclass(frozen=True)
class Variant:
    """What is measured: a policy, and by role any models that stand in for the contract's."""

    policy: Policy
    models: Mapping[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        return {MODELS: json.dumps(dict(self.models), sort_keys=True)}


class NotStarted(EvolveError):
    """The jobs that have no outcome yet never began, so they are not charged. The run halts."""


class Auditor:
    """Runs jobs for an audit.

    An outage is reported as gaps, which the circuit breaker classifies.
    """

    # The most jobs that it takes at once, and whether it must run on the calling thread.
    batch = 1
    inline = False

    def run(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        """One outcome for each job, as it ends. May be called from many threads at once."""
        raise NotImplementedError

    def stop(self) -> bool:
        """The run is ending. True if each `run` now gives what is finished, and then returns."""
        return False

    def close(self) -> None:
        pass
