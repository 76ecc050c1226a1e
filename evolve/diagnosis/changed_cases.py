"""The cases on which one policy did worse, or better, than another."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from evolve.events.records import Rollout
from evolve.proof.statistics import grouped
from evolve.workspace.rubric import Objective


class Attempts(NamedTuple):
    """One policy on one case. `mean` is in the goal's own units."""

    mean: float
    rollouts: int
    best: Rollout
    worst: Rollout


class ChangedCase(NamedTuple):
    id: str
    before: Attempts
    after: Attempts
    gain: float

    @property
    def telling(self) -> tuple[Rollout, Rollout]:
        """A rollout of each side that shows the change: of a case that got worse, a failing one."""
        if self.gain < 0:
            return self.before.best, self.after.worst
        return self.before.worst, self.after.best


class ChangedCases(NamedTuple):
    """Each list has the clearest first. `compared` counts the cases that both policies met."""

    worse: list[ChangedCase]
    better: list[ChangedCase]
    compared: int


def changed_cases(
    old: Iterable[Rollout], new: Iterable[Rollout], objective: Objective
) -> ChangedCases:
    before, after = attempts_by_case(old, objective), attempts_by_case(new, objective)
    cases = [
        ChangedCase(case, was, now, round(objective.sign * (now.mean - was.mean), 9))
        for case, was in before.items()
        if (now := after.get(case))
    ]
    cases.sort(key=lambda c: -abs(c.gain) / (1 / c.before.rollouts + 1 / c.after.rollouts) ** 0.5)
    worse, better = [c for c in cases if c.gain < 0], [c for c in cases if c.gain > 0]
    return ChangedCases(worse, better, len(cases))


def attempts_by_case(rollouts: Iterable[Rollout], objective: Objective) -> dict[str, Attempts]:
    scored = ((objective.value(rollout.scores), rollout) for rollout in rollouts)
    found = {}
    for case, own in grouped((r.seed, (v, r)) for v, r in scored if v is not None).items():
        own.sort(key=lambda each: each[0])
        mean = objective.sign * fmean(value for value, _ in own)
        found[case] = Attempts(mean, len(own), own[-1][1], own[0][1])
    return found
