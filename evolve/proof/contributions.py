"""A whole-set metric as a score for each pair, so that the tests of a mean apply to it. No I/O.

A pair's gain is what the metric gains when that one answer changes, averaged over the old and the
new answers of the others. A pair whose answer stays gains nothing, and if the sides are alike a
gain is as likely as its negative. The gains' mean is exactly the metric's.
"""

from collections import Counter
from collections.abc import Sequence

from evolve.datasets.seed import likeness
from evolve.events.records import Rollout
from evolve.proof.fitness import Pair
from evolve.workspace.metrics import Confusion, Floor, Metric, figures_by_label, moved
from evolve.workspace.rubric import CONTRIBUTION, Objective

Measured = tuple[Rollout, Rollout]
# The expected label, the old answer and the new one.
Cell = tuple[str, str, str]


def pairs_of(
    measured: Sequence[Measured], objective: Objective, *, by_unit: bool = False
) -> list[Pair]:
    """With `by_unit`, it is the mean over units that is the metric, and not that over pairs."""
    pairs = [Pair(old.unit, 1.0, old.scores, new.scores) for old, new in measured]
    if not (metric := objective.metric) or not metric.is_at_hand:
        return pairs
    cells = _cells(measured, objective)
    if not (counts := _counted(measured, cells)):
        return pairs
    start, gains = _start_and_gains(counts, metric)
    sizes = _sizes_of_units(measured, cells) if by_unit else {}
    for at, cell in cells.items():
        pair = pairs[at]
        gain = gains[cell] * sizes.get(pair.seed, 1.0)
        before, after = {CONTRIBUTION: start}, {CONTRIBUTION: start + gain}
        pairs[at] = pair._replace(
            before={**(pair.before or {}), **before}, after={**(pair.after or {}), **after}
        )
    return pairs


def confusions(measured: Sequence[Measured], objective: Objective) -> tuple[Confusion, Confusion]:
    """Of the old side and the new, on the pairs in which both have a score."""
    return _sides(_counted(measured, _cells(measured, objective)))


def largest_gain(measured: Sequence[Measured], objective: Objective) -> float:
    """How far one pair could move the mean's sum, if a right answer went wrong."""
    old, metric = confusions(measured, objective)[0], objective.metric
    if not old or not metric or not metric.is_at_hand:
        return 0.0
    whole, right = metric.value(old), (cell for cell in old if cell[0] == cell[1])
    losses = (whole - metric.value(moved(old, cell, (cell[0], ""))) for cell in right)
    return old.total() * max(losses, default=0.0)


def broken_floor(measured: Sequence[Measured], objective: Objective) -> Floor | None:
    """One that the new side is under, and further than the old."""
    if not objective.metric or not objective.metric.floors:
        return None
    sides = list(map(figures_by_label, confusions(measured, objective)))
    for floor in objective.metric.floors:
        before, after = map(floor.figure_in, sides)
        if before is not None and after is not None and after < min(before, floor.least):
            return floor
    return None


def _cells(measured: Sequence[Measured], objective: Objective) -> dict[int, Cell]:
    truths = {old.case.truth for old, _ in measured if old.case and old.case.truth}
    spelled = {likeness(truth): truth for truth in sorted(truths)}

    def answer(rollout: Rollout, truth: str) -> str:
        if objective.value(rollout.scores) == objective.best:
            return truth
        named = spelled.get(likeness(rollout.answer or ""), rollout.answer or "")
        return "" if named == truth else named

    return {
        at: (truth, answer(old, truth), answer(new, truth))
        for at, (old, new) in enumerate(measured)
        if old.case and (truth := old.case.truth)
        if objective.value(old.scores) is not None and objective.value(new.scores) is not None
    }


def _counted(measured: Sequence[Measured], cells: dict[int, Cell]) -> Counter[Cell]:
    """Where every repeat of a case has the same answers, the case counts once."""
    distinct = {(measured[at][0].seed, cell) for at, cell in cells.items()}
    repeats = len(distinct) == len({seed for seed, _ in distinct})
    return Counter(sorted(cell for _, cell in distinct) if repeats else cells.values())


def _sides(counts: Counter[Cell]) -> tuple[Confusion, Confusion]:
    old, new = Confusion(), Confusion()
    for (truth, before, after), count in counts.items():
        old[truth, before] += count
        new[truth, after] += count
    return old, new


def _start_and_gains(counts: Counter[Cell], metric: Metric) -> tuple[float, dict[Cell, float]]:
    old, new = _sides(counts)
    start, end = metric.value(old), metric.value(new)
    effects = dict.fromkeys(counts, 0.0)
    changed = [cell for cell in counts if cell[1] != cell[2]]
    for truth, before, after in changed:
        first = metric.value(moved(old, (truth, before), (truth, after))) - start
        last = end - metric.value(moved(new, (truth, after), (truth, before)))
        effects[truth, before, after] = (first + last) / 2
    # The metric is not linear, and what the effects leave unexplained is shared out by their size.
    rest = end - start - sum(counts[cell] * effects[cell] for cell in changed)
    sizes = {cell: abs(effects[cell]) + 1e-12 for cell in changed}
    whole = sum(counts[cell] * sizes[cell] for cell in changed)
    effects |= {cell: effects[cell] + rest * sizes[cell] / whole for cell in changed}
    return start, {cell: effect * counts.total() for cell, effect in effects.items()}


def _sizes_of_units(measured: Sequence[Measured], cells: dict[int, Cell]) -> dict[str, float]:
    """Each unit's number of cases, over the mean number."""
    cases = Counter({measured[at][0].seed: measured[at][0].unit for at in cells}.values())
    return {unit: count * len(cases) / cases.total() for unit, count in cases.items()}
