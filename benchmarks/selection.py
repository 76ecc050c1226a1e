"""evolve beside its peers on simulated worlds: `python -m benchmarks.selection --help`."""

import argparse
import math
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.contenders import CONTENDERS
from benchmarks.worlds import WORLDS, World

PLOTTED = ("hostile", "sparse", "rich", "tangled", "trap")
NO_GAIN = ("null", "drift", "hiding", "overfit")


@dataclass(frozen=True)
class Figures:
    gain: float
    error: float
    useless: float
    worse: float
    unsafe: float
    confirmed: float | None

    def row(self) -> str:
        confirmed = "" if self.confirmed is None else f"{self.confirmed:.1%}"
        shares = f"{self.worse:.1%} | {self.unsafe:.1%} | {confirmed}"
        return f"{self.gain:.2f} ± {self.error:.2f} | {self.useless:.2f} | {shares}"


def play(name: str, contender: str, budget: int, run: int) -> tuple[float, int, bool, str | None]:
    world = World(WORLDS[name], run)
    kept, verdict = CONTENDERS[contender](world, budget)
    path = [world.gain(kept[:count]) for count in range(len(kept) + 1)]
    useless = sum(after <= before for before, after in pairwise(path))
    return path[-1], useless, world.unsafe(kept), verdict


def summarise(runs: list[tuple[float, int, bool, str | None]]) -> Figures:
    gains, useless, unsafe, verdicts = zip(*runs, strict=True)
    return Figures(
        gain=fmean(gains),
        error=stdev(gains) / math.sqrt(len(gains)),
        useless=fmean(useless),
        worse=fmean(gain < -0.05 for gain in gains),
        unsafe=fmean(unsafe),
        confirmed=fmean(verdict == "confirmed" for verdict in verdicts) if verdicts[0] else None,
    )


def draw(results: dict[tuple[str, str], Figures], budget: int, runs: int, path: Path) -> None:
    from matplotlib.figure import Figure

    worlds = [name for name in PLOTTED if any(world == name for world, _ in results)]
    contenders = list(dict.fromkeys(contender for _, contender in results))
    figure = Figure(figsize=(11, 4.6), dpi=130, layout="constrained")
    grid = figure.subplots(2, len(worlds), sharey=True, sharex="row", squeeze=False)
    colours = ["#1f6feb" if name == "evolve" else "#aab2bd" for name in contenders]
    for world, (gains, keeps) in zip(worlds, grid.T, strict=True):
        found = [results[world, name] for name in contenders]
        errors = [figures.error for figures in found]
        bars = gains.barh(
            contenders, [f.gain for f in found], xerr=errors, color=colours, ecolor="#555"
        )
        labels = [
            f"{f.gain:.2f}" + (f", {f.unsafe:.0%} unsafe" if world == "trap" else "") for f in found
        ]
        gains.bar_label(bars, labels, padding=2, fontsize=7.5)
        gains.set_title(world, fontsize=11, loc="left", weight="bold")
        keeps.bar_label(
            keeps.barh(contenders, [f.useless for f in found], color=colours),
            fmt="%.2f",
            padding=2,
            fontsize=7.5,
        )
        for axes in (gains, keeps):
            axes.spines[["top", "right", "bottom"]].set_visible(False)
            axes.set_xticks([])
            axes.margins(x=0.4)
            axes.tick_params(length=0, labelsize=9)
    grid[0, 0].invert_yaxis()
    grid[0, 0].set_ylabel("True gain\n(more is better)")
    grid[1, 0].set_ylabel("Useless keeps a run\n(fewer is better)")
    caption = (
        f"Simulated audits: {budget:,} rollouts a run, {runs} runs, the same proposals for all."
    )
    figure.supxlabel(f"{caption} Whiskers are one standard error.", fontsize=9, color="#555")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=[*PLOTTED, *NO_GAIN])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    options, results = parser.parse_args(), {}
    print("| Simulated world | Rule | True gain | Useless keeps | Worse | Unsafe | Confirmed |")
    print("|---|---|---|---|---|---|---|")
    with ProcessPoolExecutor(options.jobs) as pool:
        for world in options.worlds:
            for name in options.only:
                runs = pool.map(partial(play, world, name, options.budget), range(options.runs))
                results[world, name] = figures = summarise(list(runs))
                print(f"| {world} | {name} | {figures.row()} |", flush=True)
    if options.plot:
        draw(results, options.budget, options.runs, options.plot)


if __name__ == "__main__":
    main()
