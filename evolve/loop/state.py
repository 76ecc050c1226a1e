"""All that an arm knows. It changes only by `apply`, so replaying the ledger rebuilds it."""

import random
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal

from evolve.events import changes, records
from evolve.events.records import Changed, Event, Proposed, Rollout, TrialClosed, TrialOpened
from evolve.loop.budget import Budget
from evolve.policy import Policy
from evolve.selection.blocks import Block, PairedBlock
from evolve.selection.fitness import Objective
from evolve.selection.plans import Sizes, sizes_of
from evolve.selection.screen import Screen
from evolve.workspace.contract import Contract

POOL = {"pooled": 12, "single": 3}
# The SD that effects are first thought to have, in SDs of the noise, at a budget of 1,000.
# A larger budget can confirm smaller gains, so it looks for them.
PRIOR = 0.245
PRIOR_POWER = 0.2

Status = Literal[
    "waiting", "screening", "set_aside", "testing", "kept", "rejected", "dropped", "undecided"
]


@dataclass(frozen=True)
class Setup:
    arm: records.ArmName
    contract: Contract
    objective: Objective
    epoch: str
    search: list[str]
    holdout: list[str]
    start: Policy
    replicate: int
    rng: str

    @cached_property
    def sizes(self) -> Sizes:
        return sizes_of(
            self.contract, len(self.search), len(self.holdout), self.objective, self.replicate
        )

    @cached_property
    def panel(self) -> list[str]:
        """The seeds of an audit. The epoch picks them, so that arms and runs share a baseline."""
        return sorted(random.Random(self.epoch).sample(self.search, self.sizes.panel))


@dataclass
class Candidate:
    proposed: Proposed
    generation: int
    status: Status = "waiting"
    reason: str = ""


@dataclass
class Trial:
    opened: TrialOpened
    block: PairedBlock


@dataclass
class Repeats:
    """Tells an audit with no noise by the same policy scoring the same on the same seed."""

    same: int = 0
    differed: bool = False
    first: dict[tuple[str, str], dict[str, float] | None] = field(default_factory=dict)

    def observe(self, rollout: Rollout) -> None:
        if self.differed or rollout.gap:
            return
        if (key := (rollout.policy, rollout.seed)) not in self.first:
            self.first[key] = rollout.scores
        elif self.first[key] == rollout.scores:
            self.same += 1
        else:
            self.differed = True


