"""Tests for deterministic audits, where a repeat is no new evidence. No I/O.

At temperature 0 a rewording flips some borderline seeds, the same ones every time. For any case
outside the seeds that is noise all the same, so repeats add nothing and the seed is the unit.
"""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from evolve.events.records import Decision
from evolve.proof import fitness, statistics
from evolve.proof.gate import Evidence

# Scores repeat if this share of repeats differs at most, and far fewer than scores of other seeds.
MOST_DIFFERING = 0.1
MOST_DIFFERING_BESIDE_SEEDS = 0.25
DIFFERING_IS_NOISE = 2
# Two draws from one distribution differ by a given amount at most this often.
SAME_MOVE = 1 / 4


def few_differ(differing: int, repeats: int, values: Iterable[Hashable]) -> bool:
    """Whether so few repeats differ that the audit counts as deterministic.

    `values` are of different seeds. If those seldom differ either, matching repeats say little.
    """
    counts = np.array(list(Counter(values).values()), dtype=float)
    between_seeds = 1 - float(counts @ counts) / max(counts.sum(), 1) ** 2
    return differing <= repeats * min(MOST_DIFFERING, MOST_DIFFERING_BESIDE_SEEDS * between_seeds)


def repeats_itself(evidence: Evidence) -> bool:
    cells = _cells(evidence)
    repeats = sum(len(cell) - 1 for cell in cells)
    return bool(repeats) and few_differ(differing(evidence), repeats, (c[0] for c in cells))


def differing(evidence: Evidence) -> int:
    """The repeats whose goal is not the commonest of that side on that seed."""
    return sum(len(cell) - max(Counter(cell).values()) for cell in _cells(evidence))


def p_value(evidence: Evidence, cost: float = 0.0) -> float:
    """The chance that luck moves so many seeds so far past the margin and the cost."""
    moves = statistics.by_seed(fitness.charged_changes(evidence.pairs, evidence.objective.value))
    net = moves - evidence.plan.margin - cost
    net[np.isclose(net, 0, atol=1e-9 * np.abs(moves).max(initial=0))] = 0
    if len(net) and net.min() > 0 and np.allclose(net, net[0], atol=0):
        return SAME_MOVE ** (len(net) - 1) / 2
    return statistics.sign_flip_test(net)


def too_few_seeds(evidence: Evidence) -> Decision:
    moves = statistics.by_seed(fitness.changes(evidence.pairs, evidence.objective.value))
    cases = f"{(moves > 0).sum()} of {len(moves)} cases got better, and {(moves < 0).sum()} worse"
    reason = f"{evidence.gain_in_words}{evidence.doubt_in_words}. Only {cases}."
    return evidence.decision("no_gain", reason)


def with_open_interval(decision: Decision, evidence: Evidence, per_seed: bool) -> Decision:
    """Widen an interval of zero width. Where scores repeat, compute it over the seeds."""
    found = decision.estimate
    if not found or not (per_seed or np.isclose(found.gain, found.low or 0.0, atol=0)):
        return decision
    moves = statistics.by_seed(fitness.charged_changes(evidence.pairs, evidence.objective.value))
    step = float(np.abs(moves).max()) or evidence.objective.span
    estimate = statistics.open_interval(moves, evidence.plan.alpha, step)
    return decision.model_copy(update={"estimate": estimate})


def _cells(evidence: Evidence) -> list[list[float]]:
    values = (
        ((side, rollout.seed), evidence.objective.value(rollout.scores))
        for pair in evidence.measured
        for side, rollout in enumerate(pair)
    )
    return list(statistics.grouped((key, v) for key, v in values if v is not None).values())
