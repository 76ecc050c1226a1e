"""The cases that each change was seen to mend or to break, while many were tried together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from evolve.events.records import Rollout
from evolve.proof.statistics import grouped
from evolve.workspace.rubric import NEAR_BEST, Objective

type Mix = frozenset[str]
# Where scores vary by chance, a change gets the credit only if luck is at most this likely.
MOST_LUCK = 0.1


@dataclass
class ChangeEffect:
    """It was on in so many `rollouts`. The two lists hold the ids of cases."""

    rollouts: int = 0
    mends: list[str] = field(default_factory=list)
    breaks: list[str] = field(default_factory=list)


def change_effects(rollouts: Iterable[Rollout], objective: Objective) -> dict[str, ChangeEffect]:
    """By the change's id, from the rollouts that added changes to the starting policy."""
    effects, scored = defaultdict[str, ChangeEffect](ChangeEffect), []
    for rollout in rollouts:
        for name in rollout.on:
            effects[name].rollouts += 1
        if not rollout.generation and (value := objective.value(rollout.scores)) is not None:
            scored.append((rollout.seed, (frozenset(rollout.on), value)))
    by_case = {case: grouped(own) for case, own in grouped(scored).items()}
    repeats = all(len(set(each)) == 1 for mixes in by_case.values() for each in mixes.values())
    for case, mixes in by_case.items():
        scores = [score for each in mixes.values() for score in each]
        if max(scores) - min(scores) < NEAR_BEST * objective.span:
            continue
        middle = (max(scores) + min(scores)) / 2
        good = {mix: fmean(each) > middle for mix, each in mixes.items()}
        found = dict(_by_one_step(good)) if repeats else {}
        for name, mended in (found | dict(_by_all_mixes(good, repeats))).items():
            (effects[name].mends if mended else effects[name].breaks).append(case)
    return dict(effects)


def _by_all_mixes(good: Mapping[Mix, bool], repeats: bool) -> Iterator[tuple[str, bool]]:
    """The one change, if there is just one, that is on exactly where the case passed or failed."""
    passed, failed = ([mix for mix in good if good[mix] is side] for side in (True, False))
    if not passed or not failed:
        return
    menders = frozenset.intersection(*passed).difference(*failed)
    breakers = frozenset.intersection(*failed).difference(*passed)
    varied = frozenset[str]().union(*good) - frozenset.intersection(*good)
    luck = 2 * len(varied) / math.comb(len(good), len(passed))
    if len(menders | breakers) == 1 and (repeats or luck <= MOST_LUCK):
        yield from ((name, name in menders) for name in menders | breakers)


def _by_one_step(good: Mapping[Mix, bool]) -> Iterator[tuple[str, bool]]:
    """Each change that alone tells two mixes apart, of which the case passed just one."""
    sizes = set(map(len, good))
    for mix in (mix for mix in good if len(mix) - 1 in sizes):
        yield from ((name, good[mix]) for name in mix if good.get(mix - {name}) == (not good[mix]))
