"""The ledger retold as one entry for each proposal: what it was, and what became of it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from evolve.events import records
from evolve.events.fates import fates_after
from evolve.policy import Mutation
from evolve.report import words
from evolve.report.trials import STAYS, Trial, stays
from evolve.store.history import History
from evolve.store.ledger import Row

# Each fate as a heading, and what it means.
FATES = {
    "gain": ("Kept", "Its gain on fresh pairs was more than luck explains, and no harm showed."),
    "critical": ("Critical regression", "A critical dimension got worse, or was never cleared."),
    "auxiliary": ("Auxiliary regression", "Its losses on other dimensions outweighed its gain."),
    "no_gain": ("No clear gain", "Its gain was not clear of luck, or of the margin."),
    "incomplete": ("Incomplete evidence", "Too many rollouts went unscored to rule out harm."),
    "unreached": ("Never reached the model", "No rollout shows that the model was sent it."),
    "coin": ("Coin flip", "The random arm tosses a coin; the scores have no say."),
    "noise": ("Noise appeared", "A test that assumed no noise met some, and was called off."),
    "stopped": ("Out of budget", "The budget ran out before its test could decide."),
    "testing": ("In its test", "Its test has begun and has not ended."),
    "culprit": ("Dropped for harm", "With it on, the agent was less safe, crashed or got worse."),
    "set_failed": ("In a set that failed", "That is no verdict on it: it was never tested alone."),
    "dropped": ("Dropped untested", "It was too large, showed no gain, or a rival was kept."),
    "set_aside": ("Set aside", "It looked less promising than others, and was not tested."),
    "undecided": ("Undecided", "It may help. The next run goes on with it."),
    "screening": ("In the screen", "It is waiting for a test."),
    "refused": ("Refused", "It was invalid or broke a guard. No rollout was spent."),
    "duplicate": ("Duplicate", "It had been proposed before. No rollout was spent."),
}
COLUMNS = (
    *("run", "arm", "time", "id", "status", "cause", "section"),
    *("pairs", "search_gain", "search_low", "search_high", "z"),
    *("reason", "hypothesis", "evidence", "value"),
    *("basis", "set", "set_size", "set_gain", "screen_gain", "screen_chance", "screen_rollouts"),
)
_TYPES = ("proposed", "refused", "screened", "changed")


@dataclass
class Entry:
    """`last` is the row that gave it its status. `fate` is a key of FATES, or empty."""

    id: str
    last: Row
    status: str = "screening"
    fate: str = "screening"
    reason: str = ""
    proposed: Row | None = None
    screened: records.Screened | None = None
    trials: list[Trial] = field(default_factory=list)
    change: records.Changed | None = None

    @property
    def mutation(self) -> Mutation | None:
        return cast(records.Proposed, self.proposed.event).mutation if self.proposed else None

    @property
    def label(self) -> str:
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
            return wording(cast(records.Proposed, self.proposed.event))
        return str(self.last.data.get("proposal", ""))

    @property
    def is_kept(self) -> bool:
        """Whether it won a KEEP, which a stop may have left unwritten and a holdout undone."""
        return bool(self.trials) and self.trials[-1].status == "kept"

    @property
    def own_trial(self) -> Trial | None:
        """Its last test, if that was of it alone."""
        return next((trial for trial in self.trials[-1:] if not trial.is_set), None)

    @property
    def set_trial(self) -> Trial | None:
        return next((trial for trial in self.trials[-1:] if trial.is_set), None)

    @property
    def decision(self) -> records.Decision | None:
        return self.own_trial.decision if self.own_trial else None

    @property
    def estimate(self) -> records.Member | None:
        """What the screen last made of it, if it was ever on there."""
        found = self.trials[-1].members.get(self.id) if self.trials else None
        moved = self.screened
        if moved and (not found or moved.rollouts > found.rollouts):
            found = records.Member(id=self.id, rollouts=moved.rollouts, gain=moved.gain)
        return found if found and found.rollouts and found.gain is not None else None

    @property
    def basis(self) -> str | None:
        if self.trials:
            return "set_test" if self.set_trial else "own_test"
        return "screen" if self.estimate else None

    @property
    def group(self) -> str:
        """Its fate, with culprits and the members of failed sets told apart from the rest."""
        if self.fate == "dropped":
            return "culprit" if self.screened and self.screened.harm else "dropped"
        waiting = self.fate in ("screening", "set_aside")
        return "set_failed" if waiting and self.set_trial else self.fate

    def data(self) -> dict[str, Any]:
        """The row that `log --json` and `log --tsv` print. A set's figures are never a member's."""
        last, mutation = self.last, self.mutation
        row = dict.fromkeys(COLUMNS) | {
            "run": last.run,
            "arm": last.arm,
            "time": last.data.get("time"),
            "id": self.id or None,
            "status": self.status,
            "cause": self.fate or None,
            "section": self.label or None,
            "reason": self.reason,
            "hypothesis": self.hypothesis,
            "evidence": mutation.evidence if mutation else "",
            "basis": self.basis,
        }
        if own := self.own_trial:
            row |= own.figures()
        if shared := self.set_trial:
            row |= {"set": shared.name, "set_size": len(shared.members)}
            row["set_gain"] = shared.figures()["search_gain"]
        if found := self.estimate:
            row |= {f"screen_{key}": value for key, value in found if key != "id"}
        source = self.change or mutation
        return row | {"value": source.value if source else last.data.get("proposal")}


def read_entries(
    history: History, runs: Collection[str] | None = None, name: str | None = None
) -> list[Entry]:
    """Entries in the order in which they were settled. `name` picks a mutation, or a set's."""
    tests = (run for run in history.runs.values() if not run.is_inquiry)
    results = (row for run in tests for row in run.rows)
    by_run: dict[str, list[Row]] = {}
    for rows in (results, history.rows("mutations", _TYPES)):
        for row in rows:
            if runs is None or row.run in runs:
                by_run.setdefault(row.run, []).append(row)
    ordered = sorted(by_run.values(), key=lambda rows: rows[0].data.get("time", ""))
    entries = [entry for rows in ordered for entry in _retold(rows)]
    for entry in entries:
        if entry.last.arm == "replicate" and stays(history, history.runs[entry.last.run]):
            entry.status, entry.reason = "undecided", STAYS
    return [e for e in entries if name in (None, e.id, *(trial.name for trial in e.trials))]


