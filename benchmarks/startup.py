"""How quickly commands start, also on a huge ledger: `python -m benchmarks.startup`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.contenders import search, write_workspace
from benchmarks.worlds import WORLDS, World

EVOLVE = [sys.executable, "-m", "evolve"]
STORED_ROLLOUTS = 1_000_000
# Has the epoch of the stored runs, so it must read all their verdicts. Ends at its first rollout.
START_A_RUN = """
import os, pathlib, sys
from benchmarks.contenders import search
from benchmarks.worlds import WORLDS, World

world = World(WORLDS["sparse"], 0)
world.rollout = lambda *_: os._exit(0)
search(pathlib.Path(sys.argv[1]), world)
"""


def timed(*command: object) -> tuple[float, float]:
    """Seconds, and the peak memory in MB."""
    began = time.perf_counter()
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def fill_ledger(root: Path) -> None:
    """One real simulated run of 10,000 rollouts and 1,000 candidates, copied under new run ids."""
    world = World(WORLDS["sparse"], 0)
    write_workspace(root, world, budget={"rollouts": 10_000, "candidates": 1_000})
    result = search(root, world)
    texts = {
        path: path.read_text()
        for path in root.glob("state/**/*.jsonl")
        if "seeds" not in path.parts
    }
    for copy in range(-(-STORED_ROLLOUTS // result.spent.rollouts) - 1):
        name = f"{result.run}{copy:03}"
        for path, text in texts.items():
            with Path(str(path).replace(result.run, name)).open("a") as file:
                file.write(text.replace(result.run, name))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        default, huge = Path(folder, "default"), Path(folder, "huge")
        timed(*EVOLVE, "init", default)
        for label, arguments in (("--help", ["--help"]), ("check", ["-C", default, "check"])):
            print(
                f"evolve {label}: {median(timed(*EVOLVE, *arguments)[0] for _ in range(7)):.2f} s"
            )
        fill_ledger(huge)
        seconds = median(timed(*EVOLVE, "-C", huge, "status")[0] for _ in range(3))
        print(f"With {STORED_ROLLOUTS:,} stored rollouts, status: {seconds:.2f} s")
        seconds, megabytes = timed(sys.executable, "-c", START_A_RUN, huge)
        print(f"A new run reaches its first rollout in {seconds:.2f} s and {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
