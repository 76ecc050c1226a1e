"""The labels and tags by which seeds are grouped."""

from collections.abc import Iterator

from evolve.workspace.kinds.inspect_task import InspectAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import Seed

KEYS = ("tags", "label", "category", "expected")
# Anything longer is an answer in prose, and no label.
LONGEST = 80


def labels_of(workspace: Workspace) -> dict[str, list[str]]:
    """By the seed's id. What a classifier should answer is a label too."""
    audit, targets = workspace.contract.audit, {}
    if isinstance(audit, InspectAudit):
        targets = {sample.id: sample.targets for sample in audit.listing(workspace.root).samples}
    found = {seed.id: [*_named(seed), *targets.get(seed.id, ())] for seed in workspace.seeds}
    return {
        name: [label for label in dict.fromkeys(labels) if 0 < len(label) <= LONGEST]
        for name, labels in found.items()
    }


def _named(seed: Seed) -> Iterator[str]:
    rule = seed.metadata.get("expect")
    called = rule.get("called") if isinstance(rule, dict) else None
    for value in (*map(seed.metadata.get, KEYS), called):
        each = value if isinstance(value, list) else [value]
        yield from (str(label).strip() for label in each if isinstance(label, str | int))
