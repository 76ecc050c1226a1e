"""What the live view shows, copied out of the state so that another thread can draw it."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from evolve.loop.state import ArmState
from evolve.report import words
from evolve.store.proofs import subject_name
from evolve.workspace.contract import BudgetLimits

# The first rollouts share the time of starting up.
FEWEST_TO_TIME = 10


class Task(NamedTuple):
    name: str
    section: str
    done: int
    total: int
    unit: str


class Screening(NamedTuple):
    id: str
    section: str
    hypothesis: str
    gain: float
    rollouts: int


@dataclass(frozen=True)
class Snapshot:
    """`seconds_left` is how long the rest of the budget would take. A search may end sooner."""

    taken: float
    arm: str
    goal: str
    limits: BudgetLimits
    rollouts: int
    usd: float
    seconds: float
    seconds_left: float | None
    asking: bool
    tasks: list[Task]
    screening: list[Screening]
    tallies: str


def snapshot(state: ArmState) -> Snapshot:
    budget, tasks = state.budget, []
    if not state.baseline and state.baseline_block.size:
        block = state.baseline_block
        tasks.append(Task("baseline", "", len(block.results), block.size, "rollouts"))
    for trial in [state.trial] if state.trial else []:
        opened, done, pairs = trial.opened, len(trial.pairs.measured), len(trial.pairs.seeds)
        name = f"test {subject_name(opened) if opened.ids else 'of no change'}"
        what = f"{len(opened.ids):,} changes together" if opened.ids[1:] else opened.plan.section
        if state.setup.arm in ("compare", "trim"):
            name, what = (
                "test",
                f"{len(opened.ids):,} sections out" if opened.ids else "B against A",
            )
        tasks.append(Task(name, what, done, pairs, "pairs"))
    if holdout := state.holdout:
        tasks.append(Task("holdout", "", len(holdout.results) // 2, holdout.size // 2, "pairs"))
    screening = []
    for name in state.pool.screening if state.setup.arm == "gate" else []:
        mutation, screen = state.pool.candidates[name].proposed.mutation, state.pool.screen
        gain, rollouts = screen.estimate(name)
        screening.append(
            Screening(name, mutation.label, mutation.hypothesis, gain or 0.0, rollouts)
        )
    tallies = (
        f"{len(state.pool.candidates):,} proposed, {words.counted(len(state.verdicts), 'test')}, "
        f"{words.counted(len(state.changes), 'change')} kept, "
        f"{words.counted(state.seen.gaps.total(), 'gap')}"
    )
    if state.setup.arm in ("compare", "trim"):
        tallies = words.counted(state.seen.gaps.total(), "gap")
    to_come = holdout.unstarted if holdout else budget.outlook()[0]
    return Snapshot(
        taken=time.monotonic(),
        arm=state.setup.arm,
        goal=state.objective.goal,
        limits=budget.limits,
        rollouts=budget.rollouts,
        usd=budget.usd,
        seconds=budget.seconds,
        seconds_left=_time_for(to_come + budget.running, state),
        asking=budget.asking is not None,
        tasks=tasks,
        screening=sorted(screening, key=lambda each: -each.gain),
        tallies=tallies,
    )


def _time_for(rollouts: int, state: ArmState) -> float | None:
    budget = state.budget
    done = budget.rollouts - budget.running - budget.reused
    if done < max(state.contract.audit.concurrency, FEWEST_TO_TIME) or state.setup.arm == "measure":
        return None
    return max(0.0, min(rollouts * budget.seconds / done, budget.seconds_left))
