"""Kills real runs at random times and resumes them: `python -m benchmarks.kills [KILLS]`.

After each kill no child may be left and no earlier ledger byte may have changed. Each run must
finish within its budget, and `evolve verify` must pass. The audited agent is simulated.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from evolve.commands.check import check_workspace
from evolve.store.history import results, stored_rollouts
from tests.support.workspaces import command_workspace, idea, tree

EVOLVE = [sys.executable, "-m", "evolve", "-C"]
BUDGET = {"rollouts": 600, "usd": 600}
LONGEST_LIFE_SECONDS = 1.2


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


def ledger(root: Path) -> dict[Path, bytes]:
    return {name: data for name, data in tree(root / "state").items() if name.suffix == ".jsonl"}


def children_left(root: Path) -> list[psutil.Process]:
    for _ in range(100):
        found = psutil.process_iter(["cwd", "status"])
        if not (
            left := [
                p for p in found if p.info["cwd"] == str(root) and p.info["status"] != "zombie"
            ]
        ):
            break
        time.sleep(0.05)
    return left


def survive(root: Path, rng: random.Random) -> int:
    """Kill one run again and again until it finishes. Returns how often it was killed."""
    queue = [idea(name) for name in ("idle", "good", "idle2", "good2", "idle3")]
    command_workspace(root, "noisy", queue, {"worst_usd": 1, "concurrency": 3}, budget=BUDGET)
    command = [*EVOLVE, root, "run", "--approve", check_workspace(root)["contract"]]
    kills, before = 0, {}
    while not any(run["state"] == "finished" for run in results(root)):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
            run.stdout.readline()  # the imports are done
            try:
                # The report takes longer than most lives, so every fifth life is long.
                said = run.communicate(
                    timeout=rng.random() * LONGEST_LIFE_SECONDS * rng.choice([1, 1, 1, 1, 3])
                )[0]
                require(run.returncode == 0, said.decode())
            except subprocess.TimeoutExpired:
                run.kill()
                kills += 1
        require(not children_left(root), "a child was left")
        now = ledger(root)
        require(all(now[name].startswith(data) for name, data in before.items()), "bytes changed")
        before = now
    (result,) = results(root)
    started, spent = len((root / "calls.log").read_text().splitlines()), result["spent"]
    planned = [(r.purpose, r.trial, r.slot) for r in stored_rollouts(root) if r.slot is not None]
    require(
        started <= spent["rollouts"] == spent["usd"] <= BUDGET["rollouts"], f"overspent: {spent}"
    )
    require(len(planned) == len(set(planned)), "a recorded rollout was repeated")
    require(not result["gaps"], f"gaps: {result['gaps']}")
    verified = subprocess.run([*EVOLVE, root, "verify", "--json"], capture_output=True, check=False)
    require(json.loads(verified.stdout)["ok"], verified.stdout.decode())
    print(f"{kills} kills, {spent['lost']} rollouts lost: {result['verdict']}")
    return kills


def main() -> None:
    wanted, kills, runs, rng = int(sys.argv[1]) if sys.argv[1:] else 200, 0, 0, random.Random(0)
    while kills < wanted:
        with tempfile.TemporaryDirectory() as folder:
            kills, runs = kills + survive(Path(folder).resolve(), rng), runs + 1
    print(f"{kills} SIGKILLs over {runs} runs: each resumed, finished within budget and verified.")


if __name__ == "__main__":
    main()
