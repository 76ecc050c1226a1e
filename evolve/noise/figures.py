"""How much scores vary between repeats of one case, and between cases. Arithmetic only."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum, sqrt
from statistics import fmean
from typing import Any

from evolve.common.files import digest
from evolve.proof.statistics import grouped

FORMAT = 1


@dataclass(frozen=True)
class Observed:
    """One sample: scores, or the reason that it has none.

    Samples are repeats of each other when `setup`, `policy` and `seed` are all the same.
    """

    source: str
    setup: Mapping[str, Any]
    seed: str
    policy: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)
    gap: str | None = None


@dataclass
class Reading:
    """All that was found in the files."""

    samples: list[Observed] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    duplicates: int = 0


def noise_report(reading: Reading) -> dict[str, Any]:
    """What `evolve noise --json` prints. The largest set-up comes first."""
    groups = grouped((digest(sample.setup), sample) for sample in reading.samples)
    setups = sorted(groups.values(), key=len, reverse=True)
    return {
        "format": FORMAT,
        **_summary(setups),
        "duplicates": reading.duplicates,
        "unfinished": reading.unfinished,
        "unreadable": reading.unreadable,
        "setups": [{**setup[0].setup, **_summary([setup])} for setup in setups],
    }


def _summary(setups: Sequence[Sequence[Observed]]) -> dict[str, Any]:
    samples = [sample for setup in setups for sample in setup]
    gaps = Counter(sample.gap for sample in samples if sample.gap)
    names = sorted({name for sample in samples for name in sample.scores})
    return {
        "logs": len({sample.source for sample in samples}),
        "samples": len(samples),
        "used": len(samples) - gaps.total(),
        "left_out": dict(gaps.most_common()),
        "dimensions": {name: _spread(_conditions(setups, name)) for name in names},
    }


def _conditions(setups: Sequence[Sequence[Observed]], name: str) -> list[list[list[float]]]:
    """For each set-up and policy, for each case, the scores of its repeats."""
    scored = [(n, each) for n, setup in enumerate(setups) for each in setup if name in each.scores]
    found = grouped(((n, each.policy), (each.seed, each.scores[name])) for n, each in scored)
    return [list(grouped(scores).values()) for scores in found.values()]


def _spread(conditions: list[list[list[float]]]) -> dict[str, Any]:
    """The SDs within and between cases, pooled so that a change of set-up adds to neither."""
    cells = [cell for condition in conditions for cell in condition]
    values = [value for cell in cells for value in cell]
    within = _pooled_variance(cells)
    between = _pooled_variance([fmean(cell) for cell in condition] for condition in conditions)
    effect = None
    if within is not None and between is not None:
        shares = [fmean(1 / len(cell) for cell in condition) for condition in conditions]
        share = fmean(shares, [len(condition) - 1 for condition in conditions])
        effect = max(0.0, between - within * share)
    return {
        "n": len(values),
        "mean": fmean(values),
        "within_sd": _root(within),
        "between_sd": _root(between),
        "seed_effect_sd": _root(effect),
        "repeats": len(values) - len(cells),
    }


def _pooled_variance(groups: Iterable[Sequence[float]]) -> float | None:
    squares, freedom = 0.0, 0
    for group in groups:
        centre = fmean(group)
        squares += fsum((value - centre) ** 2 for value in group)
        freedom += len(group) - 1
    return squares / freedom if freedom else None


def _root(variance: float | None) -> float | None:
    return None if variance is None else sqrt(variance)
