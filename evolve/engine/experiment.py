"""What the engine needs of an experiment."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from typing import Protocol

from evolve.engine.budget import Budget
from evolve.events.records import Event, Rollout
from evolve.measuring.measure import Order
from evolve.mutators.base import Brief, Mutator, Offer
from evolve.policy import Policy
from evolve.workspace.loading import Workspace


class Proposer(Protocol):
    """The experiment's side of a mutator."""

    @property
    def mutator(self) -> Mutator: ...

    @property
    def can_tidy(self) -> bool:
        """Whether a model can be asked for a tidy version of a policy."""

    @property
    def has_proposed(self) -> bool: ...

    @property
    def failure(self) -> str | None:
        """Why the run must halt, if the mutator gives nothing of use."""

    @property
    def reserved(self) -> int:
        """The rollouts whose money a call to the mutator must leave alone."""

    @property
    def wanted(self) -> int:
        """The proposals to ask for now."""

    def brief(self) -> Brief: ...

    def events(self, offer: Offer, outage: bool) -> Iterator[Event]:
        """What came of the last brief."""


class Experiment(ABC):
    """An event-sourced state machine: only `apply` changes it, so a replay rebuilds it."""

    def __init__(self, workspace: Workspace, champion: Policy) -> None:
        contract = workspace.contract
        self.workspace, self.contract, self.objective = workspace, contract, workspace.objective
        worst = (contract.audit.worst_usd or 0.0) if contract.audit_may_cost else 0.0
        self.budget = Budget(contract.limits, worst, contract.audit.concurrency)
        self.champion, self.finished = champion, False
        self.proposer: Proposer | None = None
        # Whether the last rollout failed in an outage.
        self.failing = False

    @abstractmethod
    def apply(self, event: Event) -> None: ...

    @abstractmethod
    def orders(self, most: int) -> list[Order]:
        """Up to `most` rollouts of one variant to start now."""

    @abstractmethod
    def decide(self) -> Iterator[Event]:
        """What follows from the state. Each event is applied before the next is asked for."""

    @abstractmethod
    def health_checks(self, scored: Container[str]) -> list[Order]:
        """Rollouts that should score unless there is an outage, given the seeds that have."""

    @abstractmethod
    def planned_results(self) -> list[Rollout]:
        """Those of the baseline and of any test that is under way."""

    @abstractmethod
    def objection(self) -> str | None:
        """Why the run should halt once, if its first replies suggest a wrong setting."""

    @abstractmethod
    def shortfall(self) -> str | None:
        """Why the run must halt, if an outage has used the budget that a test needs."""
