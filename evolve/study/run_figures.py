"""The figures of an end-to-end study. Being right and being delivered are counted apart."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from evolve.proof.statistics import grouped
from evolve.study.metrics import average, commonest
from evolve.study.paired import Criterion, compare
from evolve.study.records import Episode

# A judge that passes everything does well on the first, and one that passes nothing on the second.
_MEASURES: dict[str, Callable[[Episode], bool]] = {
    "correct_delivered": lambda each: each.correct and each.delivery == "completed",
    "no_wrong_delivered": lambda each: each.correct or each.delivery != "completed",
}


def run_figures(
    episodes: Sequence[Episode], routes: Sequence[str], criterion: Criterion
) -> dict[str, Any]:
    baseline, *others = routes
    by_route = grouped((episode.route, episode) for episode in episodes)
    figures = {name: _route(by_route[name]) for name in routes if name in by_route}
    measured = bool(figures.get(routes[-1], {}).get("fallbacks"))
    theirs = {(each.task, each.repeat): each for each in by_route.get(baseline, [])}
    paired: dict[str, Any] = dict.fromkeys(others)
    for name in others if measured else others[:-1]:
        ours = by_route.get(name, [])
        if pairs := [(old, new) for new in ours if (old := theirs.get((new.task, new.repeat)))]:
            paired[name] = {
                measure: compare(((a.task, good(a), good(b)) for a, b in pairs), criterion)
                for measure, good in _MEASURES.items()
            }
    return {"routes": figures, "paired": paired, "fallback_measured": measured}


def _route(episodes: list[Episode]) -> dict[str, Any]:
    outcomes = Counter((each.correct, each.delivery == "completed") for each in episodes)
    judgements = [judgement for each in episodes for judgement in each.judgements]
    fallbacks = Counter(each.fallback for each in judgements if each.fallback)
    return {
        "n": len(episodes),
        "correct": sum(each.correct for each in episodes),
        "delivered": outcomes[True, True] + outcomes[False, True],
        "correct_delivered": outcomes[True, True],
        "correct_withheld": outcomes[True, False],
        "wrong_delivered": outcomes[False, True],
        "wrong_withheld": outcomes[False, False],
        "undelivered_causes": dict(Counter(each.cause for each in episodes if each.cause)),
        "repairs": sum(each.repairs for each in episodes),
        "judgements": len(judgements),
        "judge_errors": sum(each.error is not None for each in judgements),
        "commonest_refusal": commonest(each.error for each in judgements),
        "fallbacks": fallbacks.total(),
        "fallback_causes": dict(fallbacks),
        "median_judge_seconds": average((each.seconds for each in judgements), median),
        "median_seconds": median(each.seconds for each in episodes),
        "usd": None if any(each.unpriced for each in episodes) else sum(e.usd for e in episodes),
    }
