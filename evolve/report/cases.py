"""The cases on which one policy did worse, or better, than another. No I/O."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from evolve.events.records import Rollout
from evolve.proof.statistics import grouped
from evolve.workspace.rubric import Objective


class Side(NamedTuple):
    """One policy on one seed: the mean, and the rollout nearest to it, or if critical the worst."""

    mean: float
    rollouts: int
    typical: Rollout


class Case(NamedTuple):
    seed: str
    text: str
    before: Side
    after: Side
    gain: float


class Cases(NamedTuple):
    """Each list has the clearest first. `compared` counts the seeds that both policies met."""

    worse: list[Case]
    better: list[Case]
    compared: int


def changed_cases(
    old: Iterable[Rollout], new: Iterable[Rollout], objective: Objective, texts: Mapping[str, str]
) -> Cases:
    before, after = _sides(old, objective), _sides(new, objective)
    cases = [
        Case(seed, texts.get(seed, ""), was, now, round(objective.sign * (now.mean - was.mean), 9))
        for seed, was in before.items()
        if (now := after.get(seed))
    ]
    cases.sort(key=lambda c: -abs(c.gain) / (1 / c.before.rollouts + 1 / c.after.rollouts) ** 0.5)
    return Cases([c for c in cases if c.gain < 0], [c for c in cases if c.gain > 0], len(cases))


def _sides(rollouts: Iterable[Rollout], objective: Objective) -> dict[str, Side]:
    scored = ((objective.value(rollout.scores), rollout) for rollout in rollouts)
    found, critical = {}, objective.rubric[objective.goal].tier == "critical"
    for seed, own in grouped((r.seed, (v, r)) for v, r in scored if v is not None).items():
        mean = fmean(value for value, _ in own)
        aim = min(value for value, _ in own) if critical else mean
        typical = min((abs(value - aim), at) for at, (value, _) in enumerate(own))[1]
        found[seed] = Side(objective.sign * mean, len(own), own[typical][1])
    return found
