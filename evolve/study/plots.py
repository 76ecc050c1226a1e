"""The figures of a study's page."""

from itertools import cycle
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evolve.common import words
from evolve.study.figure import AMBER, BAD, BLUE, GOOD, INK, MUTED, PAPER, PURPLE, inline_figure
from evolve.study.text import Figures

_STYLES = ((BLUE, "o"), (AMBER, "s"), (PURPLE, "^"), (GOOD, "D"))
_VERDICTS = {"non-inferior": GOOD, "inferior": BAD, "inconclusive": AMBER}
_OUTCOMES = {
    "correct_delivered": ("Correct, delivered", GOOD),
    "correct_withheld": ("Correct, withheld", AMBER),
    "wrong_withheld": ("Wrong, withheld", MUTED),
    "wrong_delivered": ("Wrong, delivered", BAD),
}


def difference_plot(paired: Figures) -> Markup:
    low, seen, high, margin = (100 * paired[key] for key in ("low", "difference", "high", "margin"))

    def draw(figure: Figure, narrow: bool) -> None:
        axes, colour = figure.subplots(), _VERDICTS[paired["verdict"]]
        left, right = min(low, margin), max(high, 0)
        pad = (right - left) * 0.15
        axes.axvspan(left - pad, margin, color=BAD, alpha=0.08, linewidth=0)
        axes.axvline(margin, color=BAD, linewidth=1)
        axes.axvline(0, color=MUTED, linewidth=1, linestyle=":")
        axes.text(margin, 1.08, "margin", color=BAD, ha="center", va="bottom")
        axes.plot([low, high], [0, 0], color=colour, linewidth=3)
        axes.plot([seen], [0], "o", color=colour, markersize=10)
        axes.set(xlim=(left - pad, right + pad), ylim=(-1, 1), yticks=[])
        axes.set_xlabel("Difference in accuracy, in points")
        axes.spines["left"].set_visible(False)

    return inline_figure(draw, "The paired difference and its interval, beside the margin", 115)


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
        _finish(axes, lines, details, "Confidence", "Correct", narrow)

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
        _finish(axes, lines, details, "Coverage", "Risk", narrow)

    return inline_figure(draw, "Risk-coverage curve: errors among the most confident answers", 320)


def outcome_plot(routes: Figures) -> Markup:
    def draw(figure: Figure, narrow: bool) -> None:
        axes, left = figure.subplots(), [0] * len(routes)
        most = max(route["n"] for route in routes.values())
        for key, (name, colour) in _OUTCOMES.items():
            counts = [route[key] for route in routes.values()]
            bars = axes.barh(list(routes), counts, 0.62, left, color=colour, label=name)
            labels = [f"{count:,}" if count > most / 15 else "" for count in counts]
            axes.bar_label(bars, labels, label_type="center", color=PAPER)
            left = [start + count for start, count in zip(left, counts, strict=True)]
        axes.invert_yaxis()
        axes.set(xlabel="Episodes", xlim=(0, most))
        axes.tick_params("y", labelcolor=INK, length=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        figure.legend(loc="outside upper left", ncols=2 if narrow else 4, handlelength=1)

    return inline_figure(draw, "Each route's episodes, by correctness and delivery", 230)


def _columns(rows: list[Figures], *keys: str) -> list[list[float]]:
    return [[row[key] for row in rows] for key in keys]


def _finish(axes: Axes, lines: list[Any], names: Figures, x: str, y: str, narrow: bool) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.grid(axis="y")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    labels = [words.one_line(name, 16 if narrow else 40) for name in names]
    axes.figure.legend(lines, labels, loc="outside upper left", ncols=2)
