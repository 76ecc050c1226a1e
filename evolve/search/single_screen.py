"""The screen of `keep: single`: a dozen mutations at once, to find the best one. No I/O."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from evolve.events.records import Proposed, Rollout
from evolve.search.kalman import Belief, KalmanFilter
from evolve.search.screen import Screen
from evolve.search.seed_stats import SeedStats
from evolve.workspace.rubric import Objective, Scores

PLACES, PLACES_UNPOOLED = 12, 3
# The SD that effects are first thought to have, in SDs of the noise, at a budget of 1,000.
# A larger budget can confirm smaller gains, so it looks for them.
PRIOR = 0.245
PRIOR_POWER = 0.2
CHANCE_ON = 0.42
DRAWS_BETWEEN_REFRESHES = 8


@dataclass
class Effect:
    """What is known of one mutation. `belief` is as of when it last left the pool."""

    belief: Belief
    rollouts: int = 0
    harm: dict[str, float] = field(default_factory=dict)
    harm_squares: dict[str, float] = field(default_factory=dict)

    @property
    def harm_z(self) -> tuple[float, str]:
        """The highest z for harm to a critical dimension, and that dimension."""
        scores = [(self.harm[n] / math.sqrt(sq), n) for n, sq in self.harm_squares.items() if sq]
        return max(scores, default=(0.0, ""))


class SingleScreen(Screen):
    size: int

    def __init__(
        self, seeds: Sequence[str], objective: Objective, pooled: bool, rollouts: int
    ) -> None:
        super().__init__(objective)
        size, prior = (
            PLACES if pooled else PLACES_UNPOOLED,
            PRIOR * (1000 / rollouts) ** PRIOR_POWER,
        )
        self.stats, self.size = SeedStats(seeds), size
        self._prior = prior
        self._model = KalmanFilter(len(seeds), size, prior)
        self._effects: dict[str, Effect] = {}
        self._places: dict[str, int] = {}
        self._draws = 0
        self._chances: list[float] = []

    @property
    def alive(self) -> Collection[str]:
        return self._places.keys()

    @property
    def noise(self) -> float:
        """The SD of a rollout about what the model predicts."""
        return self._model.noise

    @property
    def scale(self) -> float:
        """The size of effect worth looking for, in noise SDs. It rises if effects prove large."""
        return float(self._prior * math.sqrt(self._model.width))

    def effect(self, name: str) -> Effect:
        if name not in self._effects:
            self._effects[name] = Effect(self._model.unknown)
        return self._effects[name]

    def belief(self, name: str) -> tuple[float, float]:
        """The mean and SD of a mutation's effect, in noise SDs."""
        model = self._model
        if name in self._places:
            mean, variance = model.effect(self._places[name])
        else:
            mean, variance = (figures.item(model.best) for figures in self.effect(name).belief)
        return mean / model.noise if model.noise else 0.0, math.sqrt(variance)

    def gain(self, name: str) -> float:
        """A mutation's likely effect, in units of the goal."""
        return self.belief(name)[0] * self.noise

    def estimate(self, name: str) -> tuple[float | None, int]:
        rollouts = self.effect(name).rollouts
        return self.gain(name) if rollouts else None, rollouts

    def admit(self, proposed: Proposed, generation: int) -> None:
        name = proposed.id
        self._places[name] = min(set(range(self.size)) - set(self._places.values()))
        self._model.put(self._places[name], self.effect(name).belief)

    def retire(self, name: str) -> None:
        if name in self._places:
            self.effect(name).belief = self._model.take(self._places.pop(name))

    def absorb(self, name: str) -> None:
        others = [place for other, place in self._places.items() if other != name]
        self._model.absorb(self._places[name], others)
        self.retire(name)
        self.stats.fade()

    def draw(
        self, groups: Sequence[Sequence[str]], rng: random.Random, noiseless: bool
    ) -> tuple[str, list[str]]:
        """A seed, and the mutations to turn on: at most one of each group."""
        if self._draws % DRAWS_BETWEEN_REFRESHES == 0:
            self._chances = list(accumulate(self.stats.screening_chances(noiseless).tolist()))
        self._draws += 1
        odds = CHANCE_ON / (1 - CHANCE_ON)
        on = [rng.choice(group) for group in groups if rng.random() > 1 / (1 + odds * len(group))]
        return rng.choices(self.stats.seeds, cum_weights=self._chances)[0], on

    def observe(self, rollout: Rollout, current: bool) -> None:
        if not current:
            return
        seed, on, value = rollout.seed, rollout.on, self.objective.value(rollout.scores)
        if value is not None:
            self.stats.observe(seed, value)
        if rollout.purpose == "screen":
            self._watch_critical(on, rollout.scores)
        super().observe(rollout, current)
        if (i := self.stats.index.get(seed)) is None or (value is None and not on):
            return
        alive = [name for name in on if name in self._places]
        for name in alive:
            self._effects[name].rollouts += 1
        if value is not None:
            value -= sum(self.gain(name) for name in on if name not in alive)
        self._model.update(i, [self._places[name] for name in alive], value)

    def _watch_critical(self, on: Sequence[str], scores: Scores | None) -> None:
        for name, usual in self._usual.items():
            value = self.objective.reader(name)(scores)
            if value is None or not usual.count or not (harm := usual.mean - value):
                continue
            share = len(on) / len(self._places) if len(self._places) > 2 else CHANCE_ON
            for mutation in self._places:
                effect, term = self._effects[mutation], harm * ((mutation in on) - share)
                effect.harm[name] = effect.harm.get(name, 0.0) + term
                effect.harm_squares[name] = effect.harm_squares.get(name, 0.0) + term**2
