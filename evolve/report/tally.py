"""One pass over an arm's rollouts, keeping only the sums that the report shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from evolve.events.records import Rollout
from evolve.store.history import History
from evolve.store.run import Run
from evolve.workspace.rubric import Objective, Scores


@dataclass(slots=True)
class Mean:
    total: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    @property
    def value(self) -> float:
        return self.total / self.count


def _means[K]() -> defaultdict[K, Mean]:
    return defaultdict(Mean)


@dataclass
class Tally:
    """Values are of the goal, signed so that higher is better. A place is (generation, seed)."""

    objective: Objective
    watched: Collection[str]
    start: str
    champion: str
    of_the_finding: Callable[[Rollout], bool]
    rollouts: int = 0
    unpriced: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    gap_notes: dict[str, str] = field(default_factory=dict)
    seeds: defaultdict[str, Mean] = field(default_factory=_means)
    baseline: list[float] = field(default_factory=list)
    trials: dict[int, dict[int, tuple[str, float]]] = field(default_factory=dict)
    screened: defaultdict[tuple[int, str], Mean] = field(default_factory=_means)
    screened_with: dict[str, defaultdict[tuple[int, str], Mean]] = field(default_factory=dict)
    holdout: dict[int, tuple[str, Scores]] = field(default_factory=dict)
    of_start: list[Rollout] = field(default_factory=list)
    of_champion: list[Rollout] = field(default_factory=list)
    worst: dict[str, tuple[float, Rollout]] = field(default_factory=dict)

    def add(self, rollout: Rollout) -> None:
        self.rollouts += 1
        self.unpriced += rollout.unpriced
        seed, slot, value = rollout.seed, rollout.slot, self.objective.value(rollout.scores)
        if rollout.gap:
            self.gaps[rollout.gap] += 1
            # What a holdout seed asks must not reach the operator's next proposals.
            if rollout.purpose != "holdout":
                self.gap_notes[rollout.gap] = rollout.note
        if slot is not None and self.of_the_finding(rollout):
            self.holdout[slot] = seed, rollout.scores or {}
        if rollout.purpose == "holdout" or value is None:
            return
        self.seeds[seed].add(value)
        if rollout.policy in (self.start, self.champion):
            (self.of_start if rollout.policy == self.start else self.of_champion).append(rollout)
        if rollout.trial is not None and slot is not None:
            self.trials.setdefault(rollout.trial, {})[slot] = seed, value
        elif rollout.purpose == "baseline":
            self.baseline.append(value)
        elif rollout.purpose == "screen":
            place = rollout.generation, seed
            self.screened[place].add(value)
            for name in (name for name in rollout.on if name in self.watched):
                self.screened_with.setdefault(name, _means())[place].add(value)
        failed = rollout.policy == self.champion and value < self.objective.best
        if failed and (seed not in self.worst or value <= self.worst[seed][0]):
            self.worst[seed] = value, rollout

    def holdout_moves(self, name: str) -> list[float]:
        """For each holdout seed, a dimension's mean change."""
        read, moves = self.objective.reader(name), defaultdict[str, Mean](Mean)
        for slot, (seed, scores) in self.holdout.items():
            if slot % 2 and slot - 1 in self.holdout:
                before, after = read(self.holdout[slot - 1][1]), read(scores)
                if before is not None and after is not None:
                    moves[seed].add(after - before)
        return [move.value for move in moves.values()]


def tally_of(
    history: History, run: Run, arm: str, watched: Collection[str], champion: str
) -> Tally:
    """`watched` names the mutations whose screening is wanted; `champion` is a policy's hash."""
    tally = Tally(
        run.objective, watched, run.started.policy.hash, champion, run.is_of_the_finding(arm)
    )
    for rollout in history.rollouts(run.id, arm):
        tally.add(rollout)
    return tally
