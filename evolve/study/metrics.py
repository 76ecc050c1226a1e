"""How good one engine's answers are: accuracy, calibration, and how confidence ranks errors."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any

from evolve.proof.statistics import grouped
from evolve.study.answers import Judged

BINS = 10
_UPPER_EDGES = [edge / BINS for edge in range(1, BINS + 1)]


def engine_figures(answers: Sequence[Judged]) -> dict[str, Any]:
    """Accuracy and latency over all answers, and calibration over the admitted ones."""
    admitted = [answer for answer in answers if answer.refusal is None]
    correct, bins = sum(answer.correct for answer in answers), reliability(admitted)
    calibrated = sum(each["n"] for each in bins)
    gaps = sum(each["n"] * abs(each["accuracy"] - each["confidence"]) for each in bins)
    return {
        "n": len(answers),
        "correct": correct,
        "accuracy": correct / len(answers),
        "unadmitted": len(answers) - len(admitted),
        "brier": average(answer.brier for answer in admitted),
        "ece": gaps / calibrated if calibrated else None,
        "error_auroc": error_auroc(admitted),
        "median_seconds": average((answer.seconds for answer in answers), median),
        "mean_levels_off": average(answer.levels_off for answer in admitted),
    }


def engine_details(answers: Sequence[Judged]) -> dict[str, Any]:
    admitted = [answer for answer in answers if answer.refusal is None]
    mistakes = Counter((each.label, each.choice) for each in admitted if not each.correct)
    refusals = Counter(each.refusal for each in answers if each.refusal)
    return {
        "refusals": [{"reason": reason, "n": n} for reason, n in refusals.most_common()],
        "commonest_refusal": commonest(each.refusal for each in answers),
        "mistakes": [
            {"label": label, "choice": choice, "n": n}
            for (label, choice), n in mistakes.most_common()
        ],
        "reliability": reliability(admitted),
        "risk_coverage": risk_coverage(admitted, len(answers)),
    }


def reliability(admitted: Sequence[Judged]) -> list[dict[str, Any]]:
    """The bins of confidence that hold an answer. A bin includes its upper edge."""
    bins = grouped((bisect_left(_UPPER_EDGES, pair[0]), pair) for pair in _rated(admitted))
    return [
        {
            "n": len(members),
            "confidence": fmean(confidence for confidence, _ in members),
            "accuracy": fmean(correct for _, correct in members),
        }
        for _, members in sorted(bins.items())
    ]


def error_auroc(admitted: Sequence[Judged]) -> float | None:
    """The chance that a wrong answer is less confident than a right one. A tie counts half."""
    right_so_far, ordered = 0, 0.0
    for _, right, wrong in _by_confidence(admitted):
        ordered += wrong * (right_so_far + right / 2)
        right_so_far += right
    pairs = right_so_far * (len(_rated(admitted)) - right_so_far)
    return ordered / pairs if pairs else None


def risk_coverage(admitted: Sequence[Judged], n: int) -> list[dict[str, float]]:
    """At each threshold: the share of all `n` answers that reach it, and their error rate."""
    points, taken, errors = [], 0, 0
    for threshold, right, wrong in _by_confidence(admitted):
        taken, errors = taken + right + wrong, errors + wrong
        points.append({"threshold": threshold, "coverage": taken / n, "risk": errors / taken})
    return points


def average(values: Iterable[float | None], by: Callable[..., float] = fmean) -> float | None:
    known = [value for value in values if value is not None]
    return by(known) if known else None


def _rated(answers: Sequence[Judged]) -> list[tuple[float, bool]]:
    """The confidence of each answer that has one, and whether it is right."""
    return [(each.confidence, each.correct) for each in answers if each.confidence is not None]


def commonest(reasons: Iterable[str | None]) -> dict[str, Any] | None:
    """The commonest reason and its count. Reasons that differ only in numbers count as one."""
    kinds = grouped((re.sub(r"[\d.]+", "", reason), reason) for reason in reasons if reason)
    if not (alike := max(kinds.values(), key=len, default=None)):
        return None
    return {"reason": Counter(alike).most_common(1)[0][0], "n": len(alike)}


def _by_confidence(admitted: Sequence[Judged]) -> list[tuple[float, int, int]]:
    """Each confidence, highest first, with its counts of right and wrong answers."""
    groups = grouped(_rated(admitted))
    return sorted(((c, sum(hits), hits.count(False)) for c, hits in groups.items()), reverse=True)
