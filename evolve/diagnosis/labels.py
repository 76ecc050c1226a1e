"""How each label fared under a new policy. It quotes no case, so it may be of the holdout."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evolve.proof.statistics import grouped, sign_flip_test
from evolve.store.arm import Pair
from evolve.workspace.rubric import Objective, Reader

# Among many labels some fall by luck. A fall of this share of the goal's range needs less evidence.
LARGE_FALL = 0.1
FEWEST_CASES = 2


class Move(NamedTuple):
    """One pair's scores, signed so that higher is better."""

    case: str
    before: float
    after: float


class LabelResult(NamedTuple):
    """Means of the goal. Where it is pass or fail, `passed` has the counts before and after.

    It `fell` if luck is unlikely even among so many labels, and is `suspect` if only on its own.
    """

    label: str
    seeds: int
    pairs: int
    before: float
    after: float
    gain: float
    passed: tuple[int, int] | None
    fell: bool
    suspect: bool


def moves_in(pairs: Sequence[Pair], read: Reader) -> list[Move]:
    values = ((old.seed, read(old.scores), read(new.scores)) for old, new in pairs)
    return [Move(case, a, b) for case, a, b in values if a is not None and b is not None]


def results_by_label(
    pairs: Sequence[Pair], objective: Objective, alpha: float, labels: Mapping[str, Sequence[str]]
) -> list[LabelResult]:
    """Those that fell come first. A label that one case has, or all of them, tells nothing."""
    moves = moves_in(pairs, objective.value)
    groups = {
        label: own
        for label, own in grouped((n, m) for m in moves for n in labels.get(m.case, ())).items()
        if len({move.case for move in own}) >= FEWEST_CASES and len(own) < len(moves)
    }
    return _results(groups, objective, alpha)


def results_by_field(
    pairs: Sequence[Pair], objective: Objective, alpha: float
) -> list[LabelResult]:
    """Each field of an extraction, on the cases that have it."""
    moves = (
        (name, Move(old.seed, before, new.fields[name]))
        for old, new in pairs
        if old.fields and new.fields
        for name, before in old.fields.items()
        if name in new.fields
    )
    return _results(grouped(moves), objective, alpha)


def _results(
    groups: Mapping[str, list[Move]], objective: Objective, alpha: float
) -> list[LabelResult]:
    best, scores = objective.best, {s for own in groups.values() for m in own for s in m[1:]}
    pass_or_fail = scores <= {best, best - objective.span}
    lower = sum(sum(move.after - move.before for move in own) < 0 for own in groups.values())

    def result(label: str, own: list[Move]) -> LabelResult:
        old, new = [move.before for move in own], [move.after for move in own]
        losses = np.array(old) - np.array(new)
        large = bool(losses.mean() >= LARGE_FALL * objective.span)
        worse = {move.case for move in own if move.after < move.before}
        chance = sign_flip_test(losses) if len(worse) >= FEWEST_CASES and losses.sum() > 0 else 1.0
        fell = chance * (max(lower, 1) if large else len(groups)) <= alpha
        return LabelResult(
            label,
            len({move.case for move in own}),
            len(own),
            objective.sign * fmean(old),
            objective.sign * fmean(new),
            0.0 - float(losses.mean()),
            (old.count(best), new.count(best)) if pass_or_fail else None,
            fell,
            large and not fell and chance <= alpha,
        )

    found = (result(label, own) for label, own in groups.items())
    return sorted(found, key=lambda row: (not row.fell, not row.suspect, row.gain, row.label))
