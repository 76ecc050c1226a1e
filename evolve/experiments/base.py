"""What the experiments share: a baseline, paired tests, changes of the champion, a summary."""

import math
import random
from abc import abstractmethod
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from evolve.diagnosis.flaws import FIRST_REPLIES, objection_to
from evolve.engine.experiment import Experiment
from evolve.events import changes, records
from evolve.events.records import Changed, Decision, Event, Member, Rollout, TrialOpened
from evolve.experiments.label_guard import LabelGuard
from evolve.experiments.observations import Observations
from evolve.experiments.proposals import Proposals
from evolve.experiments.setup import ExperimentSetup
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.policy import Policy
from evolve.proof import statistics
from evolve.proof.comparison import Comparison
from evolve.proof.gate import Evidence
from evolve.proof.holdout import HOLDOUT
from evolve.proof.pairs import Block
from evolve.proof.rulebook import HOLDOUTS, TESTS
from evolve.proof.rules import Question, Rule
from evolve.proof.verdicts import GOOD_NEWS, final_decision, final_finding, unless_misleading

Placed = Rollout | records.Void | records.Unstarted
# The run halts if the budget ends while an outage has taken more than this share of a test.
MOST_MISSING = 1 / 5


class OpenTrial(NamedTuple):
    opened: TrialOpened
    pairs: Comparison


