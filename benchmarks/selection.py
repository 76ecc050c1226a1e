"""evolve beside its peers, on problems with known answers: `python -m benchmarks.selection -h`."""

import argparse
import math
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from benchmarks.contenders import CONTENDERS
from benchmarks.routing import TASKS, Routing
from benchmarks.worlds import WORLDS, World


class Run(NamedTuple):
    gain: float
    kept: int
    useless: int
    worse: bool
    unsafe: bool
    verdict: str | None


def play(name: str, contender: str, budget: int, data: Path, run: int) -> Run:
    world = World(WORLDS[name], run) if name in WORLDS else Routing(TASKS[name], run, data)
    kept, verdict = CONTENDERS[contender](world, budget)
    standing = list({world.section(text): text for text in kept}.values())
    path = [world.gain(standing[:count]) for count in range(len(standing) + 1)]
    useless = sum(after <= before for before, after in pairwise(path))
    worse = path[-1] < world.worse_below
    return Run(path[-1], len(standing), useless, worse, world.unsafe(standing), verdict)


def summarise(runs: list[Run]) -> dict[str, float | None]:
    gains, kept, useless, worse, unsafe, verdicts = zip(*runs, strict=True)
    return {
        "runs": len(runs),
        "gain": fmean(gains),
        "error": stdev(gains) / math.sqrt(len(gains)),
        "kept": fmean(kept),
        "useless": fmean(useless),
        "changed": fmean(map(bool, kept)),
        "worse": fmean(worse),
        "unsafe": fmean(unsafe),
        "confirmed": fmean(verdict == "confirmed" for verdict in verdicts) if verdicts[0] else None,
    }


def cells(found: dict[str, float | None]) -> str:
    shares = (found[key] for key in ("changed", "worse", "unsafe", "confirmed"))
    counts = "{gain:.2f} ± {error:.2f} | {kept:.1f} | {useless:.1f}".format_map(found)
    return " | ".join([counts, *("" if share is None else f"{share:.0%}" for share in shares)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--worlds", nargs="+", choices=[*WORLDS, *TASKS], default=list(WORLDS))
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--data", type=Path, help="Banking77's train.csv, for the routing problems")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if TASKS.keys() & options.worlds and not (options.data and options.data.is_file()):
        parser.error("the routing problems need --data: see benchmarks/routing.py")
    print("| Problem | Rule | True gain | Kept | Useless | Changed | Worse | Unsafe | Confirmed |")
    print("|---" * 9 + "|")
    with ProcessPoolExecutor(options.jobs) as pool:
        for world in options.worlds:
            for name in options.only:
                one = partial(play, world, name, options.budget, options.data)
                found = summarise(list(pool.map(one, range(options.runs))))
                kind = "simulated" if world in WORLDS else "real requests"
                print(f"| {world} ({kind}) | {name} | {cells(found)} |", flush=True)


if __name__ == "__main__":
    main()
