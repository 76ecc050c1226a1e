"""All that an arm knows. It changes only by `apply`, so replaying the ledger rebuilds it."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

from evolve.events import changes, records
from evolve.events.records import Changed, Event, Proposed, Rollout, TrialClosed, TrialOpened
from evolve.loop.budget import Budget
from evolve.loop.observations import Failures, Observations
from evolve.loop.pool import Pool
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.policy import Policy
from evolve.proof.comparison import Comparison
from evolve.proof.pairs import Block
from evolve.proof.plans import FEWEST_PAIRS, Sizes, sizes_of
from evolve.search.screen import Screen
from evolve.search.set_screen import SetScreen
from evolve.search.single_screen import SingleScreen
from evolve.workspace.contract import Keep
from evolve.workspace.loading import Workspace

Placed = Rollout | records.Void | records.Unstarted


@dataclass(frozen=True)
class Setup:
    """`subject` is what `replicate` tests. `rng` seeds this arm, `panel_rng` all runs alike.

    `priority` names the search seeds that the operator has just added. `inherited` has earlier
    KEEPs that no holdout has checked. `first_sizes` are those that a resumed run began with.
    """

    arm: records.ArmName
    workspace: Workspace
    epoch: str
    start: Policy
    replicate: int
    rng: str
    panel_rng: str
    keep: Keep
    subject: Changed | Proposed | None = None
    priority: tuple[str, ...] = ()
    inquiry: records.Inquiry = field(default_factory=records.Inquiry)
    inherited: tuple[Changed, ...] = ()
    first_sizes: Sizes | None = None
    # By mutation, the tests of it that were abandoned. Each was a chance to be lucky.
    cut_short: Mapping[str, int] = field(default_factory=dict)
    # The first release recorded an outage as gaps, and drew them again on resuming.
    forgives_gaps: bool = False

    @property
    def live(self) -> bool:
        """Whether the arm's changes reach the policy files."""
        return self.arm in ("gate", "replicate", "trim")

    @cached_property
    def search(self) -> list[str]:
        return [seed.id for seed in self.workspace.seeds.search]

    @cached_property
    def sizes(self) -> Sizes:
        sizes = sizes_of(self.workspace, self.replicate)
        sizes = replace(sizes, panel=(self.first_sizes or sizes).panel)
        room = min(len(self.priority) + sizes.panel // 2, sizes.search_seeds)
        return replace(sizes, panel=max(sizes.panel, room), sets=self.keep == "sets")

    @cached_property
    def panel(self) -> list[str]:
        """The seeds of an audit. Arms and runs pick the same, so that they share a baseline."""
        drawn = random.Random(self.panel_rng).sample(self.search, self.sizes.panel)
        return sorted(list(dict.fromkeys([*self.priority, *drawn]))[: self.sizes.panel])

    @cached_property
    def checked(self) -> Policy:
        """What the holdout measures the champion against."""
        return changes.without(self.inherited, self.start)

    def screen(self) -> Screen:
        objective, promotion = self.workspace.objective, self.workspace.contract.promotion
        sizes = replace(self.first_sizes or self.sizes, panel=self.sizes.panel)
        if self.keep == "single" or self.arm not in ("gate", "random"):
            pooled = promotion.screen == "pooled"
            return SingleScreen(self.panel, objective, pooled, sizes.rollouts)
        others = sorted(set(self.search) - set(self.panel))
        more = random.Random(self.panel_rng).sample(others, sizes.screened - len(self.panel))
        return SetScreen([*self.panel, *more], objective)


class Trial(NamedTuple):
    opened: TrialOpened
    pairs: Comparison


class ArmState:
    """`proven` names the mutations that have passed a test, and are not yet in the champion."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.objective = setup, setup.workspace.objective
        self.contract = contract = setup.workspace.contract
        worst = (contract.audit.worst_usd or 0.0) if contract.audit_may_cost else 0.0
        self.budget = Budget(contract.budget, worst, contract.audit.concurrency)
        self.pool = Pool(setup.screen())
        self.seen = Observations(self.objective)
        self.failures = Failures(contract.stop.failures_in_a_row)
        self.champion, self.generation = setup.start, 0
        self.changes: list[Changed] = []
        self.inherited = list(setup.inherited)
        # Whether the last rollout failed in an outage.
        self.failing = False
        # Void rollouts since the open test or the holdout began.
        self.void_in_step = 0
        self.baseline_block = Block(list(range(setup.sizes.baseline)))
        self.baseline: records.Baseline | None = None
        self.trial: Trial | None = None
        self.verdicts: list[TrialClosed] = []
        self.proven: list[str] = []
        self.search_ended: str | None = None
        self.holdout: Comparison | None = None
        self.finding: records.Finding | None = None
        self.finished = False
        self._priority_runs: set[tuple[str, str]] = set()

    def apply(self, event: Event) -> None:
        self.budget.apply(event)
        self.pool.apply(event, self.generation)
        match event:
            case Rollout():
                self._observe(event)
            case records.Void():
                self.failing = bool(event.gap)
                self.void_in_step += 1
                self._give_back(event)
            case records.Unstarted():
                self._give_back(event)
            case records.Baseline():
                self.baseline = event
                self.seen.set_level(repeat(1.0), self.baseline_block.results.values())
            case TrialOpened():
                on, self.void_in_step = tuple(event.ids), 0
                sides = self.sides(on)
                self.trial = Trial(event, self._comparison(event.plan, *sides, event.trial, on))
            case TrialClosed():
                self._close(event)
            case Changed():
                self.champion = changes.applied(event, self.champion)
                self.generation += 1
                self.proven = [name for name in self.proven if name != event.id]
                self.inherited = [made for made in self.inherited if made.id != event.id]
                others = [made for made in self.changes if made.id != event.id]
                self.changes = others if event.kind == "revert" else [*others, event]
            case records.SearchEnded():
                self.search_ended = event.reason
            case records.HoldoutOpened():
                self.void_in_step = 0
                self.holdout = self._comparison(event.plan, self.setup.checked, self.champion)
            case records.HoldoutClosed():
                self.finding = event.finding
            case records.ArmFinished():
                self.finished = True
            case records.Resumed() if self.setup.forgives_gaps:
                for gap in self.failures.forgive():
                    settled = gap.purpose == "baseline" and self.baseline
                    if not settled and gap.slot is not None and (block := self._block_of(gap)):
                        block.reopen(gap.slot)

    def sides(self, on: Iterable[str]) -> tuple[Policy, Policy]:
        """The champion without these mutations, and with them."""
        champion, subject = self.champion, self.setup.subject
        if isinstance(subject, Changed):
            return changes.applied(changes.undoing(subject, champion, ""), champion), champion
        added = [subject] if subject else [self.pool.candidates[name].proposed for name in on]
        return champion, changes.combined(added, champion)

    def planned_results(self) -> list[Rollout]:
        """Of the baseline, the open test and the holdout."""
        blocks = (self.baseline_block, self.trial and self.trial.pairs, self.holdout)
        return [rollout for block in blocks if block for rollout in block.results.values()]

    @property
    def noiseless(self) -> bool:
        return not self.seen.noisy and self.seen.repeats >= self.setup.sizes.probes

    @property
    def probing(self) -> bool:
        """Whether it is still unknown if the audit has any noise."""
        known = self.seen.noisy or self.noiseless or self.setup.arm == "measure"
        return not known and self.seen.purposes["probe"] < self.setup.sizes.probes

    @property
    def supplied(self) -> bool:
        """Whether the mutator may yet give more for this champion."""
        dry = self.pool.refused_in_a_row >= self.contract.stop.failures_in_a_row
        return self.may_be_supplied and not dry

    @property
    def may_be_supplied(self) -> bool:
        return not self.pool.exhausted and self.budget.candidates_left > 0

    @property
    def unchecked(self) -> list[str]:
        """The seeds with priority that this champion has not been run on."""
        priority, runs = self.setup.priority, self._priority_runs
        return [seed for seed in priority if (self.champion.hash, seed) not in runs]

    @property
    def room(self) -> int:
        """Rollouts that the search may still start, with those of the last checks set aside."""
        left = self.budget.outlook()[0]
        return left - len(self.setup.priority) - 2 * self.holdout_pairs(self.budget.rollouts + left)

    @property
    def overdrawn(self) -> bool:
        """Forecasts of money and time wobble, so a test may borrow from the holdout's share."""
        wobble = self.holdout_pairs(self.budget.rollouts) / 2
        return self.room < -(wobble + 2 * self.pairs_to_borrow)

    @property
    def pairs_to_borrow(self) -> int:
        """What the last test of a set may take from the holdout, which is no use without it."""
        reserved = self.holdout_pairs(self.budget.rollouts + self.budget.outlook()[0])
        spare = min(reserved // 3, reserved - FEWEST_PAIRS)
        return max(spare, 0) if self.setup.keep == "sets" else 0

    def holdout_pairs(self, rollouts: int) -> int:
        if self.setup.arm in ("never", "replicate"):
            return 0
        return self.setup.sizes.holdout_pairs(rollouts, self.noiseless, len(self.changes) > 1)

    def _comparison(
        self,
        plan: records.Plan,
        before: Policy,
        after: Policy,
        trial: int | None = None,
        on: tuple[str, ...] = (),
    ) -> Comparison:
        purpose: records.Purpose = "trial" if trial else "holdout"
        first = Order(Variant(before), purpose, "", self.generation, trial=trial)
        second = first._replace(variant=Variant(after), on=on)
        stretch = self.contract.seeds_per_mix
        return Comparison(plan, first, second, self.objective, self.setup.epoch, stretch)

    def _observe(self, rollout: Rollout) -> None:
        self.failing = False
        current = rollout.generation == self.generation and rollout.purpose != "holdout"
        self.seen.add(rollout, of_champion=current and not rollout.on)
        self.failures.add(rollout, scored=self.objective.value(rollout.scores) is not None)
        if rollout.slot is not None and (block := self._block_of(rollout)):
            block.put(rollout.slot, rollout)
        if rollout.seed in self.setup.priority:
            self._priority_runs.add((rollout.policy, rollout.seed))
        if rollout.purpose != "holdout":
            self.pool.screen.observe(rollout, current)

    def _give_back(self, rollout: Placed) -> None:
        if rollout.slot is not None and (block := self._block_of(rollout)):
            block.give_back(rollout.slot)

    def _block_of(self, rollout: Placed) -> Block | None:
        if rollout.purpose == "trial":
            current = self.trial and self.trial.opened.trial == rollout.trial
            return self.trial.pairs if self.trial and current else None
        return self.holdout if rollout.purpose == "holdout" else self.baseline_block

    def _close(self, closed: TrialClosed) -> None:
        trial, self.trial = self.trial, None
        self.verdicts.append(closed)
        self.seen.noise_seen |= closed.decision.cause == "noise"
        if trial and closed.decision.keep and closed.ids and not self.setup.subject:
            self.proven = list(closed.ids)
            candidate = [after for _, after in trial.pairs.measured]
            self.seen.new_champion(trial.pairs.plan.weights, candidate)
