"""How well Scores rank the candidates of a pool, against the levels of their labels."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from evolve.proof.statistics import grouped
from evolve.study.answers import Judged
from evolve.study.paired import Criterion, compare

Pool = list[Judged]


def ranking_figures(
    by_engine: Mapping[str, Sequence[Judged]],
    criterion: Criterion,
    baseline: str,
    candidate: str | None,
) -> dict[str, Any] | None:
    pools = {name: found for name, each in by_engine.items() if (found := _pools(each))}
    if not pools:
        return None
    theirs, ours = pools.get(baseline, {}), pools.get(candidate or "", {})
    both = [
        (pool[0].source, _picks_a_best(theirs[name]), _picks_a_best(pool))
        for name, pool in ours.items()
        if {each.state for each in pool} == {each.state for each in theirs.get(name, ())}
    ]
    paired = compare(both, criterion)
    return {
        "engines": {name: _figures(list(each.values())) for name, each in pools.items()},
        "paired": paired and {"baseline": baseline, "candidate": candidate} | paired,
    }


def _pools(answers: Sequence[Judged]) -> dict[str, Pool]:
    """The pools in which some candidate has a better label than another."""
    scored = (each for each in answers if each.kind == "score" and each.label.isdecimal())
    pools = grouped((each.pool, each) for each in scored if each.pool)
    return {name: pool for name, pool in pools.items() if len({each.label for each in pool}) > 1}


def _figures(pools: list[Pool]) -> dict[str, Any]:
    pairs = [
        sorted(pair, key=lambda each: int(each.label))
        for pool in pools
        for pair in combinations(pool, 2)
        if pair[0].label != pair[1].label
    ]
    return {
        "pools": len(pools),
        "best_picked": sum(map(_picks_a_best, pools)),
        "pairs": len(pairs),
        "pairs_in_order": sum(_is_below(worse, better) for worse, better in pairs),
    }


def _picks_a_best(pool: Pool) -> bool:
    """A tie with a worse candidate is a miss, and so is a pool with an unadmitted answer."""
    top = max(int(each.label) for each in pool)
    best = [each for each in pool if int(each.label) == top]
    rest = [each for each in pool if int(each.label) != top]
    admitted = all(each.level is not None for each in pool)
    return admitted and any(all(_is_below(other, one) for other in rest) for one in best)


def _is_below(lower: Judged, higher: Judged) -> bool:
    if lower.level is None or higher.level is None:
        return False
    return round(lower.level, 9) < round(higher.level, 9)
