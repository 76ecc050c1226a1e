"""Counts of an arm's rollouts, and whether its audit is deterministic."""

from collections import Counter

from evolve.diagnosis.flaws import FIRST_REPLIES
from evolve.events.records import Rollout
from evolve.proof.luck import few_differ
from evolve.workspace.rubric import Objective

# An audit that differs once in so many repeats, or less, is planned for as if it had no noise.
RARE_DIFFERENCE = 30


class Observations:
    """How many rollouts there were of each kind, and whether repeats give the same scores."""

    def __init__(self, objective: Objective) -> None:
        self._value = objective.value
        self.purposes: Counter[str] = Counter()
        self.gaps: Counter[str] = Counter()
        self.delivery: Counter[str] = Counter()
        self.gaps_in_a_row = 0
        self.repeats = self.differing = 0
        # The first replies to the starting prompt, and whether any rollout has beaten the worst.
        self.first: list[Rollout] = []
        self.has_scored = False
        self._worst = objective.best - objective.span
        self._rarely = False
        self._baseline: list[float | None] = []
        self._first: dict[tuple[str, str], dict[str, float] | None] = {}

    @property
    def noisy(self) -> bool:
        """Whether repeats differ, and not just once in a long while."""
        return bool(self.differing and not self._rarely)

    def add(self, rollout: Rollout) -> None:
        self.purposes[rollout.purpose] += 1
        self.gaps.update([rollout.gap] if rollout.gap else [])
        self.delivery.update([rollout.delivery] if rollout.delivery else [])
        value = self._value(rollout.scores)
        self.gaps_in_a_row = self.gaps_in_a_row + 1 if value is None else 0
        self.has_scored |= value is not None and value > self._worst
        if value is not None and not rollout.on and len(self.first) < FIRST_REPLIES:
            self.first.append(rollout)
        if rollout.purpose == "holdout" or rollout.gap:
            return
        if (key := (rollout.policy, rollout.seed)) in self._first:
            self.repeats += 1
            self.differing += self._first[key] != rollout.scores
        elif not rollout.on or rollout.purpose == "trial" or not self.differing:
            self._first[key] = rollout.scores
        if rollout.purpose == "baseline":
            self._baseline.append(value)
        if self.differing and key in self._first:
            self._rarely = self.differing * RARE_DIFFERENCE <= self.repeats and few_differ(
                self.differing, self.repeats, self._baseline
            )
