"""The loop's own cost, and how busy it keeps its slots: `python -m benchmarks.overhead`."""

import random
import tempfile
import threading
import time
import zlib
from pathlib import Path
from statistics import fmean, median

from benchmarks.contenders import search, write_workspace
from benchmarks.worlds import WORLDS, World
from evolve.workspace.layout import Layout

SLOTS = 16
LATENCY_SECONDS = 0.2
# A proposal takes this share of a rollout's time, as if a model wrote eight in one such time.
PROPOSAL_SHARE = 1 / 8


def own_seconds(rollouts: int, run: int) -> float:
    """The whole of `evolve.search`, ledger and syncs included, less the time inside the audit."""
    world, inside = World(WORLDS["sparse"], run), []

    def audit(policy, seed):
        began = time.perf_counter()
        scores = world.rollout(policy.prompt.values(), seed.id)
        inside.append(time.perf_counter() - began)
        return scores

    with tempfile.TemporaryDirectory() as folder:
        budget = {"rollouts": rollouts, "candidates": rollouts // 10}
        root, began = write_workspace(Path(folder), world, budget=budget), time.perf_counter()
        search(root, world, audit)
        return (time.perf_counter() - began - sum(inside)) * rollouts / len(inside)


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
    world, lock, rng, slept = World(WORLDS[name], run), threading.Lock(), random.Random(run), []
    propose = world.propose

    def slow_proposal(champion) -> str:
        time.sleep(LATENCY_SECONDS * PROPOSAL_SHARE)
        return propose(champion)

    def audit(policy, seed):
        with lock:
            scores = world.rollout(policy.prompt.values(), seed.id)
            slept.append(pause := LATENCY_SECONDS * rng.lognormvariate(-0.08, 0.4))
        time.sleep(pause)
        return scores

    world.propose = slow_proposal
    settings = {"audit": {"kind": "python", "concurrency": SLOTS}}
    with tempfile.TemporaryDirectory() as folder:
        write_workspace(
            Path(folder), world, budget={"rollouts": 900, "candidates": 100}, **settings
        )
        began = time.perf_counter()
        search(Path(folder), world, audit)
        return sum(slept) / SLOTS / (time.perf_counter() - began)


def main() -> None:
    own_seconds(1000, 0)  # loads the libraries
    small = median(own_seconds(1000, run) for run in range(9))
    large = median(own_seconds(10_000, run) for run in range(3))
    print(f"Own cost, simulated audit: {small:.2f} s for 1,000 rollouts")
    print(f"{large:.2f} s for 10,000 ({large / small:.1f} times as much)")
    for length in (0, 4000):
        whole, packed = ledger_megabytes(10_000, "x" * length)
        packed_too = "" if length else f", {packed:.1f} MB compressed"
        print(f"Ledger of 10,000 with notes of {length} characters: {whole:.1f} MB{packed_too}")
    for name in ("hostile", "sparse", "rich"):
        shares = [busy_share(name, run) for run in range(2)]
        print(
            f"{name}: {SLOTS} slots busy {fmean(shares):.0%} of the time (least {min(shares):.0%})"
        )


if __name__ == "__main__":
    main()
