"""The experiment behind `evolve compare`: one test of two given variants, which changes nothing."""

import math
from collections.abc import Iterator

from evolve.events import records
from evolve.events.records import Event, SearchEnded, TrialOpened
from evolve.experiments.base import PairedExperiment
from evolve.experiments.setup import ExperimentSetup
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.policy import Policy
from evolve.proof.comparison import Comparison
from evolve.proof.pairs import Block
from evolve.proof.rules import Question
from evolve.proof.two_sided import FIRST_LOOK, TWO_SIDED
from evolve.workspace.loading import Workspace

# The plan lists every pair, and goes in the ledger.
MOST_PAIRS = 20_000


def cases_to_compare_on(workspace: Workspace, inquiry: records.Inquiry) -> list[str]:
    names = workspace.unseen if inquiry.holdout else [seed.id for seed in workspace.seeds.search]
    quoted = set(inquiry.quoted)
    return [name for name in names if name not in quoted]


class PacedComparison(Comparison):
    """A comparison that starts few rollouts beyond its next look, since that may be the last."""

    slots = 1

    def orders(self, most: int) -> list[Order]:
        done = len(self.measured)
        look = next((look.pairs for look in self.plan.looks if look.pairs > done), done)
        ahead = 2 * max(look, done + self.slots) - (self.size - self.unstarted)
        if ahead <= 0 and self.running:
            return []
        return super().orders(min(most, max(math.ceil(ahead / 2), 1)))


class Compare(PairedExperiment):
    """The experiment of `evolve compare`. It has no baseline."""

    def __init__(self, setup: ExperimentSetup) -> None:
        super().__init__(setup)
        self.baseline_block = Block([])

    @property
    def probing(self) -> bool:
        return False

    def _comparison(
        self,
        plan: records.Plan,
        before: Policy,
        after: Policy,
        trial: int | None = None,
        on: tuple[str, ...] = (),
    ) -> Comparison:
        inquiry = self.setup.inquiry
        purpose: records.Purpose = "holdout" if inquiry.holdout else "trial"
        a, b = (Order(Variant(s.policy, s.models), purpose, "", trial=trial) for s in inquiry.sides)
        stretch = self.contract.seeds_per_mix
        pairs = PacedComparison(
            plan, a, b._replace(on=("B",)), self.objective, self.setup.epoch, stretch
        )
        pairs.slots = self.budget.slots
        return pairs

    def _set_aside(self) -> int:
        return min(self.labels.calls, self.contract.budget.rollouts - 2 * FIRST_LOOK)

    def _next_steps(self) -> Iterator[Event]:
        if not self.trial and not self.verdicts:
            yield TrialOpened(trial=1, mutation=None, plan=self._plan())
        elif self.verdicts and not self.search_ended:
            yield SearchEnded(reason=self.verdicts[-1].decision.reason)

    def _plan(self) -> records.Plan:
        """Plan for the whole budget of rollouts.

        If money or time ends first, the last look is then.
        """
        setup = self.setup
        a, b = setup.inquiry.sides
        names = cases_to_compare_on(setup.workspace, setup.inquiry)
        pairs = max((self.contract.budget.rollouts - self.labels.calls) // 2, FIRST_LOOK)
        pairs = min(pairs, MOST_PAIRS)
        question = Question(a.policy.hash, b.policy.hash, names, pairs, self.sizes)
        plan = TWO_SIDED.plan(question, self.rng)
        return plan.model_copy(update={"tolerance": setup.inquiry.tolerance})
