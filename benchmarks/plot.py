"""Draws what `benchmarks.selection --save` wrote: `python -m benchmarks.plot IN OUT`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

ROWS = {
    "Simulated audits": ("hostile", "sparse", "rich", "trap", "crumbs", "ladder"),
    "Real requests": ("examples", "polluted", "poisoned", "rewrites", "exact", "polish"),
}
RULES = ("evolve", "gepa-best", "rand-sets", "take-all", "greedy")


def main() -> None:
    lines = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    found = {(row["problem"], row["rule"]): row for row in map(json.loads, lines)}
    figure = Figure(figsize=(11, 4.6), dpi=130, layout="constrained")
    grid = figure.subplots(len(ROWS), 6, sharey=True, sharex="row")
    colours = ["#1f6feb" if rule == "evolve" else "#aab2bd" for rule in RULES]
    for (title, problems), row in zip(ROWS.items(), grid, strict=True):
        row[0].set_ylabel(title)
        for problem, axes in zip(problems, row, strict=True):
            cells = [found[problem, rule] for rule in RULES]
            lengths = [max(cell["gain"], 0) for cell in cells]
            labels = [
                f"{cell['gain']:.2f}"
                + (f"\n{cell['unsafe']:.0%} unsafe" if problem == "trap" else "")
                for cell in cells
            ]
            axes.bar_label(
                axes.barh(RULES, lengths, color=colours), labels, padding=2, fontsize=7.5
            )
            axes.set_title(problem, fontsize=11, loc="left", weight="bold")
            axes.spines[["top", "right", "bottom"]].set_visible(False)
            axes.set_xticks([])
            axes.margins(x=0.4)
            axes.tick_params(length=0, labelsize=9)
    grid[0, 0].invert_yaxis()
    budget = next(iter(found.values()))["budget"]
    caption = (
        f"True gain from {budget:,} rollouts, with the same proposals for all. A loss has no bar."
    )
    figure.supxlabel(caption, fontsize=9, color="#555")
    figure.savefig(sys.argv[2])


if __name__ == "__main__":
    main()
