"""How far two variants differ, on any case like the seeds. No I/O.

The seed is the unit, so luck that repeats is never taken for evidence. Stored verdicts rest on
this file: a better method gets a new rule.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evolve.events.records import Estimate
from evolve.selection import fitness, luck, statistics
from evolve.selection.boundary import NORMAL
from evolve.selection.fitness import Floats, Pair
from evolve.selection.gate import Measured
from evolve.selection.plans import RARE_HARM
from evolve.workspace.rubric import Objective

# The tolerance that nobody chose, as a share of the range that the scores have covered.
USUAL_TOLERANCE = 0.05
# Scores surely repeat after so many repeats that all match, or so many that nearly all do.
MATCHING_REPEATS, NEARLY_MATCHING_REPEATS = 48, 120
# Matches tell something only where noise would have made this many differ.
TELLING_DIFFERENCES = 6
POWER_Z = 0.84


class Needs(NamedTuple):
    """What is likely to settle a question. `seeds` is None if the present ones will do."""

    pairs: int
    seeds: int | None


class Moves(NamedTuple):
    """Changes from A to B, and the index of each one's seed."""

    values: Floats
    seeds: Sequence[int]

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def units(self) -> int:
        return max(self.seeds, default=-1) + 1

    @property
    def error(self) -> float:
        """The standard error of the mean, however alike the repeats of one seed are."""
        sums = np.bincount(self.seeds, self.values - self.mean)
        return math.sqrt(float(sums @ sums) * self.units / (self.units - 1)) / len(self.values)

    def student(self, z: float) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.units - 1, NORMAL.cdf(z))) * self.error

    def sure_floor(self, z: float) -> float | None:
        """A lower bound above zero, if there is one. No single outlier can make it so."""
        if self.units < 2 or fitness.z_score(self.values) < z:
            return None
        one_more = z * float(np.abs(self.values).max()) / len(self.values)
        floor = self.mean - max(self.student(z), min(one_more, self.mean / 2))
        return floor if floor > 0 else None

    def floor(self, z: float, step: float) -> float:
        """A lower bound that allows for falls of `step` which have not been met yet.

        The variance is that at the bound, as in Wilson's interval, so it is never zero.
        """
        unmet = z**2 * step / (2 * len(self.values))
        return self.mean - unmet - math.hypot(unmet, self.student(z))


