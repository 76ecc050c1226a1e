"""Is what a search left safe to ship? The page, the terminal and the JSON all ask here."""

from dataclasses import dataclass, field
from typing import Any

from evolve.events import changes
from evolve.events.records import ArmFinished, Rollout
from evolve.proof.gate import Measured
from evolve.report import standing_text
from evolve.report.contrast import Contrast, LabelResult, Notice, critical_alone
from evolve.report.labels import labels_of
from evolve.report.next_step import next_step
from evolve.store.history import History
from evolve.store.run import Run
from evolve.workspace.seeds import seeds_digest

_RANKS = ("bad", "warn", "plain")


@dataclass(frozen=True)
class Review:
    """`notices` are of the run's result. `outdated` says why that may not be true any more."""

    outdated: list[str]
    next: str
    notices: list[Notice] = field(default_factory=list)
    by_label: list[LabelResult] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.notices.sort(key=lambda notice: _RANKS.index(notice.tone))

    @property
    def harms(self) -> list[str]:
        return [notice.harm for notice in self.notices if notice.harm]

    def rows(self) -> list[tuple[str, str]]:
        """For a terminal."""
        return [("Note" if n.tone == "plain" else "Warning", n.text) for n in self.notices]

    def data(self) -> dict[str, Any]:
        return {
            "warnings": [notice.text for notice in self.notices if notice.tone != "plain"],
            "outdated": self.outdated,
            "by_label": [row._asdict() for row in self.by_label],
            "next": self.next,
        }


def review_of(history: History, run: Run, state: str) -> Review:
    standing, arm = history.readable_standing(), run.finished.get("gate")
    # A run writes its own report just before it ends.
    if state == "running" and len(run.finished) == len(run.arms):
        state = "finished"
    outdated = standing_text.outdated(history, run, standing) if standing else []
    notices: list[Notice] = []
    by_label: list[LabelResult] = []
    if arm and not arm.holdout:
        notices = [
            *critical_alone(list(history.rollouts(run.id, "gate", "baseline")), run.objective)
        ]
    elif arm and not (standing and standing_text.is_undone(run, standing)):
        notices, by_label = _on_the_holdout(history, run, arm)
    step = "Mend state/policies, which cannot be read."
    if run is not history.last_search():
        step = "A later search has run. `evolve status` describes the live policy."
    elif standing:
        harmed = any(notice.harm for notice in notices)
        step = next_step(run, state, standing, harmed=harmed, stale=bool(history.stale(run)))
    return Review(outdated, step, notices, by_label)


def _on_the_holdout(
    history: History, run: Run, arm: ArmFinished
) -> tuple[list[Notice], list[LabelResult]]:
    now = history.workspace
    same = now and seeds_digest(now.seeds.holdout) == run.started.holdout
    labels = labels_of(now) if now and same else {}
    contrast = Contrast(_pairs(history, run), run.objective, run.alpha, labels, "the holdout")
    if arm.verdict == "reverted":
        told = (notice for notice in contrast.critical() if notice.harm)
        return [
            Notice("bad", f"{n.text} The changes were undone.") for n in told
        ], contrast.by_label
    notices = [
        *contrast.critical(),
        *contrast.falls(),
        *contrast.worsened(arm.holdout.dimensions if arm.holdout else {}),
        contrast.footprint(
            changes.without(run.started.inherited, run.started.policy), arm.champion
        ),
    ]
    return notices, contrast.by_label


def _pairs(history: History, run: Run) -> list[Measured]:
    """A slot is filled again only after a gap, so its last rollout counts."""
    slots: dict[int, Rollout] = {
        rollout.slot: rollout
        for rollout in filter(
            run.is_of_the_finding("gate"), history.rollouts(run.id, "gate", "holdout")
        )
        if rollout.slot is not None
    }
    return [(slots[at], slots[at + 1]) for at in sorted(slots) if at % 2 == 0 and at + 1 in slots]
