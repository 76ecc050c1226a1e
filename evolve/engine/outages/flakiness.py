"""Whether failures that blame the provider strike the champion as often as the candidates.

A candidate can word its own errors like a provider's, so the words alone prove nothing.
"""

import math
from collections import Counter

SIGNIFICANT_Z = 2.0
# The counts start at a failure, and are forgotten after so many rollouts without one.
FORGET_AFTER = 40


class Flakiness:
    def __init__(self) -> None:
        self._champion_failed, self._candidate_failed = Counter[bool](), Counter[bool]()
        self._since_a_failure = FORGET_AFTER

    def add(self, is_champion: bool, failed: bool) -> None:
        self._since_a_failure = 0 if failed else self._since_a_failure + 1
        if self._since_a_failure >= FORGET_AFTER:
            self._champion_failed.clear()
            self._candidate_failed.clear()
        else:
            (self._champion_failed if is_champion else self._candidate_failed)[failed] += 1

    @property
    def candidates_fail_more(self) -> bool:
        """A two-proportion z test."""
        champion, candidates = self._champion_failed, self._candidate_failed
        if not (champion and candidates):
            return False
        pooled = (champion[True] + candidates[True]) / (champion.total() + candidates.total())
        variance = pooled * (1 - pooled) * (1 / champion.total() + 1 / candidates.total())
        excess = candidates[True] / candidates.total() - champion[True] / champion.total()
        return excess > SIGNIFICANT_Z * math.sqrt(variance)

    @property
    def needs_the_champion(self) -> bool:
        """Whether the champion needs more rollouts for that test. A screen seldom runs it."""
        behind = self._champion_failed.total() < self._candidate_failed[True] - 1
        return behind and self._champion_failed[True] < 2 and not self.candidates_fail_more
