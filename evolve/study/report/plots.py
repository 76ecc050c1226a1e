"""The charts of a panel's page."""

from itertools import cycle
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evolve.common import words
from evolve.study.figures import Figures
from evolve.study.report.svg import AMBER, BLUE, GOOD, MUTED, PURPLE, inline_figure

_STYLES = ((BLUE, "o"), (AMBER, "s"), (PURPLE, "^"), (GOOD, "D"))


def reliability_plot(details: Figures) -> Markup:
    def draw(figure: Figure, narrow: bool) -> None:
        axes = figure.subplots()
        bins = [each for engine in details.values() for each in engine["reliability"]]
        start = max(0.0, min(0.5, *(each["confidence"] - 0.05 for each in bins)))
        most = max(each["n"] for each in bins)
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=1, linestyle=":")
        lines = []
        for engine, (colour, marker) in zip(details.values(), cycle(_STYLES)):
            x, y, n = _columns(engine["reliability"], "confidence", "accuracy", "n")
            lines += axes.plot(x, y, color=colour, marker=marker, markersize=4, linewidth=1.2)
            areas = [260 * count / most for count in n]
            axes.scatter(
                x, y, areas, colour, marker=marker, alpha=0.35, linewidths=0, clip_on=False
            )
        axes.set(xlim=(start, 1.02), ylim=(-0.03, 1.05))
        _label_axes(axes, lines, details, "Confidence", "Correct", narrow)

    return inline_figure(draw, "Reliability diagram: accuracy against confidence", 340)


def risk_coverage_plot(details: Figures) -> Markup:
    def draw(figure: Figure, narrow: bool) -> None:
        axes, lines, top = figure.subplots(), [], 0.05
        for engine, (colour, marker) in zip(details.values(), cycle(_STYLES)):
            x, y = _columns(engine["risk_coverage"], "coverage", "risk")
            shown = marker if len(x) <= 40 else ""
            lines += axes.plot(x, y, color=colour, marker=shown, markersize=4, clip_on=False)
            top = max([top, *y])
        axes.set(xlim=(0, 1.02), ylim=(-0.03 * top, 1.1 * top))
        _label_axes(axes, lines, details, "Answers taken, most confident first", "Wrong", narrow)

    return inline_figure(draw, "Risk-coverage curve: errors among the most confident answers", 320)


def _columns(rows: list[Figures], *keys: str) -> list[list[float]]:
    return [[row[key] for row in rows] for key in keys]


def _label_axes(axes: Axes, lines: list[Any], names: Figures, x: str, y: str, narrow: bool) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.grid(axis="y")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    labels = [words.one_line(name, 16 if narrow else 40) for name in names]
    axes.figure.legend(lines, labels, loc="outside upper left", ncols=2)