@dataclass(frozen=True)
class Difference:
    """Each pair is (A, B). Gains are of B, signed so that higher is better."""

    measured: Sequence[Measured]
    objective: Objective
    wanted_tolerance: float | None = None

    @cached_property
    def pairs(self) -> list[Pair]:
        return [Pair(a.seed, 1.0, a.scores, b.scores) for a, b in self.measured]

    @cached_property
    def tolerance(self) -> float:
        given = self.wanted_tolerance
        return float(f"{USUAL_TOLERANCE * self.covered:.2g}") if given is None else given

    @cached_property
    def covered(self) -> float:
        values = (self.objective.value(r.scores) for pair in self.measured for r in pair)
        return covered_range([value for value in values if value is not None], self.objective)

    @cached_property
    def repeats(self) -> bool:
        """Whether, as far as can be told, a side gives the same scores on a seed each time."""
        differing, repeats, firsts = self._repeated
        return bool(repeats) and luck.few_differ(differing, repeats, firsts)

    @property
    def surely_repeats(self) -> bool:
        differing, repeats, firsts = self._repeated
        alike = sum(count**2 for count in Counter(firsts).values()) / max(len(firsts), 1) ** 2
        telling = repeats >= MATCHING_REPEATS and repeats * (1 - alike) >= TELLING_DIFFERENCES
        return self.repeats and (repeats >= NEARLY_MATCHING_REPEATS or (telling and not differing))

    @cached_property
    def moves(self) -> Moves:
        return self.counted(fitness.changes(self.pairs, self.objective.value))

    @cached_property
    def gains(self) -> Moves:
        """B's, with each gap that it has beyond A's number taken as a fall."""
        return self.counted(fitness.charged_changes(self.pairs, self.objective.value))

    @cached_property
    def losses(self) -> Moves:
        """The same for A, so that neither side can profit from a gap."""
        turned = [pair._replace(before=pair.after, after=pair.before) for pair in self.pairs]
        return self.counted(fitness.charged_changes(turned, self.objective.value))

    @cached_property
    def step(self) -> float:
        """The largest move that must be allowed for. A rare one could add up to the tolerance."""
        seen = float(np.abs(self.moves.values).max(initial=0)) or self.covered
        return max(seen, min(self.objective.span, self.tolerance / RARE_HARM))

    def harms(self, name: str) -> Floats:
        """How far a critical dimension got worse in each pair, beyond its own tolerance."""
        moves = self.counted(fitness.changes(self.pairs, self.objective.reader(name)))
        return -moves.values - self.objective.rubric[name].tolerance

    def counted(self, found: Sequence[tuple[Pair, float]]) -> Moves:
        """Where scores repeat, a seed counts once."""
        groups = list(statistics.grouped((pair.seed, move) for pair, move in found).values())
        groups = [[fmean(group)] for group in groups] if self.repeats else groups
        values = np.array([move for group in groups for move in group], dtype=float)
        return Moves(values, [at for at, group in enumerate(groups) for _ in group])

    def estimate(self, z: float) -> Estimate | None:
        """The interval leaves out zero only if the difference is clear."""
        if not len(self.moves.values):
            return None
        if self.moves.units < 2:
            return Estimate(gain=self.moves.mean, low=None, high=None)
        low, high = (
            side.sure_floor(z) or max(min(side.floor(z, self.step), 0.0), -self.objective.span)
            for side in (self.gains, self.losses)
        )
        return Estimate(gain=self.moves.mean, low=low, high=0.0 - high)

    def needs(self, z: float) -> Needs | None:
        """To show either a difference or none, four times in five, if the estimate is true."""
        moves = self.moves
        if moves.units < 2:
            return None
        gain, power = abs(moves.mean), (z + POWER_Z) ** 2
        # Each way to an answer: the distance to be shown, and the variance added for what is unmet.
        room = self.tolerance - gain
        ways = [(gain, 0.0), (room, z**2 * room * self.step / power)]
        ways = [(distance**2 / power, unmet) for distance, unmet in ways if distance > 0]
        noise, between = self._variances()
        spare = [(most - between / moves.units, unmet) for most, unmet in ways]
        pairs = [(noise + unmet) / most for most, unmet in spare if most > 0]
        if pairs and not self.repeats:
            return Needs(math.ceil(max(min(pairs), 1.5 * len(self.pairs))), None)
        if not ways:
            return None
        seeds = min((noise + between + unmet) / most for most, unmet in ways)
        seeds = math.ceil(max(seeds, 1.5 * moves.units))
        return Needs(seeds + MATCHING_REPEATS // 2, seeds)

    def _variances(self) -> tuple[float, float]:
        """Of a move between repeats, and between seeds as far as that stands out from it."""
        moves, count = self.moves, len(self.moves.values)
        groups = statistics.grouped(zip(moves.seeds, moves.values.tolist(), strict=True))
        within, whole = statistics.spread(list(groups.values())).within_sd, moves.error**2
        if within is None:
            return (0.0, whole * count) if self.repeats else (whole * count, 0.0)
        from_noise = within**2 / count * (1 + 2 * math.sqrt(2 / (moves.units - 1)))
        return within**2, max(whole - from_noise, 0.0) * moves.units

    @cached_property
    def _repeated(self) -> tuple[int, int, list[object]]:
        """The repeats that differ, all the repeats, and each side's first scores on each seed."""
        objective = self.objective
        cells = statistics.grouped(
            ((side, r.seed), (objective.value(r.scores), *map(r.scores.get, objective.critical)))
            for pair in self.measured
            for side, r in enumerate(pair)
            if r.scores and objective.complete(r.scores)
        ).values()
        differing = sum(len(cell) - max(Counter(cell).values()) for cell in cells if cell[1:])
        return differing, sum(map(len, cells)) - len(cells), [cell[0] for cell in cells]


def covered_range(values: Sequence[float], objective: Objective) -> float:
    """A declared range can be far wider than any score, so it counts only if all are alike."""
    return max(values, default=0.0) - min(values, default=0.0) or objective.span
