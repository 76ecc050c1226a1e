"""The typed view of a stored run, one arm at a time. Reports and `verify` read a run here."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import cast

from evolve.events import records
from evolve.events.records import ArmFinished, Baseline, Finding, Rollout, Spent
from evolve.policy import Policy
from evolve.store.history import History
from evolve.store.ledger import LedgerRow
from evolve.store.proposals import Proposal, read_proposals
from evolve.store.run import Run
from evolve.store.trials import Trial

# The old policy's rollout and the new one's, on one case.
type Pair = tuple[Rollout, Rollout]


@dataclass
class StoredArm:
    """One arm of a stored run. Each part is loaded lazily."""

    history: History
    run: Run
    name: str

    @property
    def finished(self) -> ArmFinished | None:
        return self.run.finished.get(self.name)

    @property
    def finding(self) -> Finding | None:
        return self.run.finding(self.name)

    @property
    def ended(self) -> records.SearchEnded | None:
        return next(iter(self.run.events(records.SearchEnded, self.name)), None)

    @property
    def trials(self) -> list[Trial]:
        return self.run.trials(self.name)

    @property
    def unchecked_labels(self) -> list[str]:
        """Those that its last good news could not vouch for."""
        if any(look.arm == self.name for look in self.run.rows if look.type == "holdout_opened"):
            looks = self.run.events(records.HoldoutClosed, self.name)
            return looks[-1].unchecked if looks else []
        tests = self.run.events(records.TrialClosed, self.name)
        passed = [each for each in tests if each.decision.keep] or tests
        return passed[-1].unchecked if passed else []

    @property
    def champion(self) -> Policy:
        return self.finished.champion if self.finished else self.run.started.policy

    @cached_property
    def proposals(self) -> list[Proposal]:
        every = read_proposals(self.history, [self.run.id])
        return [proposal for proposal in every if proposal.arm == self.name]

    @cached_property
    def baseline(self) -> Baseline | None:
        own = (self.run.id, self.name)
        rows = [row for row in self.history.rows("baseline") if (row.run, row.arm) == own]
        return cast(Baseline, rows[-1].event) if rows else None

    @cached_property
    def spent(self) -> Spent:
        if self.finished:
            return self.finished.spent
        unpriced = sum(bool(row.data.get("unpriced")) for row in self._rows)
        return Spent.model_validate(self.history.used(self.run, self.name) | {"unpriced": unpriced})

    def rollouts(self, purpose: records.Purpose | None = None) -> list[Rollout]:
        rows = (row for row in self._rows if purpose in (None, row.data.get("purpose")))
        return [cast(Rollout, row.event) for row in rows]

    def rollouts_before(self, seq: int) -> list[Rollout]:
        return [cast(Rollout, row.event) for row in self._rows if row.seq < seq]

    @cached_property
    def tuning_rollouts(self) -> list[Rollout]:
        """The rollouts that may be shown. Holdout cases must not shape later proposals."""
        return [rollout for rollout in self.rollouts() if rollout.purpose != "holdout"]

    def pairs(self, trial: Trial) -> list[Pair]:
        """A test's pairs in their planned order, as far as its decision counted them."""
        slots = self._slots(trial.number)
        whole = takewhile(lambda at: at in slots and at + 1 in slots, count(0, 2))
        pairs = [(slots[at], slots[at + 1]) for at in whole]
        return pairs[: trial.decision.pairs] if trial.decision else pairs

    @cached_property
    def holdout_pairs(self) -> list[Pair]:
        """Those of `finding`: of a look of its own, or else of the last test that was passed."""
        if opened := self.run.events(records.HoldoutOpened, self.name):
            slots, planned = self._slots(None), range(0, 2 * len(opened[0].plan.seeds), 2)
            return [(slots[at], slots[at + 1]) for at in planned if {at, at + 1} <= slots.keys()]
        passed = [trial for trial in self.trials if trial.proof]
        return self.pairs(passed[-1])[: passed[-1].plan.holdout_pairs] if passed else []

    @cached_property
    def _rows(self) -> list[LedgerRow]:
        return list(self.history.rollout_rows(self.run.id, self.name))

    @cached_property
    def _rows_by_test(self) -> dict[int | None, list[LedgerRow]]:
        """A look at the holdout that is no part of a test has no number."""
        found: dict[int | None, list[LedgerRow]] = {}
        for row in self._rows:
            if (trial := row.data.get("trial")) or row.data.get("purpose") == "holdout":
                found.setdefault(trial, []).append(row)
        return found

    def _slots(self, trial: int | None) -> dict[int, Rollout]:
        """A slot is filled again only after a gap, so its first scored rollout counts."""
        slots: dict[int, Rollout] = {}
        for rollout in (cast(Rollout, row.event) for row in self._rows_by_test.get(trial, ())):
            if rollout.slot is not None and (rollout.slot not in slots or slots[rollout.slot].gap):
                slots[rollout.slot] = rollout
        return slots


def main_arm(history: History, run: Run) -> StoredArm:
    """The arm to report for a run: its last, or the one that is under way."""
    name = next((name for name in run.arms if name not in run.finished), run.arms[-1])
    return StoredArm(history, run, name)
