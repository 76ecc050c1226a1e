"""A screen learns from rollouts that mix several mutations. No I/O.

It only chooses what to test, so its mistakes cost budget and never validity.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from evolve.events.records import Proposed, Rollout
from evolve.workspace.rubric import Objective


@dataclass
class Moments:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    lowest: float = math.inf
    highest: float = -math.inf

    def add(self, value: float) -> None:
        self.count += 1
        surprise = value - self.mean
        self.mean += surprise / self.count
        self.squares += surprise * (value - self.mean)
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)


class Screen:
    """`size` mutations can be in it at once."""

    size: float = math.inf

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._usual = {name: Moments() for name in objective.critical}

    @property
    def alive(self) -> Collection[str]:
        raise NotImplementedError

    @property
    def critical_noise(self) -> float:
        """The SD of the noisiest critical dimension, as a share of the range that it has shown."""
        moved = [usual for usual in self._usual.values() if usual.highest > usual.lowest]
        shares = (math.sqrt(u.squares / u.count) / (u.highest - u.lowest) for u in moved)
        return max(shares, default=0.0)

    def estimate(self, name: str) -> tuple[float | None, int]:
        """A mutation's likely gain in units of the goal, and the rollouts that had it on."""
        raise NotImplementedError

    def admit(self, proposed: Proposed, generation: int) -> None:
        raise NotImplementedError

    def retire(self, name: str) -> None:
        raise NotImplementedError

    def absorb(self, name: str) -> None:
        """The mutation has joined the champion."""
        raise NotImplementedError

    def observe(self, rollout: Rollout, current: bool) -> None:
        """`current` if its mutations were added to the present champion."""
        for name, usual in self._usual.items() if current else ():
            if (value := self.objective.reader(name)(rollout.scores)) is not None:
                usual.add(value)
