"""Deals cases to the examples, the search and the holdout. Their order makes no difference."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from evolve.datasets.cases import answers_of, values_of
from evolve.datasets.rows import as_text
from evolve.datasets.seed import Seed

EXAMPLE_SHARE = 0.25
# A prompt has room for few examples, so large data gives no more than this, or so many a label.
MOST_EXAMPLES, EXAMPLES_A_LABEL = 200, 8
# Answers are labels if each comes up this often on average, and this share of them is short.
USES_OF_A_LABEL, LABEL_CHARS, SHORT_SHARE = 3, 80, 0.8
MOST_TYPOS = 5
MUST_PASS = "must_pass"
_NO = ("", "0", "0.0", "false", "no", "n", "-")


class Split(NamedTuple):
    examples: list[Seed]
    search: list[Seed]
    holdout: list[Seed]


def label_of(seed: Seed) -> str:
    return next(iter(answers_of(seed)), "").casefold()


def must_pass(seed: Seed) -> bool:
    """Whether its column `must_pass` marks it, as anything does but a word for no."""
    return as_text(values_of(seed).get(MUST_PASS)).casefold() not in _NO


def labels_among(seeds: Sequence[Seed]) -> Counter[str]:
    """How often each label comes up. Empty if the answers are no labels."""
    counts = Counter(filter(None, map(label_of, seeds)))
    return counts if are_labels(counts) else Counter()


def are_labels(uses: Counter[str]) -> bool:
    short = sum(count for answer, count in uses.items() if len(answer) <= LABEL_CHARS)
    return 0 < len(uses) * USES_OF_A_LABEL <= uses.total() and short >= SHORT_SHARE * uses.total()


def mistyped(new: Sequence[Seed], known: Sequence[Seed]) -> list[str]:
    """A note on each label that few cases have, and that is nearly a common one."""
    counts = labels_among(known)
    uses, rare = Counter(map(label_of, new)), USES_OF_A_LABEL
    common = [label for label, count in counts.items() if count >= rare]
    first = {label_of(seed): seed for seed in reversed(new)}
    odd = (
        label for label in first if label and uses[label] < rare and counts[label] <= uses[label]
    )
    return [
        f"{first[label].source} has the label {label!r}. Is {near[0]!r} meant?"
        for label in odd
        if not label[-1].isdigit() and (near := get_close_matches(label, common, 1, 0.8))
        if near[0] != label
    ][:MOST_TYPOS]


def split_cases(seeds: Sequence[Seed], groups: Sequence[str], *, examples: bool) -> Split:
    """Each label is shared out evenly. Cases of one group stay together, under its rarest label."""
    members: dict[str, list[Seed]] = {}
    for seed, name in zip(seeds, groups, strict=True):
        members.setdefault(name, []).append(seed)
    distinct = {(name, label_of(seed)): seed for seed, name in zip(seeds, groups, strict=True)}
    labels = labels_among(list(distinct.values()))
    by_label: dict[str, list[list[Seed]]] = {}
    for name in sorted(members, key=lambda name: hashlib.sha256(name.encode()).digest()):
        rarest = min((labels[label], label) for label in map(label_of, members[name]))[1]
        by_label.setdefault(rarest if labels else "", []).append(members[name])
    most = max(MOST_EXAMPLES, EXAMPLES_A_LABEL * len(labels))
    share = min(EXAMPLE_SHARE, most / len(distinct)) if examples else 0
    split, measured = Split([], [], []), 0
    for _, own in sorted(by_label.items()):
        wanted = max(round(share * len(own)), int(examples and len(own) >= 3))
        for group in own:
            if any(map(must_pass, group)):
                split.search.extend(group)
            elif wanted and all(map(answers_of, group)):
                split.examples.extend(group)
                wanted -= 1
            else:
                (split.search if measured % 2 else split.holdout).extend(group)
                measured += 1
    return split
