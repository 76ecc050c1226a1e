"""A screen chooses a search's rollouts, and learns from them which edits to take."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evolve.events.records import Member, Move, Moved, Rollout, Screened
from evolve.search.edits import Candidate, Edits, Mix
from evolve.search.harm import Blame, Harm
from evolve.search.table import RolloutTable


class SearchBudget(NamedTuple):
    """What is left for the search: `spare` rollouts after `used`, and the number of `proposals`.

    Its test will have `test_pairs`, of the `whole` budget. The mutator `adapts` unless it reads a
    list, and `has_model` if one can be asked for a tidy version.
    """

    spare: int
    used: int
    proposals: float
    test_pairs: int
    adapts: bool = True
    has_model: bool = False
    whole: int = 0

    @property
    def share_left(self) -> float:
        return max(self.spare, 0) / max(max(self.spare, 0) + self.used, 1)


class Probe(NamedTuple):
    """A rollout that a screen wants."""

    mix: Mix
    seed: str


@dataclass
class SearchState:
    """The search's state that all screens share, which is kept when one takes over from another.

    The `parent` is where the search stands. `alive` has the edits that are still on trial, and
    `urgent` the seeds that the user has just added.
    """

    table: RolloutTable
    rng: np.random.Generator
    slots: int = 1
    seeds_per_mix: int = 1
    urgent: Collection[str] = ()
    parent: Mix = ()
    alive: dict[str, None] = field(default_factory=dict)
    set_aside: dict[str, None] = field(default_factory=dict)
    # What earlier runs made of the edits that they left.
    estimates: dict[str, Member] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.harm = Harm(self.table)


class Screen(ABC):
    # The share of the budget that it spends between two calls to a model.
    patience = 0.0

    def __init__(self, ground: SearchState) -> None:
        self.ground, self.table, self.harm = ground, ground.table, ground.harm
        self.edits: Edits = ground.table.edits

    @classmethod
    def after(cls, before: "Screen") -> "Screen":
        """One that takes over from another."""
        return cls(before.ground)

    @abstractmethod
    def wanted(self, outlook: SearchBudget) -> int:
        """The proposals to ask for before it goes on."""

    @abstractmethod
    def probe(self, outlook: SearchBudget) -> Probe | None:
        """The next rollout, or None if none would tell anything."""

    @abstractmethod
    def review(self, outlook: SearchBudget, asking: bool, idle: bool) -> Iterator[Screened | Moved]:
        """Learn from new rollouts, if it is time. It is `idle` if no more are on their way."""

    @abstractmethod
    def best(self, pairs: int, without: Collection[str] = ()) -> Candidate:
        """The candidate for a test of so many pairs."""

    @abstractmethod
    def estimate(self, name: str) -> Member: ...

    def worth(self, name: str) -> float:
        """The gain that would be lost without it, which counts the edits that it was built on."""
        return self.estimate(name).gain or 0.0

    def catch_up(self) -> None:
        """Learn from every rollout, however few are new. A resumed run has only replayed them."""
        self.harm.fit(last=True)

    def move(self, parent: Mix) -> None:
        self.ground.parent = parent

    def nearest(self) -> list[Rollout]:
        """On each seed, the rollout that is most like one of the parent."""
        table, parent = self.table, self.ground.parent
        return [rollout for seed in table.seeds if (rollout := table.nearest(seed, parent))]

    def shown(self) -> list[Rollout]:
        """For the mutator. If the parent seems to pass every seed, any failures that are known."""
        table, parent, nearest = self.table, self.ground.parent, self.nearest()
        if all(map(table.passed, nearest)):
            return [table.nearest(each.seed, parent, failed=True) or each for each in nearest]
        return nearest

    def undecided(self, name: str) -> bool:
        """Whether an edit that is still on trial at the end deserves another run."""
        return True

    def why_left_out(self, name: str) -> str:
        """Of an edit that is neither in the candidate nor undecided."""
        return "It did not seem to help enough."

    def moved(self, name: str, status: Move, reason: str) -> Screened:
        found = self.estimate(name)
        return Screened(
            id=name, status=status, reason=reason, rollouts=found.rollouts, gain=found.gain
        )

    def dropped(self, name: str, blame: Blame) -> Screened:
        return self.moved(name, "dropped", blame.reason).model_copy(update={"harm": blame.kind})
