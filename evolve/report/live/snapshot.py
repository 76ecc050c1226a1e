"""What the live view shows, copied out of the state so that another thread can draw it."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from evolve.common import words
from evolve.experiments.base import PairedExperiment
from evolve.experiments.search import Search
from evolve.report.wording import call_in
from evolve.store.trials import subject_name
from evolve.workspace.contract import BudgetLimits
from evolve.workspace.rubric import Objective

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
    objective: Objective
    call: str
    limits: BudgetLimits
    rollouts: int
    usd: float
    seconds: float
    seconds_left: float | None
    asking: bool
    tasks: list[Task]
    screening: list[Screening]
    tallies: str


def snapshot(experiment: PairedExperiment) -> Snapshot:
    budget, tasks, call = experiment.budget, [], call_in(experiment.contract.audit.kind)
    if not experiment.baseline and experiment.baseline_block.size:
        block = experiment.baseline_block
        tasks.append(Task("first scores", "", len(block.results), block.size, f"{call}s"))
    for trial in [experiment.trial] if experiment.trial else []:
        opened, done, pairs = trial.opened, len(trial.pairs.measured), len(trial.pairs.seeds)
        name = f"test {subject_name(opened) if opened.ids else 'of no change'}"
        what = f"{len(opened.ids):,} changes together" if opened.ids[1:] else opened.plan.section
        if experiment.setup.arm in ("compare", "trim"):
            name, what = (
                "test",
                f"{len(opened.ids):,} sections out" if opened.ids else "B against A",
            )
        tasks.append(Task(name, what, done, pairs, "pairs"))
    if holdout := experiment.holdout:
        tasks.append(
            Task("unseen cases", "", len(holdout.results) // 2, holdout.size // 2, "pairs")
        )
    screening = []
    if isinstance(experiment, Search) and not experiment.search_ended:
        for name in experiment.ground.alive:
            mutation, found = experiment.proposals.by_id[name].mutation, experiment.estimate(name)
            figures = found.gain or 0.0, found.rollouts
            screening.append(Screening(name, mutation.label, mutation.hypothesis, *figures))
    tallies = (
        f"{len(experiment.proposals.by_id):,} proposed, "
        f"{words.counted(len(experiment.verdicts), 'test')}, "
        f"{words.counted(len(experiment.changes), 'change')} kept, "
        f"{experiment.seen.gaps.total():,} with no score"
    )
    if experiment.setup.arm in ("compare", "trim"):
        tallies = f"{experiment.seen.gaps.total():,} with no score"
    to_come = holdout.unstarted if holdout else budget.remaining()[0]
    return Snapshot(
        taken=time.monotonic(),
        arm=experiment.setup.arm,
        objective=experiment.objective,
        call=call,
        limits=budget.limits,
        rollouts=budget.rollouts,
        usd=budget.usd,
        seconds=budget.seconds,
        seconds_left=_time_for(to_come + budget.running, experiment),
        asking=budget.asking is not None,
        tasks=tasks,
        screening=sorted(screening, key=lambda each: -each.gain),
        tallies=tallies,
    )


def _time_for(rollouts: int, experiment: PairedExperiment) -> float | None:
    budget = experiment.budget
    done = budget.rollouts - budget.running - budget.reused
    if (
        done < max(experiment.contract.audit.concurrency, FEWEST_TO_TIME)
        or experiment.setup.arm == "measure"
    ):
        return None
    return max(0.0, min(rollouts * budget.seconds / done, budget.seconds_left))
