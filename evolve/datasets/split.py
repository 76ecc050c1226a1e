"""Deals cases to the examples, the search and the holdout. Their order makes no difference."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evolve.datasets.cases import answers_of
from evolve.datasets.seed import Seed

EXAMPLE_SHARE = 0.25
# A prompt has room for few examples, so large data gives no more than this, or so many a label.
MOST_EXAMPLES, EXAMPLES_A_LABEL = 200, 8
# Answers are labels if they are short, and each comes up this often on average.
USES_OF_A_LABEL, LABEL_CHARS = 3, 80


class Split(NamedTuple):
    examples: list[Seed]
    search: list[Seed]
    holdout: list[Seed]


def label_of(seed: Seed) -> str:
    return next(iter(answers_of(seed)), "").casefold()


def labels_among(seeds: Sequence[Seed]) -> Counter[str]:
    """How often each label comes up. Empty if the answers are no labels."""
    counts = Counter(filter(None, map(label_of, seeds)))
    repeat = len(counts) * USES_OF_A_LABEL <= counts.total()
    return counts if repeat and all(len(label) <= LABEL_CHARS for label in counts) else Counter()


def split_cases(seeds: Sequence[Seed], key: Callable[[Seed], str], *, examples: bool) -> Split:
    """Each label is shared out evenly, and cases with the same `key` stay together."""
    groups: dict[str, list[Seed]] = {}
    for seed in seeds:
        groups.setdefault(key(seed), []).append(seed)
    labels = labels_among([group[0] for group in groups.values()])
    by_label: dict[str, list[list[Seed]]] = {}
    for name in sorted(groups, key=lambda name: hashlib.sha256(name.encode()).digest()):
        label = min(map(label_of, groups[name])) if labels else ""
        by_label.setdefault(label, []).append(groups[name])
    most = max(MOST_EXAMPLES, EXAMPLES_A_LABEL * len(labels))
    share = min(EXAMPLE_SHARE, most / len(groups)) if examples else 0
    split, measured = Split([], [], []), 0
    for _, members in sorted(by_label.items()):
        wanted = max(round(share * len(members)), int(examples and len(members) >= 3))
        for group in members:
            if wanted and answers_of(group[0]):
                split.examples.extend(group)
                wanted -= 1
            else:
                (split.search if measured % 2 else split.holdout).extend(group)
                measured += 1
    return split
