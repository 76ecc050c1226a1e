"""Each proposed change of the ledger, with what became of it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import cast

from evolve.events import records
from evolve.events.statuses import spares, states_after
from evolve.policy import Mutation
from evolve.store.history import History
from evolve.store.ledger import LedgerRow
from evolve.store.run import Run
from evolve.store.trials import Trial

_TYPES = ("proposed", "refused", "screened", "changed")


@dataclass
class Proposal:
    """One change in one arm of one run. `last` is the row that gave it its status.

    `cause` is that of its test's decision. Before a test, it is the status again, or `duplicate`.
    """

    id: str
    last: LedgerRow
    status: str = "screening"
    cause: str = "screening"
    reason: str = ""
    first: LedgerRow | None = None
    screened: records.Screened | None = None
    trials: list[Trial] = field(default_factory=list)
    change: records.Changed | None = None

    @property
    def run(self) -> str:
        return self.last.run

    @property
    def arm(self) -> str:
        return self.last.arm

    @property
    def proposed(self) -> records.Proposed | None:
        """Read only when it is asked for, since a mutation is slow to validate."""
        return cast(records.Proposed, self.first.event) if self.first else None

    @property
    def mutation(self) -> Mutation | None:
        return self.proposed.mutation if self.proposed else None

    @property
    def section(self) -> str:
        if mutation := self.mutation:
            return mutation.label
        if self.change:
            return f"{self.change.surface}.{self.change.section}"
        return self.trials[0].plan.section if self.trials else ""

    @property
    def hypothesis(self) -> str:
        source = self.mutation or self.change
        return source.hypothesis if source else ""

    @property
    def text(self) -> str:
        """What it would put in the policy, or for a refusal what the mutator wrote."""
        if self.proposed:
            return self.proposed.text
        return self.last.event.proposal if isinstance(self.last.event, records.Refused) else ""

    @property
    def passed(self) -> bool:
        """Whether it passed its test. A stop may have left it unwritten, or a holdout undone it."""
        return bool(self.trials) and self.trials[-1].status == "kept"

    @property
    def own_trial(self) -> Trial | None:
        """Its last test, if that was of it alone."""
        return next((trial for trial in self.trials[-1:] if not trial.is_set), None)

    @property
    def set_trial(self) -> Trial | None:
        return next((trial for trial in self.trials[-1:] if trial.is_set), None)

    @property
    def harm(self) -> records.HarmKind | None:
        """The harm for which the search dropped it."""
        return self.screened.harm if self.screened and self.status == "dropped" else None

    @property
    def estimate(self) -> records.Member | None:
        """What the search last made of it, if it was ever tried."""
        found = self.trials[-1].members.get(self.id) if self.trials else None
        moved = self.screened
        if moved and (not found or moved.rollouts > found.rollouts):
            found = records.Member(id=self.id, rollouts=moved.rollouts, gain=moved.gain)
        return found if found and found.rollouts and found.gain is not None else None

    def apply(self, row: LedgerRow, trial: Trial | None = None) -> None:
        self.last = row
        if row.type == "proposed":
            self.first, self.status, self.reason = row, "screening", ""
            return
        if state := states_after(event := row.event).get(self.id):
            self.status, self.reason = state
        match event:
            case records.Refused():
                self.status, self.reason = "refused", event.reason
                self.cause = "duplicate" if event.duplicate else "refused"
            case records.Screened():
                self.screened, self.cause = event, self.status
            case records.TrialOpened() if trial:
                self.trials.append(trial)
                self.status = self.cause = "testing"
            case records.TrialClosed(decision=decision) if trial and trial.is_set:
                self.cause = "screening" if self.status == "screening" else decision.cause
            case records.TrialClosed(decision=decision) if trial:
                self.status, self.reason, self.cause = trial.status, decision.reason, decision.cause
            case records.Changed():
                self.change = self.change or event
                self.cause = self.cause if self.trials else ""
                if row.arm == "trim":
                    self.status, self.reason = "trimmed", f"Removed by the trim {row.run}."


def read_proposals(history: History, runs: Collection[str] | None = None) -> list[Proposal]:
    """Those of some runs, or of all and of `apply` and `revert`, in the order of their ends."""
    tests = (row for run in history.runs.values() if not run.is_compare_or_trim for row in run.rows)
    by_run: dict[str, list[LedgerRow]] = {}
    for rows in (tests, history.rows("mutations", _TYPES)):
        for row in rows:
            if runs is None or row.run in runs:
                by_run.setdefault(row.run, []).append(row)
    ordered = sorted(by_run.items(), key=lambda item: item[1][0].time)
    found = [each for name, rows in ordered for each in _of_one_run(history.runs.get(name), rows)]
    for each in found:
        if each.arm == "replicate" and was_spared(history, history.runs[each.run]):
            each.status, each.cause = "undecided", "spared"
    return found


def was_spared(history: History, run: Run) -> bool:
    """Whether a run of `replicate` left in the policy a change that showed no gain alone."""
    rows = (row for row in history.change_rows if row.type == "changed")
    made = [row.event for row in rows if row.id == run.started.subject and row.time < run.began]
    trial = next(reversed(run.trials("replicate")), None)
    if not (made and trial and trial.decision):
        return False
    return trial.plan.after == run.started.policy.hash and spares(trial.decision, made[-1])


def _of_one_run(run: Run | None, rows: list[LedgerRow]) -> Iterator[Proposal]:
    trials = {(t.arm, t.number): t for arm in run.arms for t in run.trials(arm)} if run else {}
    found: dict[tuple[str, str | int], Proposal] = {}
    for row in sorted(rows, key=lambda row: row.seq):
        trial, names = None, [row.id] if row.type in _TYPES else []
        if row.type in ("trial_opened", "verdict"):
            trial = trials.get((row.arm, row.data["trial"]))
            names = (list(trial.members) or [trial.name]) if trial else []
        for name in names:
            key = row.arm, name or row.line
            found[key] = found.pop(key, Proposal(name, row))
            found[key].apply(row, trial)
    return iter(found.values())
