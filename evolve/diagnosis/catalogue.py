"""What the workspace says of each case: its text, its right answers and its labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from evolve.common.masking import Masker
from evolve.datasets.cases import answers_of
from evolve.store.history import History
from evolve.store.run import Run
from evolve.workspace.kinds.inspect_task import InspectAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import Seed, seeds_digest

LABEL_KEYS = ("tags", "label", "category")
# Anything longer is an answer in prose, and no label.
LONGEST_LABEL = 80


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
    audit, targets = workspace.contract.audit, {}
    if isinstance(audit, InspectAudit):
        targets = {sample.id: sample.targets for sample in audit.listing(workspace.root).samples}
    texts = {seed.id: seed.text for seed in workspace.seeds.search}
    found = Catalogue(texts, masker=workspace.masker.with_shapes())
    for seed in workspace.seeds:
        answers, tools = [*answers_of(seed), *targets.get(seed.id, ())], [*_tools_to_call(seed)]
        tags = (tag for key in LABEL_KEYS for tag in _names(seed.metadata.get(key)))
        labels = dict.fromkeys([*answers, *tools, *tags])
        found.expected[seed.id] = answers or tools
        found.labels[seed.id] = [label for label in labels if 0 < len(label) <= LONGEST_LABEL]
    return found


def _tools_to_call(seed: Seed) -> Iterator[str]:
    rule = seed.metadata.get("expect")
    return _names(rule.get("called") if isinstance(rule, dict) else None)


def _names(value: object) -> Iterator[str]:
    each = value if isinstance(value, list) else [value]
    return (str(name).strip() for name in each if isinstance(name, str | int))
