"""What became of the cases that came by `evolve add`."""

from dataclasses import dataclass
from statistics import fmean

from evolve.store.history import History
from evolve.store.run import Run

# On a scale, a case passes if it is within this share of the range from the best score.
NEAR_BEST = 0.1


@dataclass(frozen=True)
class AddedCases:
    """`fixed` failed at the start and pass now. `failing` and `unmeasured` name seeds."""

    cases: int
    fixed: int
    passed_already: int
    failing: list[str]
    unmeasured: list[str]

    @property
    def in_words(self) -> str:
        others = (
            (self.passed_already, "passed already"),
            (len(self.failing), "still failing"),
            (len(self.unmeasured), "not measured"),
        )
        rest = "".join(f", {count:,} {what}" for count, what in others if count)
        return (
            f"Added cases: {self.fixed:,} of {self.cases:,} now fixed{rest}. "
            "The search was tuned on these, so they say nothing of new cases."
        )


def added_cases(history: History, run: Run) -> AddedCases | None:
    if not (seeds := run.started.priority) or "gate" not in run.finished:
        return None
    objective, values = run.objective, dict[tuple[str, str], list[float]]()
    for rollout in history.rollouts(run.id, "gate"):
        if (value := objective.value(rollout.scores)) is not None:
            values.setdefault((rollout.policy, rollout.seed), []).append(value)

    def passes(policy: str, seed: str) -> bool | None:
        known = values.get((policy, seed))
        return fmean(known) >= objective.best - NEAR_BEST * objective.span if known else None

    start, end = run.started.policy.hash, run.finished["gate"].champion.hash
    passing = [seed for seed in seeds if passes(end, seed)]
    already = sum(bool(passes(start, seed)) for seed in passing)
    failing, unmeasured = ([s for s in seeds if passes(end, s) is it] for it in (False, None))
    return AddedCases(len(seeds), len(passing) - already, already, failing, unmeasured)
