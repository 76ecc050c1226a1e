"""How far two variants differ, on any case like the seeds. No I/O.

The seed is the unit, so luck that repeats is never taken for evidence. Stored verdicts rest on
this file: a better method gets a new rule.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evolve.events.records import Estimate
from evolve.proof import fitness, luck, statistics
from evolve.proof.boundary import NORMAL
from evolve.proof.contributions import Measured, largest_gain, pairs_of
from evolve.proof.fitness import Flags, Floats, Ints, Pair
from evolve.proof.plans import RARE_HARM
from evolve.workspace.rubric import Objective, Reader

# The tolerance that nobody chose, as a share of the usual range of the scores.
USUAL_TOLERANCE = 0.05
# Scores surely repeat after so many repeats that all match, or so many that nearly all do.
MATCHING_REPEATS, NEARLY_MATCHING_REPEATS = 48, 120
# Matching repeats show determinism only if noise would have made at least this many differ.
TELLING_DIFFERENCES = 6
# The estimate that a forecast rests on is itself noisy, so it plans for more power than is usual.
POWER_Z = 1.65


class Needs(NamedTuple):
    """What is likely to settle a question. `seeds` is None if the present ones will do."""

    pairs: int
    seeds: int | None


class Moves(NamedTuple):
    """Changes from A to B, and the index of each one's seed."""

    values: Floats
    seeds: Ints

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def units(self) -> int:
        return int(self.seeds.max(initial=-1)) + 1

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
    """The paired differences of (A, B). Gains are of B, signed so that higher is better."""

    measured: Sequence[Measured]
    objective: Objective
    wanted_tolerance: float | None = None

    @cached_property
    def pairs(self) -> list[Pair]:
        return pairs_of(
            self.measured, self.objective, by_unit=bool(self.objective.metric) and self.repeats
        )

    @cached_property
    def tolerance(self) -> float:
        if self.wanted_tolerance is not None:
            return self.wanted_tolerance
        return float(f"{USUAL_TOLERANCE * usual_range(self._values, self.objective):.2g}")

    @cached_property
    def scored(self) -> Flags:
        """For each pair, whether each side has the goal and every critical dimension."""
        found: Flags = ~np.isnan([self._table, *self._critical.values()]).any(axis=0)
        return found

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
    def distinct(self) -> Sequence[Measured]:
        """Where scores repeat, one pair for each seed."""
        if not self.repeats:
            return self.measured
        scored_first = np.argsort(~self.scored.all(axis=1), kind="stable")
        firsts = np.unique(self._seeds[scored_first], return_index=True)[1]
        return [self.measured[at] for at in scored_first[firsts]]

    @cached_property
    def moves(self) -> Moves:
        table = self._table
        if self.objective.metric:
            values = [
                self.objective.value(side) for p in self.pairs for side in (p.before, p.after)
            ]
            table = np.array(values, dtype=float).reshape(-1, 2)
        return self._counted(table[:, 1] - table[:, 0], self._units)

    @cached_property
    def gains(self) -> Moves:
        """B's gains. Each gap that it has beyond A's number counts as a fall."""
        return self._charged(self.pairs) if np.isnan(self._table).any() else self.moves

    @cached_property
    def losses(self) -> Moves:
        """The same for A, so that neither side can profit from a gap."""
        if not np.isnan(self._table).any():
            return self.moves._replace(values=-self.moves.values)
        return self._charged([Pair(p.seed, 1.0, p.after, p.before) for p in self.pairs])

    @cached_property
    def step(self) -> float:
        """The largest move that must be allowed for. A rare one could add up to the tolerance."""
        seen = float(np.abs(self.moves.values).max(initial=0)) or covered_range(
            self._values, self.objective
        )
        possible = largest_gain(self.measured, self.objective) if self.objective.metric else 0.0
        return max(seen, possible, min(self.objective.span, self.tolerance / RARE_HARM))

    def harms(self, name: str) -> Floats:
        """How far a critical dimension got worse in each pair, beyond its own tolerance."""
        a, b = self._critical[name].T
        return self._counted(a - b, self._units).values - self.objective.rubric[name].tolerance

    def estimate(self, z: float) -> Estimate | None:
        """The mean gain with its interval, which excludes zero only if the difference is
        significant.
        """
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
        """The pairs and seeds needed to show a difference or equivalence, if the estimate holds."""
        moves = self.moves
        if moves.units < 2:
            return None
        # A difference that is not yet clear is more often smaller than it looks.
        gain, power = max(abs(moves.mean) - moves.error / 2, 0.0), (z + POWER_Z) ** 2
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
        """The variance of a move within a seed, and between seeds beyond what noise explains."""
        moves, count = self.moves, len(self.moves.values)
        groups = statistics.grouped(zip(moves.seeds.tolist(), moves.values.tolist(), strict=True))
        within, whole = statistics.spread(list(groups.values())).within_sd, moves.error**2
        if within is None:
            return (0.0, whole * count) if self.repeats else (whole * count, 0.0)
        from_noise = within**2 / count * (1 + 2 * math.sqrt(2 / (moves.units - 1)))
        return within**2, max(whole - from_noise, 0.0) * moves.units

    def _charged(self, pairs: list[Pair]) -> Moves:
        found = fitness.charged_changes(pairs, self.objective.value)
        moves = np.array([move for _, move in found], dtype=float)
        return self._counted(moves, _numbered([pair.seed for pair, _ in found]))

    def _counted(self, moves: Floats, seeds: Ints) -> Moves:
        """Those that were measured. Where scores repeat, a seed counts once."""
        known = ~np.isnan(moves)
        moves, seeds = moves[known], np.unique(seeds[known], return_inverse=True)[1]
        if not self.repeats:
            return Moves(moves, seeds)
        means = np.bincount(seeds, moves) / np.bincount(seeds)
        return Moves(means, np.arange(len(means)))

    def _read(self, read: Reader) -> Floats:
        """A row for each pair. What was not measured is NaN."""
        values = [read(rollout.scores) for pair in self.measured for rollout in pair]
        return np.array(values, dtype=float).reshape(-1, 2)

    @cached_property
    def _table(self) -> Floats:
        return self._read(self.objective.value)

    @cached_property
    def _critical(self) -> dict[str, Floats]:
        return {name: self._read(self.objective.reader(name)) for name in self.objective.critical}

    @cached_property
    def _seeds(self) -> Ints:
        return _numbered([a.seed for a, _ in self.measured])

    @cached_property
    def _units(self) -> Ints:
        return _numbered([pair.seed for pair in self.pairs])

    @cached_property
    def _values(self) -> list[float]:
        return list(self._table[~np.isnan(self._table)].tolist())

    @cached_property
    def _repeated(self) -> tuple[int, int, list[object]]:
        """The repeats that differ, all the repeats, and each side's usual scores on each seed."""
        cells = (2 * self._seeds[:, None] + np.arange(2)).ravel()
        scores = np.array([table.ravel() for table in (self._table, *self._critical.values())]).T
        whole = self.scored.ravel()
        counts = Counter(zip(cells[whole].tolist(), *scores[whole].T.tolist(), strict=True))
        usual = {key[0]: (count, key[1:]) for key, count in reversed(counts.most_common())}
        total, matching = int(whole.sum()), sum(count for count, _ in usual.values())
        return total - matching, total - len(usual), [scores for _, scores in usual.values()]


def _numbered(names: list[str]) -> Ints:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.intp)


def covered_range(values: Sequence[float], objective: Objective) -> float:
    """The observed range of scores, or the declared one if they are all equal."""
    return max(values, default=0.0) - min(values, default=0.0) or objective.span


def usual_range(values: Sequence[float], objective: Objective) -> float:
    """The range from the 5th to the 95th percentile, so that a long tail does not stretch it."""
    low, high = np.quantile(values or [0.0], [0.05, 0.95], method="nearest")
    return float(high - low) or covered_range(values, objective)
