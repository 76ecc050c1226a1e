"""What became of the cases that came by `evolve add`."""

from dataclasses import dataclass
from statistics import fmean

from evolve.store.arm import StoredArm


@dataclass(frozen=True)
class AddedCases:
    """`fixed` failed at the start and pass now. `failing` and `unmeasured` name cases."""

    cases: int
    fixed: int
    passed_already: int
    failing: list[str]
    unmeasured: list[str]


def added_cases(arm: StoredArm) -> AddedCases | None:
    if not (seeds := arm.run.started.priority) or arm.name != "gate" or not arm.finished:
        return None
    objective, values = arm.run.objective, dict[tuple[str, str], list[float]]()
    for rollout in arm.tuning_rollouts:
        if (value := objective.value(rollout.scores)) is not None:
            values.setdefault((rollout.policy, rollout.seed), []).append(value)

    def passes(policy: str, seed: str) -> bool | None:
        known = values.get((policy, seed))
        return objective.passes(fmean(known)) if known else None

    start, end = arm.run.started.policy.hash, arm.champion.hash
    passing = [seed for seed in seeds if passes(end, seed)]
    already = sum(bool(passes(start, seed)) for seed in passing)
    failing, unmeasured = ([s for s in seeds if passes(end, s) is it] for it in (False, None))
    return AddedCases(len(seeds), len(passing) - already, already, failing, unmeasured)
