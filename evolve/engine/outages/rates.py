"""How often rollouts fail, and so how much one more failure says. No I/O."""

import math
from collections import Counter, deque

from evolve.engine.outages.symptoms import Symptom

# In an outage, at least half of the rollouts that would have scored fail.
AFTER_A_SCORE = math.log(1 / 2)
# While a provider fails in this share of rollouts, drawing them again costs less than waiting.
BEARABLE = 0.3
RAREST = 0.02
RECENT = 40
# Candidates are to blame if they fail more often than the champion by this z.
UNEVEN_Z = 2.0
# Failures are of one spell until so many rollouts have gone without one.
QUIET = 40


class UsualRates:
    """Of the failures that name no cause. Candidates come and go, so their rate is a recent one."""

    def __init__(self) -> None:
        self._champion = Counter[bool]()
        self._candidates = deque([False] * RECENT, RECENT)

    def add(self, control: bool, failed: bool) -> None:
        if control:
            self._champion[failed] += 1
        else:
            self._candidates.append(failed)

    def surprise(self, control: bool, symptom: Symptom, suspected: bool) -> float:
        """The log-odds by which a failure speaks for an outage, and against the usual rate."""
        rate = (self._champion[True] + 1) / (self._champion.total() + 2)
        recent = 0 if control else sum(self._candidates) / RECENT
        rate = max(BEARABLE, recent * suspected) if symptom.outside else max(rate, recent, RAREST)
        return 0.0 if symptom.cause == "answer" else math.log((1 + rate) / (2 * rate))


class Spell:
    """Failures that name an outside cause. Any audit can say that, so the champion must agree."""

    def __init__(self) -> None:
        self._tries, self._failures, self._quiet = Counter[bool](), Counter[bool](), 0

    def add(self, control: bool, failed: bool) -> None:
        self._quiet = 0 if failed else self._quiet + 1
        if self._quiet >= QUIET:
            self.clear()
        elif failed or self.failures:
            self._tries[control] += 1
            self._failures[control] += failed

    def clear(self) -> None:
        self._tries.clear()
        self._failures.clear()

    @property
    def failures(self) -> int:
        return self._failures.total()

    @property
    def uneven(self) -> bool:
        tries, failures = self._tries, self._failures
        if not (tries[True] and tries[False] and 0 < self.failures < tries.total()):
            return False
        rate = self.failures / tries.total()
        excess = failures[False] / tries[False] - failures[True] / tries[True]
        return excess > UNEVEN_Z * math.sqrt(rate * (1 - rate) * sum(1 / n for n in tries.values()))

    @property
    def needs_the_champion(self) -> bool:
        """A screen seldom runs it, so it gets a try for each failure until the answer is plain."""
        behind = self._tries[True] < self._failures[False] - 1
        return behind and self._failures[True] < 2 and not self.uneven