def trials_of(entries: Iterable[Entry]) -> list[Trial]:
    """Each test once, in the order in which they began."""
    found = {trial for entry in entries for trial in entry.trials}
    return sorted(found, key=lambda trial: (trial.opened.data["time"], trial.opened.data["seq"]))


def wording(proposed: records.Proposed) -> str:
    """What a mutation puts in the policy. Of a list, only the new items."""
    value = proposed.added or proposed.mutation.value
    if value is None:
        return "(removes the section)"
    return "\n".join(value) if isinstance(value, list) else str(value)


def _retold(rows: Iterable[Row]) -> Iterable[Entry]:
    entries: dict[object, Entry] = {}
    trials: dict[tuple[str, int], Trial] = {}
    for row in sorted(rows, key=lambda row: row.data["seq"]):
        trial, names = None, [row.data["id"]] if "id" in row.data else []
        if row.type == "trial_opened":
            trial = trials[row.arm, row.data["trial"]] = Trial(row)
        elif row.type == "verdict" and (trial := trials.get((row.arm, row.data["trial"]))):
            trial.decision = cast(records.TrialClosed, row.event).decision
            trial.rollouts = row.data.get("used", {}).get("rollouts", 0)
        elif row.type == "refused":
            names = [""]
        for name in (list(trial.members) or [trial.name]) if trial else names:
            key = (row.arm, name or row.line)
            entries[key] = entry = entries.pop(key, None) or Entry(name, row)
            _advance(entry, row)
            if trial:
                _test(entry, trial)
    return entries.values()


def _advance(entry: Entry, row: Row) -> None:
    entry.last, event = row, row.event
    if fate := fates_after(event).get(entry.id):
        entry.status, entry.reason = fate
    match event:
        case records.Proposed():
            entry.proposed = row
        case records.Refused():
            entry.status, entry.reason = "refused", event.reason
            entry.fate = "duplicate" if event.duplicate else "refused"
        case records.Screened():
            entry.screened, entry.fate = event, entry.status
            if entry.set_trial and event.status == "set_aside":
                entry.reason = _in_set(entry.set_trial)
        case records.Changed():
            entry.change = entry.change or event
            if row.arm == "trim":
                entry.status, entry.reason = "trimmed", f"Removed by the trim {row.run}."
            entry.fate = entry.fate if entry.trials else ""


def _test(entry: Entry, trial: Trial) -> None:
    if not (decision := trial.decision):
        entry.trials.append(trial)
        entry.status = entry.fate = "testing"
    elif trial.is_set:
        entry.fate = "screening" if entry.status == "screening" else decision.cause
        entry.reason = _in_set(trial)
    else:
        entry.status, entry.reason, entry.fate = trial.status, decision.reason, decision.cause


def _in_set(trial: Trial) -> str:
    place = f"It was one of the {words.counted(len(trial.members), 'change')} of {trial.name}"
    if trial.decision and trial.decision.cause == "coin":
        return f"{place}, which a coin {trial.status}."
    if trial.status == "kept":
        return f"{place}, which passed its test as a whole. It was not proved alone."
    return f"{place}, which was not kept. That is no verdict on this change alone."
