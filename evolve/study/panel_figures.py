"""All the figures of a panel, from its answers alone."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evolve.common.files import digest
from evolve.proof.statistics import grouped
from evolve.study.answers import Judged, Split
from evolve.study.metrics import engine_details, engine_figures
from evolve.study.paired import Criterion, compare
from evolve.study.ranking import ranking_figures

Pair = tuple[Judged, Judged]


def panel_figures(
    answers: Sequence[Judged], criterion: Criterion, baseline: str, candidate: str | None
) -> dict[str, Any]:
    by_engine = grouped((answer.engine, answer) for answer in answers)
    by_engine = {name: by_engine[name] for name in sorted(by_engine, key=lambda n: n != baseline)}
    theirs = {answer.state: answer for answer in by_engine.get(baseline, [])}
    ours = by_engine.get(candidate or "", [])
    pairs = [(theirs[answer.state], answer) for answer in ours if answer.state in theirs]
    names = {"baseline": baseline, "candidate": candidate}
    paired = compare(((new.source, old.correct, new.correct) for old, new in pairs), criterion)
    return {
        "engines": {name: engine_figures(each) for name, each in by_engine.items()},
        "paired": paired
        and names | paired | {"unpaired": len(theirs) + len(ours) - 2 * len(pairs)},
        "threshold": _threshold(pairs, criterion),
        "by_kind": _split_by(by_engine, lambda answer: answer.kind),
        "by_question": _split_by(by_engine, lambda answer: answer.question_name),
        "ranking": ranking_figures(by_engine, criterion, baseline, candidate),
        "details": {name: engine_details(each) for name, each in by_engine.items()},
    }


def _split_by(
    by_engine: dict[str, list[Judged]], key: Callable[[Judged], str | None]
) -> dict[str, Any]:
    """Each engine's figures for each value of `key`. Empty unless there are several values."""
    sorts = {sort for each in by_engine.values() for answer in each if (sort := key(answer))}
    return {
        sort: {
            name: engine_figures(asked)
            for name, each in by_engine.items()
            if (asked := [answer for answer in each if key(answer) == sort])
        }
        for sort in (sorted(sorts) if len(sorts) > 1 else ())
    }


def default_baseline(engines: Sequence[str]) -> str:
    """`llm` if there is one, else the first that is not Jev."""
    return min(engines, key=lambda name: (name != "llm", "jev" in name.lower()))


def split_sources(sources: Iterable[str]) -> dict[str, Split]:
    """Splits the sources, by a hash of their names: half choose the threshold, half test it."""
    shuffled = sorted(set(sources), key=digest)
    half = len(shuffled) // 2
    return {name: "selection" if place < half else "test" for place, name in enumerate(shuffled)}


def _threshold(pairs: list[Pair], criterion: Criterion) -> dict[str, Any] | None:
    """Chooses and tests the confidence below which the baseline answers for the candidate."""
    drawn = split_sources(new.source for _, new in pairs if new.split is None)
    splits = grouped((new.split or drawn[new.source], (old, new)) for old, new in pairs)
    if len(splits) < 2 or all(new.refusal is None and new.confidence is None for _, new in pairs):
        return None
    value, test = _lowest_safe_threshold(splits["selection"]), splits["test"]

    def is_kept(answer: Judged) -> bool:
        return value is not None and answer.confidence is not None and answer.confidence >= value

    kept = [new for _, new in test if is_kept(new)]
    routed = [
        (new.source, old.correct, (new if is_kept(new) else old).correct) for old, new in test
    ]
    return {
        "value": value,
        "selection_n": len(splits["selection"]),
        "n": len(test),
        "kept": len(kept),
        "kept_correct": sum(answer.correct for answer in kept),
        "correct": sum(right for _, _, right in routed),
        "baseline_correct": sum(right for _, right, _ in routed),
        "paired": compare(routed, criterion) if kept else None,
    }


def _lowest_safe_threshold(pairs: list[Pair]) -> float | None:
    """The lowest threshold at which routing is right as often as the baseline alone."""
    gains = grouped(
        (new.confidence, new.correct - old.correct)
        for old, new in pairs
        if new.confidence is not None
    )
    lowest, total = None, 0
    for confidence in sorted(gains, reverse=True):
        total += sum(gains[confidence])
        if total >= 0:
            lowest = confidence
    return lowest