class PairedExperiment(Experiment):
    """The base of all experiments. A subclass says what to screen and what to test.

    `tests` has the evidence of each verdict. `proven` names the mutations that have passed a test,
    and are not yet in the champion.
    """

    # Whether its changes reach the policy files.
    live = False

    def __init__(self, setup: ExperimentSetup) -> None:
        super().__init__(setup.workspace, setup.start)
        self.setup, self.sizes, self.rng = setup, setup.sizes, random.Random(f"{setup.rng} 0")
        self.proposals, self.seen = Proposals(), Observations(self.objective)
        self.labels = LabelGuard(setup, self.budget, self.seen)
        self.generation = 0
        self.changes: list[Changed] = []
        self.baseline_block = Block(list(range(setup.sizes.baseline)))
        self.baseline: records.Baseline | None = None
        self.trial: OpenTrial | None = None
        self.verdicts: list[records.TrialClosed] = []
        self.tests: list[Evidence] = []
        self.proven: list[str] = []
        self.search_ended: str | None = None
        self.holdout: Comparison | None = None
        self.finding: records.Finding | None = None
        self._void_in_test = self._probes_under_way = 0

    def apply(self, event: Event) -> None:
        self.budget.apply(event)
        self.proposals.apply(event)
        if isinstance(event, Placed) and event.purpose == "probe":
            self._probes_under_way = max(self._probes_under_way - 1, 0)
        match event:
            case Rollout():
                self.failing = False
                self.seen.add(event)
                self.labels.add(event)
                if event.slot is not None and (block := self._block_of(event)):
                    block.put(event.slot, event)
            case records.Void():
                self.failing = bool(event.gap)
                self._void_in_test += 1
                self._give_back(event)
            case records.Unstarted():
                self._give_back(event)
            case records.Resumed():
                self.rng.seed(f"{self.setup.rng} {self.budget.rollouts}")
            case records.Baseline():
                self.baseline = event
            case TrialOpened():
                self._void_in_test, sides = 0, self.sides(event.ids)
                pairs = self._comparison(event.plan, *sides, event.trial, tuple(event.ids))
                self.trial = OpenTrial(event, pairs)
            case records.TrialClosed():
                self._close(event)
            case Changed():
                self.champion = changes.applied(event, self.champion)
                self.generation += 1
                self.proven = [name for name in self.proven if name != event.id]
                others = [made for made in self.changes if made.id != event.id]
                self.changes = others if event.kind == "revert" else [*others, event]
            case records.SearchEnded():
                self.search_ended = event.reason
            case records.HoldoutOpened():
                self._void_in_test = 0
                self.holdout = self._comparison(event.plan, self.setup.start, self.champion)
            case records.HoldoutClosed():
                self.finding = event.finding
            case records.ArmFinished():
                self.finished = True

    def orders(self, most: int) -> list[Order]:
        panel, champion = self.setup.panel, Variant(self.champion)
        if for_labels := self.labels.orders():
            return for_labels
        if self.holdout and not self.finding:
            return self.holdout.orders(most)
        if not self.baseline and (slots := self.baseline_block.take(most)):
            return [Order(champion, "baseline", panel[s % len(panel)], slot=s) for s in slots]
        probes = self.seen.purposes["probe"] + self._probes_under_way
        if self.probing and not self.search_ended and probes < self.sizes.probes:
            self._probes_under_way += 1
            return [Order(champion, "probe", panel[probes % len(panel)], self.generation)]
        if self.trial:
            return [] if self.overdrawn else self.trial.pairs.orders(most)
        return self._other_orders(most)

    def decide(self) -> Iterator[Event]:
        yield from self._close_the_baseline()
        yield from self._close_the_test()
        yield from self._keep()
        yield from self._next_steps()
        yield from self._close_the_holdout()
        yield from self._keep()
        busy = self.trial or self.budget.running or self.budget.asking is not None
        busy = busy or self.labels.busy
        if self.search_ended and not busy and (self.finding or not self.holdout):
            yield from self._finish()

    def health_checks(self, scored: Container[str]) -> list[Order]:
        """Rollouts of the control policy, on seeds where it has scored before."""
        pairs = self.holdout or (self.trial and self.trial.pairs)
        variant = pairs.control if pairs else Variant(self.champion)
        at_hand = list(dict.fromkeys(pairs.seeds)) if pairs else self.setup.panel
        seeds = [seed for seed in at_hand if seed in scored] or at_hand[::-1]
        return [Order(variant, "check", seed) for seed in seeds]

    def planned_results(self) -> list[Rollout]:
        blocks = (self.baseline_block, self.trial and self.trial.pairs, self.holdout)
        return [rollout for block in blocks if block for rollout in block.results.values()]

    def objection(self) -> str | None:
        first = self.seen.first
        enough = len(first) == FIRST_REPLIES or bool(self.baseline and first)
        return objection_to(first, self.workspace.expected) if enough else None

    def shortfall(self) -> str | None:
        block, what = (self.trial.pairs, "test") if self.trial else (self.holdout, "last test")
        if not block or self.budget.running or self.finding:
            return None
        if min(self._void_in_test, block.unstarted) <= MOST_MISSING * block.size:
            return None
        if not (self.budget.stalled or self.overdrawn) or (self.trial and block.decided):
            return None
        return (
            f"An outage has left too little of `budget.{self.budget.remaining()[1]}` to finish "
            f"the {what}, which needs {block.unstarted:,} more calls. Raise it and run again. "
            f"If you run again without raising it, the {what} is decided on the scores that "
            "it has."
        )

    def sides(self, on: Iterable[str]) -> tuple[Policy, Policy]:
        """The champion without these mutations, and with them."""
        added = [self.proposals.by_id[name] for name in on]
        return self.champion, changes.combined(added, self.champion)

    def side_with(self, on: Sequence[str]) -> Order:
        """For the guard on labels: the champion with these mutations."""
        return Order(Variant(self.sides(on)[1]), "labels", "", self.generation, tuple(on))

    @property
    def noiseless(self) -> bool:
        return not self.seen.noisy and self.seen.repeats >= self.sizes.probes

    @property
    def probing(self) -> bool:
        """Whether it is still unknown if the audit has any noise."""
        known = self.seen.noisy or self.noiseless
        return not known and self.seen.purposes["probe"] < self.sizes.probes

    @property
    def room(self) -> int:
        """Rollouts that may still start, with those of the last checks set aside."""
        return self.budget.remaining()[0] - self._set_aside()

    @property
    def overdrawn(self) -> bool:
        """Whether a test has used over a quarter of the reserve, which it may borrow from."""
        return bool(self.trial) and self.room < -self._set_aside() / 4

    @abstractmethod
    def _next_steps(self) -> Iterator[Event]:
        """Open the next test, or end the search."""

    def _other_orders(self, most: int) -> list[Order]:
        """Rollouts that belong to no plan."""
        return []

    def _set_aside(self) -> int:
        return 0

    def _out_of_budget(self) -> records.SearchEnded:
        binding = self.budget.remaining()[1]
        reason = f"`budget.{binding}` has no room for another test."
        return records.SearchEnded(reason=reason, cause="budget")

    def question(self, members: Sequence[Member], seeds: Sequence[str], pairs: int) -> Question:
        names = [member.id for member in members]
        before, after = self.sides(names)
        return Question(
            before.hash,
            after.hash,
            seeds,
            pairs,
            self.sizes,
            sections=[self._section(name) for name in names],
            margin=self.contract.promotion.margin,
            one_pass=self.noiseless,
        )

    def _section(self, name: str) -> str:
        return self.proposals.by_id[name].mutation.label

    def opening(
        self, rule: Rule[Decision], question: Question, members: Sequence[Member]
    ) -> TrialOpened:
        return TrialOpened(
            trial=len(self.verdicts) + 1,
            mutation=members[0].id if len(members) == 1 else None,
            members=list(members),
            plan=rule.plan(question, self.rng),
        )

    def last_look(self) -> records.HoldoutOpened:
        """Open a holdout test of the champion against the starting policy."""
        left, seeds = self.budget.remaining()[0], self.setup.holdout
        # Budget that was left unused goes to the holdout, up to twice its share.
        wanted = self.sizes.holdout_pairs(2 * (self.budget.rollouts + left), self.noiseless)
        pairs = min(left // 2, max(wanted, len(seeds)))
        question = Question(self.setup.start.hash, self.champion.hash, seeds, pairs, self.sizes)
        return records.HoldoutOpened(plan=HOLDOUT.plan(question, self.rng))

    def _close_the_baseline(self) -> Iterator[Event]:
        block = self.baseline_block
        waiting = len(block.results) < block.size and not self.budget.stalled
        if self.baseline or waiting or not block.size:
            return
        rollouts = list(block.results.values())
        count, priced = max(len(rollouts), 1), not any(r.unpriced for r in rollouts)
        usd = math.fsum(usd for r in rollouts for usd in (r.usd or {}).values())
        yield records.Baseline(
            policy=self.setup.start.hash,
            audits=self.contract.baseline,
            reused=any(r.reused for r in rollouts),
            rollouts=len(rollouts),
            dimensions=statistics.spreads(rollouts, self.objective),
            rollout_seconds=sum(r.seconds for r in rollouts) / count,
            rollout_usd=usd / count if priced else None,
        )

    def _close_the_test(self) -> Iterator[Event]:
        if not self.trial:
            return
        opened, pairs = self.trial
        decision = pairs.decision()
        if not decision and not pairs.running and (self.overdrawn or self.budget.stalled):
            binding = self.budget.remaining()[1]
            reason = f"`budget.{binding}` ran out before the test could decide."
            decision = TESTS[pairs.plan.rule].cut_short(pairs.evidence(), reason)
        decision = decision and unless_misleading(decision, pairs.evidence())
        if decision and (
            labels := self.labels.check(*pairs.sides, draw=decision.cause in GOOD_NEWS)
        ):
            yield records.TrialClosed(
                trial=opened.trial,
                mutation=opened.mutation,
                members=[member.id for member in opened.members],
                decision=final_decision(decision, labels.falls, self.objective),
                unchecked=list(labels.unchecked),
            )

    def _keep(self) -> Iterator[Changed]:
        """The changes that bring the champion in line with the verdicts."""
        for name in list(self.proven):
            proposed, size = self.proposals.by_id[name], len(self.verdicts[-1].ids)
            yield changes.making(proposed, self.champion, "keep", self.live, size)
        while self.finding and self.finding.verdict == "reverted" and self.changes:
            yield changes.undoing(self.changes[-1], self.champion, self.finding.reason)

    def _close_the_holdout(self) -> Iterator[Event]:
        if not (pairs := self.holdout) or self.finding or pairs.running:
            return
        if self.labels.busy or (pairs.unstarted and not self.budget.stalled):
            return
        found = HOLDOUTS[pairs.plan.rule].decide(pairs.evidence(in_order=False))
        stands = bool(self.live and found and found.verdict in ("confirmed", "unconfirmed"))
        if found and (labels := self.labels.check(*pairs.sides, draw=stands)):
            found = final_finding(found, pairs.plan, labels.falls, self.objective)
            yield records.HoldoutClosed(finding=found, unchecked=list(labels.unchecked))

    def _finish(self) -> Iterator[Event]:
        yield self._summary()

    def _summary(self) -> records.ArmFinished:
        return records.ArmFinished(
            verdict=self.finding.verdict if self.finding else "unchanged",
            reason=self.finding.reason if self.finding else self.search_ended or "",
            champion=self.champion,
            kept=[change.id for change in self.changes if changes.stands(change, self.champion)],
            holdout=self.finding,
            noise=None,
            spent=self.budget.spent(),
            gaps=dict(self.seen.gaps),
            delivery=dict(self.seen.delivery),
        )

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

    def _give_back(self, rollout: Placed) -> None:
        if rollout.slot is not None and (block := self._block_of(rollout)):
            block.give_back(rollout.slot)

    def _block_of(self, rollout: Placed) -> Block | None:
        if rollout.trial:
            current = self.trial and self.trial.opened.trial == rollout.trial
            return self.trial.pairs if self.trial and current else None
        return self.holdout if rollout.purpose == "holdout" else self.baseline_block

    def _close(self, closed: records.TrialClosed) -> None:
        if self.trial:
            evidence = self.trial.pairs.evidence()
            self.tests.append(
                replace(evidence, measured=evidence.measured[: closed.decision.pairs])
            )
        self.trial = None
        self.verdicts.append(closed)
