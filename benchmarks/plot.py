"""Draws the table that `benchmarks.reflection` printed: `python -m benchmarks.plot IN OUT`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

BARS = {"evolve, proved": "#1f6feb", "evolve, best found": "#9cc0f7", "GEPA": "#aab2bd"}


def read_gains(table: str) -> dict[str, list[float]]:
    """By task, the gain of each bar. GEPA has that of its best setting."""
    gains: dict[str, dict[str, list[float]]] = {}
    for line in table.splitlines():
        if "±" in line:
            task, rule, *cells = (cell.strip() for cell in line.strip("|").split("|"))
            gains.setdefault(task, {})[rule] = [float(cell.split()[0]) for cell in cells[:2]]
    return {
        task: [*rules["evolve"], max(rules[name][0] for name in rules if name.startswith("gepa"))]
        for task, rules in gains.items()
        if task != "futile"
    }


def main() -> None:
    gains = read_gains(Path(sys.argv[1]).read_text(encoding="utf-8"))
    figure = Figure(figsize=(8.4, 4.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for at, (name, colour) in enumerate(BARS.items()):
        places = [place + 0.28 * (at - 1) for place in range(len(gains))]
        bars = axes.bar(
            places, [each[at] for each in gains.values()], 0.28, color=colour, label=name
        )
        axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=9)
    axes.set_xticks(range(len(gains)), list(gains))
    axes.set_title("True gain in points from 1,000 calls, on simulated tasks", loc="left")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_yticks([])
    axes.tick_params(length=0)
    axes.legend(frameon=False)
    figure.savefig(sys.argv[2])


if __name__ == "__main__":
    main()
