"""The ledger retold as one entry for each proposal: what it was, and what became of it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from evolve.events import records
from evolve.events.fates import fate_of, fates_after
from evolve.policy import Mutation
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
    "dropped": ("Dropped untested", "The screen saw harm or no gain, or a rival was kept."),
    "set_aside": ("Set aside", "It looked less promising than others, and was not tested."),
    "undecided": ("Undecided", "The search ended before it was tested."),
    "screening": ("In the screen", "It is waiting for a test."),
    "refused": ("Refused", "It was invalid or broke a guard. No rollout was spent."),
    "duplicate": ("Duplicate", "It had been proposed before. No rollout was spent."),
}
COLUMNS = (
    *("run", "arm", "time", "id", "status", "cause", "section"),
    *("pairs", "search_gain", "search_low", "search_high", "z"),
    *("reason", "hypothesis", "evidence", "value"),
)
_TYPES = ("proposed", "refused", "screened", "changed")


@dataclass
class Trial:
    """`rollouts` is what the arm had used when the test ended."""

    number: int
    opened: Row
    decision: records.Decision | None = None
    rollouts: int = 0

    @property
    def plan(self) -> records.Plan:
        return cast(records.TrialOpened, self.opened.event).plan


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
    def decision(self) -> records.Decision | None:
        return self.trials[-1].decision if self.trials else None

    def data(self) -> dict[str, Any]:
        """The row that `log --json` and `log --tsv` print."""
        last, decision, mutation = self.last, self.decision, self.mutation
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
        }
        if decision:
            row |= {"pairs": decision.pairs, "z": decision.z}
        if decision and (found := decision.estimate):
            row |= {"search_gain": found.gain, "search_low": found.low, "search_high": found.high}
        source = self.change or mutation
        return row | {"value": source.value if source else last.data.get("proposal")}


def read_entries(
    history: History, runs: Collection[str] | None = None, name: str | None = None
) -> list[Entry]:
    """Entries in the order in which they were settled, of some runs or one mutation if asked."""
    results = (row for run in history.runs.values() for row in run.rows)
    by_run: dict[str, list[Row]] = {}
    for rows in (results, history.rows("mutations", _TYPES)):
        for row in rows:
            if (runs is None or row.run in runs) and name in (None, _name(row)):
                by_run.setdefault(row.run, []).append(row)
    ordered = sorted(by_run.values(), key=lambda rows: rows[0].data.get("time", ""))
    return [entry for rows in ordered for entry in _retold(rows)]


def _name(row: Row) -> str:
    if row.type in ("trial_opened", "verdict"):
        return str(row.data.get("mutation") or f"never-{row.data.get('trial')}")
    return str(row.data.get("id", ""))


def _retold(rows: Iterable[Row]) -> Iterable[Entry]:
    entries: dict[object, Entry] = {}
    for row in sorted(rows, key=lambda row: row.data["seq"]):
        if (name := _name(row)) or row.type == "refused":
            key = (row.arm, name or row.line)
            entries[key] = entry = entries.pop(key, None) or Entry(name, row)
            _advance(entry, row)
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
        case records.TrialOpened():
            entry.trials.append(Trial(event.trial, row))
            entry.status = entry.fate = "testing"
        case records.TrialClosed(decision=decision):
            entry.status, entry.reason = outcome(decision, row.arm), decision.reason
            entry.fate = decision.cause
            for trial in (trial for trial in entry.trials if trial.number == event.trial):
                trial.decision = decision
                trial.rollouts = row.data.get("used", {}).get("rollouts", 0)
        case records.Changed():
            entry.change = entry.change or event
            entry.fate = entry.fate if entry.trials else ""


def outcome(decision: records.Decision, arm: str) -> str:
    """In two arms a KEEP changes nothing, and so goes by another name."""
    status = fate_of(decision).status
    return (
        {"never": "false_keep", "replicate": "upheld"}.get(arm, status) if decision.keep else status
    )
