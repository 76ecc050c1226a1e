"""The screen of `keep: sets`: every rollout of the search, and what they say together. No I/O."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evolve.events.records import Proposed, Rollout
from evolve.proof.fitness import Floats, Ints
from evolve.protocol import Gap
from evolve.search import culprits
from evolve.search.effects import Effects, expit
from evolve.search.screen import Screen
from evolve.workspace.rubric import Objective

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A fit moves at most this many effects, the most recently used, so that its cost stays bounded.
MOST_REFITTED = 160
# No mutation can cause these.
BLAMELESS = (Gap.CREDENTIALS, Gap.RATE_LIMIT, Gap.QUOTA, Gap.CACHED)
# Stands beside the names of dimensions: for the goal's values, and for the risk of having none.
UNSCORED = ""


class Beliefs(NamedTuple):
    """By mutation: its effect on the champion in log-odds, and its chances."""

    mean: Floats
    sd: Floats
    helps: Floats
    harms: Floats
    upside: Floats
    risk: Floats
    gap_risk: Floats
    rollouts: Floats


class SetScreen(Screen):
    """Rollouts are stored against the starting policy, so evidence outlives a KEEP."""

    def __init__(self, seeds: Sequence[str], objective: Objective) -> None:
        super().__init__(objective)
        self.seeds, self._seed_index = list(seeds), {seed: i for i, seed in enumerate(seeds)}
        self.effects = Effects(len(seeds))
        self.rollouts: Counter[str] = Counter()
        self.reached: set[str] = set()
        self.unfitted = self.unmixed = 0
        self._alive: dict[str, None] = {}
        self._proposals: dict[str, Proposed] = {}
        self._columns: dict[str, int] = {}
        # The kept mutations in each generation's champion, and those that each rewrite built on.
        self._standing: list[list[str]] = [[]]
        self._built_on: dict[str, list[str]] = {}
        self._on, self._starts, self._seed_of = array("q"), array("q", [0]), array("q")
        self._values = {
            name: array("d") for name in (UNSCORED, *objective.critical, *objective.auxiliary)
        }
        self._first_try, self._tried = array("b"), set[int]()
        self._claimed: set[int] = set()
        self._risks = {UNSCORED: np.zeros(1)}
        self._estimates: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._seed_of)

    @property
    def alive(self) -> Collection[str]:
        return self._alive.keys()

    @property
    def champion_odds(self) -> Floats:
        """For each seed."""
        kept = self.effects.beliefs(self._indices(self._standing[-1]))[0]
        return self.effects.seed_odds + float(kept.sum())

    @property
    def unproposed(self) -> Beliefs:
        return Beliefs(*self.effects.unproposed, *np.zeros((3, 1)))

    def admit(self, proposed: Proposed, generation: int) -> None:
        name = proposed.id
        self._alive[name] = None
        if name not in self._columns:
            self._columns[name], self._proposals[name] = len(self._columns), proposed
            self._built_on[name] = self._replaced_by(name, self._standing[generation])

    def retire(self, name: str) -> None:
        self._alive.pop(name, None)

    def absorb(self, name: str) -> None:
        self._standing.append(self._effective([name], self._standing[-1]))

    def observe(self, rollout: Rollout, current: bool) -> None:
        super().observe(rollout, current)
        if (seed := self._seed_index.get(rollout.seed)) is None or rollout.gap in BLAMELESS:
            return
        value = self.objective.value(rollout.scores)
        if value is None and not rollout.on:
            self._forget_outage()
        self.rollouts.update(rollout.on)
        if value is not None:
            labels = (
                (name, self._proposals[name].mutation.label)
                for name in rollout.on
                if name not in self.reached
            )
            self.reached.update([name for name, label in labels if label not in rollout.unreached])
        on = self._effective(rollout.on, self._standing[rollout.generation])
        self._on.extend(self._columns[name] for name in on)
        self._starts.append(len(self._on))
        self._seed_of.append(seed)
        self.unfitted += 1
        self.unmixed += not rollout.on
        self._first_try.append((key := hash((rollout.policy, seed))) not in self._tried)
        self._tried.add(key)
        for name, column in self._values.items():
            score = self.objective.reader(name)(rollout.scores) if name else value
            column.append(math.nan if score is None else score)

    def has_run(self, policy: str, seed: str) -> bool:
        return hash((policy, self._seed_index[seed])) in self._tried

    def claim(self, policy: str, seed: str) -> bool:
        """Whether this policy is new to this seed. From now on it is not."""
        key = hash((policy, self._seed_index[seed]))
        new = key not in self._tried and key not in self._claimed
        self._claimed.add(key)
        return new

    def rests_on(self, policy: str, members: Sequence[str]) -> bool:
        """Whether rollouts of this very policy are a fair part of what is known of a member."""
        own = sum(hash((policy, seed)) in self._tried for seed in range(len(self.seeds)))
        return own > min(self.rollouts[name] for name in members) / 4

    def in_order(self, names: Iterable[str]) -> list[str]:
        """As they were proposed, so that a set is one policy however it was found."""
        return sorted(names, key=self._columns.__getitem__)

    def fit(self, repeats_count: bool) -> None:
        self.unfitted, (mixes, seeds) = 0, self._design()
        self._estimates.clear()
        goal = np.array(self._values[UNSCORED])
        counted = np.array(self._first_try, bool) | repeats_count
        if (scored := counted & ~np.isnan(goal)).any():
            self.effects.fit(mixes[scored], seeds[scored], goal[scored], self._recent())
        # What is in the champion is on in every rollout, so it is part of the background.
        mixes.data[np.isin(mixes.indices, self._indices(self._standing[-1]))] = 0
        mixes.eliminate_zeros()
        unmixed, unscored = np.diff(mixes.indptr) == 0, np.isnan(goal)
        for name in self.objective.critical:
            values = np.array(self._values[name])
            unscored |= np.isnan(values)
            if (rows := counted & ~np.isnan(values)).any():
                tolerance = self.objective.rubric[name].tolerance
                failed, rate = culprits.failures_among(values[rows], unmixed[rows], tolerance)
                self._risks[name] = culprits.blame(mixes[rows], seeds[rows], failed, rate)
        self._risks[UNSCORED] = culprits.blame(mixes, seeds, unscored)

    def beliefs(self, names: Sequence[str]) -> Beliefs:
        """As of the last fit. A rewrite is set against the kept changes that it would replace."""
        from scipy.special import ndtr

        mean, sd, helps, harms, upside = self.effects.beliefs(self._indices(names))
        for at, name in enumerate(names if self._standing[-1] else ()):
            replaced = self._replaced_by(name, self._standing[-1])
            if lost := [kept for kept in replaced if kept not in self._built_on[name]]:
                means, sds, *_ = self.effects.beliefs(self._indices(lost))
                mean[at], sd[at] = mean[at] - means.sum(), math.hypot(sd[at], *sds)
                helps[at], harms[at] = ndtr([mean[at] / sd[at], -mean[at] / sd[at]])
                upside[at] = max(upside[at] - means.sum(), mean[at] + sd[at], 0)
        risks = self.risks(names)
        safe = np.prod([1 - risk for risk in risks.values()], axis=0)
        rollouts = np.array([self.rollouts[name] for name in names], dtype=float)
        return Beliefs(mean, sd, helps, harms, upside, 1 - safe, risks[UNSCORED], rollouts)

    def risks(self, names: Sequence[str]) -> dict[str, Floats]:
        """By critical dimension, and for UNSCORED: each mutation's chance of being a culprit."""
        columns = self._indices(names)
        return {
            cause: risk[np.minimum(columns, len(risk) - 1)] for cause, risk in self._risks.items()
        }

    def losses(self, names: Sequence[str], dimension: str) -> tuple[Floats, Floats]:
        """What each mutation takes off a dimension, and the z of that."""
        (mixes, seeds), values = self._design(), np.array(self._values[dimension])
        if not (rows := ~np.isnan(values)).any() or np.ptp(values[rows]) == 0:
            return np.zeros(len(names)), np.zeros(len(names))
        columns = np.array(list(dict.fromkeys([*self._indices(names), *self._recent()])))
        sizes, scores = culprits.losses(mixes[rows][:, columns], seeds[rows], values[rows])
        return sizes[: len(names)], scores[: len(names)]

    def gains(self, lifts: Floats) -> Floats:
        """What each lift in log-odds would add to the champion's goal."""
        odds = self.champion_odds
        found: Floats = (expit(odds + lifts[:, None]) - expit(odds)).mean(1)
        return self.effects.unit * found

    def gain(self, lift: float) -> float:
        return float(self.gains(np.array([lift]))[0])

    def pair_sds(self, lift: float) -> Floats:
        """By seed, the root mean square of a pair's gain in a test of this lift."""
        effects, before = self.effects, expit(self.champion_odds).clip(0.02, 0.98)
        after = expit(self.champion_odds + lift).clip(0.02, 0.98)
        noise = effects.dispersion * (before * (1 - before) + after * (1 - after))
        squares = effects.unit**2 * (noise + (after - before) ** 2)
        found: Floats = np.sqrt(squares + 2 * effects.hidden_variance * noise / noise.mean())
        return found + 1e-12

    def estimate(self, name: str) -> tuple[float | None, int]:
        if not self.rollouts[name]:
            return None, 0
        if name not in self._estimates:
            self._estimates[name] = self.gain(self.beliefs([name]).mean[0])
        return self._estimates[name], self.rollouts[name]

    def _indices(self, names: Iterable[str]) -> Ints:
        return np.array([self._columns[name] for name in names], dtype=np.intp)

    def _design(self) -> tuple["csr_array", Ints]:
        from scipy.sparse import csr_array

        parts = np.ones(len(self._on)), np.array(self._on), np.array(self._starts)
        return csr_array(parts, (len(self), len(self._columns))), np.array(self._seed_of)

    def _recent(self) -> Ints:
        last_used = np.zeros(len(self._columns))
        last_used[np.array(self._on)] = np.arange(len(self._on))
        last_used[self._indices(self._alive)] = math.inf
        return np.sort(np.argsort(-last_used, kind="stable")[:MOST_REFITTED])

    def _replaced_by(self, name: str, standing: list[str]) -> list[str]:
        proposed = self._proposals[name]
        label = None if proposed.added else proposed.mutation.label
        return [kept for kept in standing if self._proposals[kept].mutation.label == label]

    def _effective(self, on: Sequence[str], standing: list[str]) -> list[str]:
        """All whose effects are in a mix. A rewrite carries those of the text that it built on."""
        if not standing:
            return list(on)
        rewritten = {p.mutation.label for name in on if not (p := self._proposals[name]).added}
        left = [kept for kept in standing if self._proposals[kept].mutation.label not in rewritten]
        return [*left, *(each for name in on for each in (*self._built_on[name], name))]

    def _forget_outage(self) -> None:
        """The champion alone has failed, so the failures just before were nobody's fault."""
        while (
            self._seed_of
            and self._starts[-1] > self._starts[-2]
            and math.isnan(self._values[UNSCORED][-1])
        ):
            for column in self._values.values():
                column.pop()
            del self._starts[-1], self._seed_of[-1], self._first_try[-1]
            del self._on[self._starts[-1] :]
