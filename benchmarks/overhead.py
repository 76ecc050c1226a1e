"""The loop's own cost, and how busy it keeps its slots: `python -m benchmarks.overhead`."""

import random
import tempfile
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

from benchmarks import reflection
from benchmarks.contenders import search, write_workspace
from benchmarks.faults import KINDS, Task
from benchmarks.worlds import WORLDS, World
from evolve.workspace.layout import Layout

SLOTS = 16
LATENCY_SECONDS = 0.2
# One world for each screen: proposals that are independent, and that come from failures.
PROBLEMS = {"pooled": "sparse", "rounds": "rules"}


def run_search(name: str, run: int, rollouts: int, wrap: Callable, slots: int = 1) -> float:
    """The seconds that a search takes. `wrap` runs each rollout, which it is given as a call."""
    settings = {"audit": {"kind": "python", "concurrency": slots}}
    with tempfile.TemporaryDirectory() as folder:
        if name in WORLDS:
            world, budget = (
                World(WORLDS[name], run),
                {"rollouts": rollouts, "candidates": rollouts // 10},
            )
            root, began = (
                write_workspace(Path(folder), world, budget=budget, **settings),
                time.perf_counter(),
            )
            search(root, world, lambda p, s: wrap(lambda: world.rollout(p.prompt.values(), s.id)))
        else:
            task = Task(KINDS[name], run)
            root = reflection.workspace_for(Path(folder), task, rollouts * 10 // 9, **settings)
            began = time.perf_counter()
            reflection.search(
                root, task, lambda p, s: wrap(lambda: {task.goal: task.rollout(p.prompt, s.id)})
            )
        return time.perf_counter() - began


def own_seconds(name: str, rollouts: int, run: int) -> float:
    """The CPU of `evolve.search` for such a budget, ledger included, less that of the audit."""
    inside = []

    def timed(rollout):
        began = time.process_time()
        scores = rollout()
        inside.append(time.process_time() - began)
        return scores

    began = time.process_time()
    run_search(name, run, rollouts, timed)
    return (time.process_time() - began - sum(inside)) * rollouts / len(inside)


def ledger_megabytes(rollouts: int, note: str) -> tuple[float, float]:
    """The ledger's files as they are, and compressed as git stores them."""
    world = World(WORLDS["sparse"], 0)
    with tempfile.TemporaryDirectory() as folder:
        budget = {"rollouts": rollouts, "candidates": rollouts // 10}
        root = write_workspace(Path(folder), world, budget=budget)
        search(root, world, lambda p, seed: (world.rollout(p.prompt.values(), seed.id), note))
        files = [path.read_bytes() for path in Layout(root).ledger_files()]
    return sum(map(len, files)) / 1e6, sum(len(zlib.compress(file)) for file in files) / 1e6


def busy_share(name: str, run: int) -> float:
    """Time inside the audit over slots times the run's whole length. Latency is log-normal."""
    lock, rng, slept = threading.Lock(), random.Random(run), []

    def slow(rollout):
        with lock:
            scores, pause = rollout(), LATENCY_SECONDS * rng.lognormvariate(-0.08, 0.4)
            slept.append(pause)
        time.sleep(pause)
        return scores

    seconds = run_search(name, run, 1000, slow, SLOTS)
    return sum(slept) / SLOTS / seconds


def main() -> None:
    for screen, name in PROBLEMS.items():
        own_seconds(name, 1000, 0)  # loads the libraries
        small = median(own_seconds(name, 1000, run) for run in range(5))
        large = own_seconds(name, 10_000, 0)
        print(f"{screen}, simulated: {small:.2f} s of CPU for 1,000 rollouts")
        print(f"  {large:.2f} s for 10,000 ({large / small:.1f} times as much)")
        shares = [busy_share(name, run) for run in range(2)]
        print(f"  {SLOTS} slots busy {fmean(shares):.0%} of the time (least {min(shares):.0%})")
    whole, packed = ledger_megabytes(10_000, "")
    print(f"Ledger of 10,000: {whole:.1f} MB, {packed:.1f} MB compressed")
    print(f"  with notes of 4,000 characters: {ledger_megabytes(10_000, 'x' * 4000)[0]:.1f} MB")


if __name__ == "__main__":
    main()
