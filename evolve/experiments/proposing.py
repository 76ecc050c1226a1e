"""The experiments that have a mutator."""

from abc import abstractmethod
from collections.abc import Collection

from evolve.events import records
from evolve.events.records import Member, Rollout
from evolve.experiments.base import PairedExperiment
from evolve.policy import Policy


class ProposingExperiment(PairedExperiment):
    @property
    @abstractmethod
    def parent(self) -> Policy:
        """The policy that the mutator is asked to improve."""

    @property
    @abstractmethod
    def reserved(self) -> int:
        """The rollouts that are saved for the end."""

    @abstractmethod
    def proposals_wanted(self) -> int: ...

    @abstractmethod
    def shown_rollouts(self) -> list[Rollout]:
        """For the mutator: a scored rollout of the parent on each seed that is worth showing."""

    def scored_rollouts(self) -> list[Rollout]:
        """On the search's seeds, of any candidate."""
        return self.shown_rollouts()

    def nearest_rollouts(self) -> list[Rollout]:
        """On each seed that has been run, the one that is most like a rollout of the parent."""
        return self.shown_rollouts()

    @property
    def taken(self) -> Collection[str]:
        """The ids of the proposals that the parent holds."""
        return ()

    @property
    def rollouts_between_calls(self) -> float:
        """The fewest between two calls to a model, while its changes are being tried."""
        return 0

    @property
    def tidying(self) -> bool:
        """Whether the next proposal should be a tidy version of the parent."""
        return False

    def estimate(self, name: str) -> Member:
        return Member(id=name)

    @property
    def supplied(self) -> bool:
        """Whether the mutator may yet give more for this parent."""
        dry = self.proposals.refused_in_a_row >= self.contract.stop.failures_in_a_row
        return not self.proposals.exhausted and self.budget.candidates_left > 0 and not dry

    def _close(self, closed: records.TrialClosed) -> None:
        super()._close(closed)
        self.proven = list(closed.ids) if closed.decision.keep else []

    def _out_of_proposals(self) -> records.SearchEnded:
        proposals = self.proposals
        if self.budget.candidates_left <= 0:
            return records.SearchEnded(reason="`budget.candidates` is used up.", cause="candidates")
        streak = f"The last {proposals.refused_in_a_row} changes were refused."
        reason = proposals.exhausted or f"{streak} {proposals.refusals[-1].reason}"
        return records.SearchEnded(reason=reason, cause="ideas")
