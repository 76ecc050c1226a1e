"""What an arm's rollouts have shown, beside the estimates and the tests."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from evolve.events.records import Rollout
from evolve.proof.luck import few_differ
from evolve.workspace.rubric import Objective

# An audit that differs once in so many repeats, or less, is planned for as if it had no noise.
RARE_DIFFERENCE = 30


class Observations:
    """`level` is the champion's mean goal, and `worst` its worst rollout on each seed."""

    def __init__(self, objective: Objective) -> None:
        self._value = objective.value
        self.purposes: Counter[str] = Counter()
        self.gaps: Counter[str] = Counter()
        self.delivery: Counter[str] = Counter()
        self.level: float | None = None
        self.worst: dict[str, Rollout] = {}
        self.later: dict[str, list[float]] = {}
        self.repeats = self.differing = 0
        self.noise_seen = self._rarely = False
        self._baseline: list[float | None] = []
        self._first: dict[tuple[str, str], dict[str, float] | None] = {}

    @property
    def noisy(self) -> bool:
        """Whether repeats differ, and not just once in a long while."""
        return self.noise_seen or bool(self.differing and not self._rarely)

    def add(self, rollout: Rollout, of_champion: bool) -> None:
        self.purposes[rollout.purpose] += 1
        self.gaps.update([rollout.gap] if rollout.gap else [])
        self.delivery.update([rollout.delivery] if rollout.delivery else [])
        if rollout.purpose == "holdout" or rollout.gap:
            return
        if (key := (rollout.policy, rollout.seed)) in self._first:
            self.repeats += 1
            self.differing += self._first[key] != rollout.scores
        elif not rollout.on or rollout.purpose == "trial" or not self.differing:
            self._first[key] = rollout.scores
        if of_champion:
            self._note_if_worst(rollout)
        value = self._value(rollout.scores)
        if rollout.purpose == "baseline":
            self._baseline.append(value)
        if self.differing and key in self._first:
            self._rarely = self.differing * RARE_DIFFERENCE <= self.repeats and few_differ(
                self.differing, self.repeats, self._baseline
            )
        if rollout.purpose == "trial" and not rollout.on and value is not None:
            self.later.setdefault(rollout.seed, []).append(value)

    def new_champion(self, weights: Iterable[float], rollouts: list[Rollout]) -> None:
        """Start again from the rollouts that have measured it."""
        self.worst = {}
        for rollout in rollouts:
            self._note_if_worst(rollout)
        self.set_level(weights, rollouts)

    def set_level(self, weights: Iterable[float], rollouts: Iterable[Rollout]) -> None:
        values = zip((self._value(r.scores) for r in rollouts), weights, strict=False)
        known = [(value, weight) for value, weight in values if value is not None]
        self.level = fmean(*zip(*known, strict=True)) if known else None

    def _note_if_worst(self, rollout: Rollout) -> None:
        known = self.worst.get(rollout.seed)
        new, old = self._value(rollout.scores), self._value(known.scores) if known else None
        if new is not None and (old is None or new <= old):
            self.worst[rollout.seed] = rollout


class Failures:
    """Gaps that stand, in a row. In the first release's ledgers, `most` of them are an outage."""

    def __init__(self, most: int) -> None:
        self._most, self.in_a_row, self._outage = most, list[Rollout](), list[Rollout]()

    def add(self, rollout: Rollout, scored: bool) -> None:
        if scored:
            self.in_a_row = []
        elif not rollout.reused:
            self.in_a_row.append(rollout)
            if self._outage:
                self._outage.append(rollout)
            elif len(self.in_a_row) >= self._most:
                self._outage = list(self.in_a_row)

    def forgive(self) -> list[Rollout]:
        """The gaps of the outage, to be drawn again, unless they were all a candidate's own."""
        outage, self.in_a_row, self._outage = self._outage, [], []
        shared = any(
            not r.on and (r.purpose != "holdout" or (r.slot or 0) % 2 == 0) for r in outage
        )
        return [rollout for rollout in outage if rollout.gap] if shared else []
