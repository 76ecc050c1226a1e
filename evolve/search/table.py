"""Every rollout of a search, as a table of mixes, seeds and scores."""

import math
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from evolve.common.protocol import Gap
from evolve.events.records import Rollout
from evolve.proof.fitness import Flags, Floats, Ints
from evolve.search.edits import Edits, Mix
from evolve.workspace.rubric import Objective

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# No edit can cause these.
BLAMELESS = (Gap.CREDENTIALS, Gap.RATE_LIMIT, Gap.QUOTA, Gap.CACHED)
# Stands for the goal beside the names of dimensions.
GOAL = ""
# Of each seed, so many rollouts are kept whole, for the mutator to be shown one.
LATEST_KEPT = 16
# A seed that has given no score in so many tries, and never any, gets no more.
MOST_TRIES = 4


class RolloutTable:
    """A row is a rollout, and a column an edit. Scores are signed so that higher is better.

    `repeats` says whether the same policy gets the same scores on a seed again.
    """

    def __init__(self, seeds: Sequence[str], objective: Objective, edits: Edits) -> None:
        self.seeds, self.objective, self.edits = list(seeds), objective, edits
        self.index = {seed: at for at, seed in enumerate(seeds)}
        self.repeats = False
        self.mixes: list[Mix] = []
        self.rollouts: Counter[str] = Counter()
        self.reached: set[str] = set()
        self.unmixed = 0
        self.scorable = np.ones(len(seeds), dtype=bool)
        self._gaps = Counter[int]()
        self._columns: dict[str, int] = {}
        self._on, self._starts, self._seed_of = array("q"), array("q", [0]), array("q")
        self._values = {n: array("d") for n in (GOAL, *objective.critical, *objective.auxiliary)}
        self._first_try, self._tried = array("b"), dict[tuple[Mix, int], bool]()
        self._fair = array("b")
        self._claimed: set[tuple[Mix, int]] = set()
        self._latest: dict[str, deque[tuple[Rollout, float]]] = {}

    def __len__(self) -> int:
        return len(self._seed_of)

    def add(self, rollout: Rollout) -> None:
        if (seed := self.index.get(rollout.seed)) is None or rollout.gap in BLAMELESS:
            return
        on, value = rollout.on, self.objective.value(rollout.scores)
        self.rollouts.update(on)
        if value is not None:
            new = (name for name in on if name not in self.reached and name in self.edits)
            self.reached.update([n for n in new if self.edits[n].section not in rollout.unreached])
            latest = self._latest.setdefault(rollout.seed, deque(maxlen=LATEST_KEPT))
            latest.append((rollout, value))
        self._gaps[seed] += value is None
        self.scorable[seed] = rollout.seed in self._latest or self._gaps[seed] < MOST_TRIES
        self.mixes.append(on)
        self._on.extend(self._columns.setdefault(name, len(self._columns)) for name in on)
        self._starts.append(len(self._on))
        self._seed_of.append(seed)
        self.unmixed += not on
        self._first_try.append((on, seed) not in self._tried)
        sources = (self.edits[name].written_from for name in on if name in self.edits)
        self._fair.append(not any(rollout.seed in seeds for seeds in sources))
        self._tried[on, seed] = value is not None
        for name, column in self._values.items():
            score = self.objective.reader(name)(rollout.scores) if name else value
            column.append(math.nan if score is None else score)

    def has_run(self, mix: Mix, seed: int) -> bool:
        return (mix, seed) in self._tried

    def has_scored(self, mix: Mix, seed: int) -> bool:
        return self._tried.get((mix, seed), False)

    def claim(self, mix: Mix, seed: int) -> bool:
        """Whether this rollout could tell anything new. If scores repeat, it can do so once."""
        if not (self.repeats and self.scorable[seed]):
            return bool(self.scorable[seed])
        new = (mix, seed) not in self._tried and (mix, seed) not in self._claimed
        self._claimed.add((mix, seed))
        return new

    def passed(self, rollout: Rollout) -> bool:
        return self.objective.value(rollout.scores) == self.objective.best

    def nearest(self, seed: str, parent: Mix, failed: bool = False) -> Rollout | None:
        """The seed's rollout that is most like the parent's, and of several the worst."""
        wanted, best = set(parent), self.objective.best

        def distance(entry: tuple[Rollout, float]) -> tuple[int, int, float]:
            shared = len(wanted.intersection(entry[0].on))
            return -shared, len(entry[0].on) - shared, entry[1]

        known = [each for each in self._latest.get(seed, ()) if not failed or each[1] < best]
        return min(reversed(known), key=distance)[0] if known else None

    def scored(self) -> list[Rollout]:
        """The latest on each seed."""
        return [rollout for latest in self._latest.values() for rollout, _ in latest]

    def columns(self, names: Iterable[str]) -> Ints:
        columns = self._columns
        return np.array([columns.setdefault(name, len(columns)) for name in names], dtype=np.intp)

    def design(self) -> "csr_array":
        from scipy.sparse import csr_array

        parts = np.ones(len(self._on)), np.array(self._on), np.array(self._starts)
        return csr_array(parts, (len(self), len(self._columns)))

    def seed_of(self) -> Ints:
        return np.array(self._seed_of, dtype=np.intp)

    def values(self, dimension: str = GOAL) -> Floats:
        """NaN stands for a gap."""
        return np.array(self._values[dimension])

    def counted(self) -> Flags:
        """The rows that are evidence. If scores repeat, a repeat is none."""
        return np.array(self._first_try, dtype=bool) if self.repeats else np.ones(len(self), bool)

    def fair(self) -> Flags:
        """The rows in which no edit met a seed that it was written from."""
        return np.array(self._fair, dtype=bool)

    def recent(self, alive: Iterable[str], most: int) -> Ints:
        """The columns of these edits, and then of those that were on most recently."""
        first = self.columns(alive)
        last_used = np.zeros(len(self._columns))
        last_used[np.array(self._on, dtype=np.intp)] = np.arange(len(self._on))
        last_used[first] = math.inf
        return np.sort(np.argsort(-last_used, kind="stable")[:most])
