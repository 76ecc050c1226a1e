"""What the workspace says of each case: its text, its right answers and its labels."""

from dataclasses import dataclass, field

from evolve.common.masking import Masker
from evolve.store.history import History
from evolve.store.run import Run
from evolve.workspace.case_facts import names_in, tags_of
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import seeds_digest


@dataclass(frozen=True)
class Catalogue:
    """By the case's id. Only tuning cases have `texts`, so that no view can quote the holdout."""

    texts: dict[str, str] = field(default_factory=dict)
    expected: dict[str, list[str]] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    masker: Masker = field(default_factory=Masker)

    def text(self, case: str) -> str:
        """Masked before any view shortens it, since half of a secret is no longer found."""
        return self.masker.text(self.texts.get(case, ""))


def catalogue_for(history: History, run: Run) -> Catalogue:
    """Cases that may have been edited since the run are known by their ids alone."""
    if not (workspace := history.workspace):
        return Catalogue()
    found, holdout = catalogue_of(workspace), workspace.seeds.holdout
    if not history.stale(run):
        return found
    same = seeds_digest(holdout) == run.holdout
    return Catalogue(labels={seed.id: found.labels[seed.id] for seed in holdout if same})


def catalogue_of(workspace: Workspace) -> Catalogue:
    """What a classifier should answer is a label too."""
    texts, expected = {seed.id: seed.text for seed in workspace.seeds.search}, workspace.expected
    labels = {
        seed.id: list(dict.fromkeys([*names_in(expected[seed.id]), *tags_of(seed)]))
        for seed in workspace.seeds
    }
    return Catalogue(texts, expected, labels, workspace.masker.with_shapes())
