"""How many rollouts may run at once: additive increase, multiplicative decrease (AIMD)."""

SCORES_BEFORE_A_BATCH = 4


class ConcurrencyLimit:
    def __init__(self, most: int, after_an_outage: bool) -> None:
        self._most, self._slots, self._slow_start_until = most, float(most), float(most)
        self._scores_due = 1
        if after_an_outage:
            self.restart()

    @property
    def slots(self) -> int:
        return int(self._slots)

    def batch(self, most: int) -> int:
        """The batch size: 1 until the audit works, since a failed batch is charged whole."""
        return 1 if self._scores_due > 0 else most

    def increase(self) -> None:
        """Slow start: the slots double each round, but grow slowly near a known rate limit."""
        step = 1 if self._slots < self._slow_start_until else 1 / (4 * self._slots)
        self._scores_due, self._slots = self._scores_due - 1, min(self._slots + step, self._most)

    def decrease(self, rate_limited: bool) -> None:
        if rate_limited and self._slots >= 2:
            self._slow_start_until = self._slots / 2
        self._slots = max(self._slots / 2, 1.0)

    def restart(self) -> None:
        self._slots, self._scores_due = 1.0, SCORES_BEFORE_A_BATCH
