"""The time and size of the report of a large simulated search, and the cost of the live view.

python -m benchmarks.report_speed [ROLLOUTS [SEEDS [CANDIDATES]]]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.report.live.views import PlainView
from evolve.workspace.loading import load_workspace
from tests.support.workspaces import Agent, idea, make_workspace, proposing


def main(rollouts: int = 20_000, seeds: int = 5_000, candidates: int = 1_000) -> None:
    ideas = (idea(f"{'idle' if n % 250 else 'good'}{n}") for n in range(candidates))
    view, costs = PlainView(lambda line: None), []

    def observe(state, event):
        began = time.thread_time()
        view.observe(state, event)
        costs.append(time.thread_time() - began)

    with tempfile.TemporaryDirectory() as folder:
        root = make_workspace(folder, search=seeds, holdout=200, budget={"rollouts": rollouts})
        request = RunRequest(["gate"], audit=Agent(), propose=proposing(*ideas))
        spent = (
            execute(load_workspace(root), request, RunCallbacks(observe=observe))
            .finished["gate"]
            .spent
        )
        print(f"{spent.rollouts:,} rollouts, {seeds:,} seeds, {spent.candidates:,} candidates")
        print(f"live view: {1e6 * sum(costs) / len(costs):.1f} microseconds an event")
        for command in ("report", "log", "diff", "status"):
            before = _children_cpu()
            arguments = [sys.executable, "-m", "evolve", "-C", folder, command]
            subprocess.run(arguments, check=True, capture_output=True)
            print(f"evolve {command}: {_children_cpu() - before:.1f} s of CPU")
        print(f"report.html: {(Path(folder) / 'report.html').stat().st_size / 1000:.0f} kB")


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
