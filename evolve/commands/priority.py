"""The cases that came by `evolve add`, and have priority until a search has finished."""

import random

from evolve.store.history import History
from evolve.workspace.added import load_added
from evolve.workspace.loading import Workspace

# Each added case is run before and after the search, so the budget limits their number.
ROLLOUTS_A_CASE = 10


def finished_searches(history: History) -> int:
    return sum("gate" in run.finished for run in history.runs.values())


def priority_seeds(workspace: Workspace, history: History) -> list[str]:
    added = load_added(workspace.layout)
    named = set(added.seeds) if added.searches >= finished_searches(history) else set()
    seeds = [seed.id for seed in workspace.seeds.search if seed.id in named]
    most = workspace.contract.budget.rollouts // ROLLOUTS_A_CASE
    return sorted(random.Random(0).sample(seeds, min(len(seeds), most)))
