"""Two variants, run in pairs on the seeds of a plan."""

from collections.abc import Sequence

from evolve.events.records import Decision, Plan
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.proof.contributions import Measured
from evolve.proof.gate import Evidence
from evolve.proof.pairs import PairedBlock
from evolve.proof.rulebook import TESTS
from evolve.workspace.rubric import Objective


class Comparison(PairedBlock):
    """A paired test that is under way. `before` and `after` are its orders, less seed and slot."""

    def __init__(
        self,
        plan: Plan,
        before: Order,
        after: Order,
        objective: Objective,
        epoch: str,
        stretch: int = 1,
    ) -> None:
        super().__init__(plan, stretch)
        self.sides, self._objective, self._epoch = (before, after), objective, epoch
        self._undecided = 0
        self.verdict: Decision | None = None
        # The pairs of the test that this one completes, if its rule judges both together.
        self.earlier: Sequence[Measured] = ()

    @property
    def control(self) -> Variant:
        return self.sides[0].variant

    def orders(self, most: int) -> list[Order]:
        """Up to `most` rollouts of one variant to start now."""
        return [] if self.verdict else [self._order(slot) for slot in self.take(most)]

    def _order(self, slot: int) -> Order:
        order = self.sides[slot % 2]._replace(seed=self.seeds[slot // 2], slot=slot)
        return order._replace(purpose="holdout") if slot // 2 < self.plan.holdout_pairs else order

    def evidence(self, *, in_order: bool = True) -> Evidence:
        pairs = self.measured if in_order else [*self.earlier, *self.whole_pairs()]
        return Evidence(self.plan, pairs, self._objective, self._epoch)

    @property
    def decided(self) -> bool:
        """Whether `decision` is about to give one."""
        rule = TESTS[self.plan.rule]
        return bool(self.verdict or rule.first_verdict(self.evidence(), self._undecided))

    def decision(self) -> Decision | None:
        """What the plan's rule makes of the pairs that are in."""
        rule, evidence = TESTS[self.plan.rule], self.evidence()
        undecided, self._undecided = self._undecided, len(self.measured)
        self.verdict = self.verdict or rule.first_verdict(evidence, undecided)
        return self.verdict
