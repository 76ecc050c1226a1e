"""An arm as the report tells it, whether or not it has finished."""

from dataclasses import dataclass
from functools import cached_property

from evolve.events.records import ArmFinished, Decision, Estimate, Finding, HoldoutClosed, Spent
from evolve.proof.statistics import grouped
from evolve.report.entries import Entry, read_entries, trials_of
from evolve.report.trials import Trial
from evolve.store.history import History
from evolve.store.run import Run

ORDER = ("gate", "random", "never")


@dataclass
class ArmStory:
    name: str
    run: Run
    entries: list[Entry]
    spent: Spent

    @property
    def finished(self) -> ArmFinished | None:
        return self.run.finished.get(self.name)

    @property
    def finding(self) -> Finding | None:
        return next((c.finding for c in self.run.events(HoldoutClosed, self.name)), None)

    @property
    def holdout_gain(self) -> Estimate | None:
        return self.finding.goal.estimate if self.finding and self.finding.goal else None

    @cached_property
    def verdicts(self) -> list[tuple[Trial, Decision]]:
        return [(trial, trial.decision) for trial in self.trials if trial.decision]

    @cached_property
    def trials(self) -> list[Trial]:
        return trials_of(self.entries)

    @property
    def keeps(self) -> list[tuple[Trial, list[Entry]]]:
        """Each KEEP with its changes, those that seem to help most first."""
        kept = (entry for entry in self.entries if entry.is_kept)
        ranked = sorted(kept, key=lambda e: -(e.estimate.gain or 0.0) if e.estimate else 0.0)
        groups = grouped((entry.trials[-1], entry) for entry in ranked)
        return sorted(groups.items(), key=lambda keep: keep[0].number)

    @property
    def changes(self) -> list[Entry]:
        return [entry for _, entries in self.keeps for entry in entries]


def arm_stories(history: History, run: Run) -> list[ArmStory]:
    """The arms that have begun, with the controls of other runs that had the same start."""
    begun = [*run.finished, *[name for name in run.arms if name not in run.finished][:1]]
    sources = dict.fromkeys(begun, run)
    for other in reversed(history.runs.values()):
        if "gate" in begun and other.is_search and _comparable(run, other):
            sources = {name: other for name in other.finished if name != "gate"} | sources
    entries = read_entries(history, {source.id for source in sources.values()})
    return [
        ArmStory(
            name,
            source,
            [entry for entry in entries if (entry.last.run, entry.last.arm) == (source.id, name)],
            _spent(history, source, name),
        )
        for name in ORDER
        if (source := sources.get(name))
    ]


def _comparable(run: Run, other: Run) -> bool:
    mine, theirs = (
        [r.epoch, r.rows[0].data["goal"], r.rows[0].data["policy"]] for r in (run, other)
    )
    return mine == theirs and run.alpha == other.alpha


def _spent(history: History, run: Run, arm: str) -> Spent:
    if finished := run.finished.get(arm):
        return finished.spent
    return Spent.model_validate(history.used(run, arm))
