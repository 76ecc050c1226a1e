"""Small statistics that the search, its reports and the studies share."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from evolve.events.records import Estimate, Rollout, Spread
from evolve.proof.boundary import NORMAL
from evolve.proof.fitness import Floats, Pair, standard_error, z_score
from evolve.workspace.rubric import Objective

LARGEST_EXACT_TEST = 300


def grouped[K, V](items: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in items:
        groups.setdefault(key, []).append(value)
    return groups


def interval(units: Floats, alpha: float) -> Estimate:
    """The mean of independent units, with Student's interval: `alpha` in each tail."""
    from scipy.special import stdtrit

    mean = float(units.mean())
    if len(units) < 2:
        return Estimate(gain=mean, low=None, high=None)
    half = float(stdtrit(len(units) - 1, 1 - alpha)) * standard_error(units)
    return Estimate(gain=mean, low=mean - half, high=mean + half)


def t_test(units: Floats) -> float:
    """The one-sided p-value against a mean of zero or less."""
    from scipy.special import stdtr

    if len(units) < 2:
        return 1.0
    if not (error := standard_error(units)):
        return 0.0 if units.mean() > 0 else 1.0
    return float(stdtr(len(units) - 1, -float(units.mean()) / error))


def sign_flip_test(terms: Floats) -> float:
    """The chance of so high a sum if each sign were a coin flip. Holds for the rarest events."""
    moved = terms[terms != 0]
    if not len(moved):
        return 1.0
    if len(moved) > LARGEST_EXACT_TEST:
        return NORMAL.cdf(-z_score(moved))
    sizes = np.maximum(1, np.rint(np.abs(moved) / np.abs(moved).max() * 360)).astype(int)
    chances = np.zeros(sizes.sum() + 1)
    chances[0] = 1.0
    for size in sizes:
        chances[size:] += chances[:-size].copy()
        chances /= 2
    return float(chances[sizes[moved > 0].sum() :].sum())


def spread(groups: Sequence[Sequence[float]]) -> Spread:
    """Mean, SD between repeats of a seed, and SD between seeds with that noise taken out."""
    count, means = sum(map(len, groups)), [fmean(group) for group in groups]
    squares = sum((v - mean) ** 2 for group, mean in zip(groups, means, strict=True) for v in group)
    within = squares / (count - len(groups)) if count > len(groups) else None
    between = None
    if within is not None and len(groups) > 1:
        noise = within * fmean(1 / len(group) for group in groups)
        between = math.sqrt(max(0.0, float(np.var(means, ddof=1)) - noise))
    within_sd = None if within is None else math.sqrt(within)
    return Spread(n=count, mean=fmean(means), within_sd=within_sd, between_sd=between)


def spreads(rollouts: Sequence[Rollout], objective: Objective) -> dict[str, Spread]:
    """The goal and each dimension that was measured. A repeat is one policy on one seed again."""
    readers = {name: (objective.reader(name), d.sign) for name, d in objective.rubric.items()}
    found = {}
    for name, (read, sign) in (
        readers | {objective.goal: (objective.value, objective.sign)}
    ).items():
        values = (((r.policy, r.seed), read(r.scores)) for r in rollouts)
        if groups := grouped((key, sign * value) for key, value in values if value is not None):
            found[name] = spread(list(groups.values()))
    return found


def by_seed(found: Sequence[tuple[Pair, float]]) -> Floats:
    groups = grouped((pair.seed, change) for pair, change in found)
    return np.array([fmean(group) for group in groups.values()])


def open_interval(units: Floats, alpha: float, step: float) -> Estimate:
    """`interval`, widened to allow for one more unit that moves by `step`.

    That is a danger only where units tie, as when few of them moved or all moved alike.
    """
    found = interval(units, alpha)
    if found.low is None or len(set(units.round(12))) == len(units):
        return found
    half = max(found.gain - found.low, NORMAL.inv_cdf(1 - alpha) * step / len(units))
    return Estimate(gain=found.gain, low=found.gain - half, high=found.gain + half)
