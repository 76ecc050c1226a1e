"""How much may be under way at once. It falls with failures, and climbs back as rollouts score."""

SCORES_BEFORE_A_BATCH = 4


class Pace:
    """If `wary`, the last session ended in failures, and this one starts with one rollout."""

    def __init__(self, most: int, wary: bool) -> None:
        self._most, self._slots, self._ceiling = most, 1.0 if wary else float(most), float(most)
        self._scores_due = SCORES_BEFORE_A_BATCH if wary else 1

    @property
    def slots(self) -> int:
        return int(self._slots)

    def batch(self, most: int) -> int:
        """A batch that fails is charged whole, so there is none until the audit is seen to work."""
        return 1 if self._scores_due > 0 else most

    def passed(self) -> None:
        """The slots double each round, but past a rate limit they gain only one in several."""
        step = 1 if self._slots < self._ceiling else 1 / (4 * self._slots)
        self._scores_due, self._slots = self._scores_due - 1, min(self._slots + step, self._most)

    def slow_down(self, too_fast: bool) -> None:
        if too_fast and self._slots >= 2:
            self._ceiling = self._slots / 2
        self._slots = max(self._slots / 2, 1.0)

    def start_again(self) -> None:
        self._slots, self._scores_due = 1.0, SCORES_BEFORE_A_BATCH