class ArmState:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        contract = setup.contract
        self.budget = Budget(contract)
        self.champion, self.generation = setup.start, 0
        self.level: float | None = None
        self.changes: list[Changed] = []
        self.candidates: dict[str, Candidate] = {}
        self.waiting: deque[str] = deque()
        self.set_aside: dict[str, None] = {}
        self.refusals: list[records.Refused] = []
        prior = PRIOR * (1000 / setup.sizes.rollouts) ** PRIOR_POWER
        self.screen = Screen(setup.panel, setup.objective, POOL[contract.promotion.screen], prior)
        self.repeats = Repeats()
        self.baseline_block = Block(list(range(setup.sizes.baseline)))
        self.baseline: records.Baseline | None = None
        self.trial: Trial | None = None
        self.verdicts: list[TrialClosed] = []
        self.owed: str | None = None
        self.search_ended: str | None = None
        self.holdout: PairedBlock | None = None
        self.finding: records.Finding | None = None
        self.finished: records.ArmFinished | None = None
        self.worst: dict[str, Rollout] = {}
        self.later: dict[str, list[float]] = {}
        self.purposes: Counter[str] = Counter()
        self.gaps: Counter[str] = Counter()
        self.delivery: Counter[str] = Counter()
        self.exhausted: str | None = None
        self.since_keep = self.fruitless = 0
        self.failed_rollouts: list[Rollout] = []
        self.failed_proposals: list[str] = []
        self._outage: list[Rollout] = []
        self._tested: PairedBlock | None = None

    def apply(self, event: Event) -> None:
        self.budget.apply(event)
        match event:
            case Rollout():
                self._observe(event)
            case Proposed():
                self.candidates[event.id] = Candidate(event, self.generation)
                self.waiting.append(event.id)
                self.failed_proposals, self.fruitless = [], 0
            case records.Refused():
                self.refusals.append(event)
                # Once the mutator has shown that it works, refusals mean that it has run dry.
                if event.counted and (event.duplicate or self.candidates):
                    self.fruitless += 1
                elif event.counted:
                    self.failed_proposals.append(event.reason)
            case records.Answered():
                self.exhausted = event.exhausted
                self.failed_proposals += [event.error] if event.error else []
            case records.Screened():
                self._move(
                    event.id,
                    "waiting" if event.status == "recalled" else event.status,
                    event.reason,
                )
            case records.Baseline():
                self.baseline = event
                self.level = self._mean_goal(
                    [(1.0, r) for r in self.baseline_block.results.values()]
                )
            case TrialOpened():
                self.trial = Trial(event, PairedBlock(event.plan))
                if event.mutation in self.candidates:
                    self.candidates[event.mutation].status = "testing"
            case TrialClosed():
                self._close(event)
            case Changed():
                self._change(event)
            case records.SearchEnded():
                self.search_ended = event.reason
            case records.HoldoutOpened():
                self.holdout = PairedBlock(event.plan)
            case records.HoldoutClosed():
                self.finding = event.finding
            case records.ArmFinished():
                self.finished = event
            case records.Resumed():
                self._forget_outage()
        while self.waiting and len(self.screen.alive) < self.screen.size:
            self.screen.admit(name := self.waiting.popleft())
            self.candidates[name].status = "screening"

    @property
    def noiseless(self) -> bool:
        return not self.repeats.differed and self.repeats.same >= self.setup.sizes.probes

    @property
    def screening(self) -> list[str]:
        return [name for name in self.screen.alive if self.candidates[name].status == "screening"]

    @property
    def kept(self) -> list[str]:
        """The kept mutations that the champion still holds, in order."""
        return [change.id for change in self.changes if changes.stands(change, self.champion)]

    def _observe(self, rollout: Rollout) -> None:
        value = self.setup.objective.value(rollout.scores)
        self.purposes[rollout.purpose] += 1
        if rollout.gap:
            self.gaps[rollout.gap] += 1
        if rollout.delivery:
            self.delivery[rollout.delivery] += 1
        if value is not None:
            self.failed_rollouts = []
        elif not rollout.reused:
            self.failed_rollouts.append(rollout)
            if self._outage:
                self._outage.append(rollout)
            elif len(self.failed_rollouts) >= self.setup.contract.stop.failures_in_a_row:
                self._outage = list(self.failed_rollouts)
        if rollout.slot is not None and (block := self._block_of(rollout)):
            block.put(rollout.slot, rollout)
        if rollout.purpose == "holdout":
            return
        self.repeats.observe(rollout)
        if rollout.generation == self.generation:
            self.screen.observe(
                rollout.seed, rollout.on, rollout.scores, rollout.purpose == "screen"
            )
            if not rollout.on:
                self._note_if_worst(rollout)
        if rollout.purpose == "trial" and not rollout.on and value is not None:
            self.later.setdefault(rollout.seed, []).append(value)

    def _forget_outage(self) -> None:
        """The gaps that halted the run are drawn again, unless they were all a candidate's own."""
        if any(
            not r.on and (r.purpose != "holdout" or (r.slot or 0) % 2 == 0) for r in self._outage
        ):
            for rollout in self._outage:
                settled = rollout.purpose == "baseline" and self.baseline
                block = None if settled or not rollout.gap else self._block_of(rollout)
                if block and rollout.slot is not None:
                    block.reopen(rollout.slot)
        self.failed_rollouts, self.failed_proposals, self._outage = [], [], []

    def _block_of(self, rollout: Rollout) -> Block | None:
        if rollout.purpose == "trial":
            current = self.trial and self.trial.opened.trial == rollout.trial
            return self.trial.block if self.trial and current else None
        return self.holdout if rollout.purpose == "holdout" else self.baseline_block

    def _note_if_worst(self, rollout: Rollout) -> None:
        value, known = self.setup.objective.value, self.worst.get(rollout.seed)
        new, old = value(rollout.scores), value(known.scores) if known else None
        if new is not None and (old is None or new <= old):
            self.worst[rollout.seed] = rollout

    def _close(self, closed: TrialClosed) -> None:
        self._tested, self.trial = self.trial.block if self.trial else None, None
        self.verdicts.append(closed)
        self.repeats.differed |= closed.decision.cause == "noise"
        if (name := closed.mutation) is None or name not in self.candidates:
            return
        if closed.decision.cause == "noise":
            self.candidates[name].status = "screening"
        elif closed.decision.keep:
            self.owed = name
            self.screen.absorb(name)
            self._move(name, "kept", closed.decision.reason)
        else:
            self._move(name, "rejected", closed.decision.reason)

    def _change(self, change: Changed) -> None:
        self.champion = changes.applied(change, self.champion)
        self.generation += 1
        if change.kind == "revert":
            self.changes = [made for made in self.changes if made.id != change.id]
            return
        self.changes.append(change)
        self.owed, self.since_keep, self.worst = None, 0, {}
        if self._tested:
            tested = zip(self._tested.plan.weights, self._tested.measured, strict=False)
            self.level = self._mean_goal([(weight, after) for weight, (_, after) in tested])
            for _, after in self._tested.measured:
                self._note_if_worst(after)

    def _move(self, name: str, status: Status, reason: str) -> None:
        candidate = self.candidates[name]
        self.since_keep += status in ("set_aside", "dropped", "rejected") and not candidate.reason
        if candidate.status == "waiting":
            self.waiting.remove(name)
        self.set_aside.pop(name, None)
        self.screen.retire(name)
        candidate.status, candidate.reason = status, reason
        if status == "waiting":
            self.waiting.append(name)
        elif status == "set_aside":
            self.set_aside[name] = None

    def _mean_goal(self, weighted: list[tuple[float, Rollout]]) -> float | None:
        values = [
            (w, v) for w, r in weighted if (v := self.setup.objective.value(r.scores)) is not None
        ]
        return fmean([v for _, v in values], [w for w, _ in values]) if values else None
