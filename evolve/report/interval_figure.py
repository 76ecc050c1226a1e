"""A gain with its interval, against zero and the tolerance."""

from markupsafe import Markup
from matplotlib.figure import Figure

from evolve.report import words
from evolve.report.figure import BLUE, INK, MUTED, RULE, inline_figure
from evolve.report.outcome import Interval


def interval_figure(interval: Interval, subject: str, both_ways: bool) -> Markup:
    found, tolerance = interval.estimate, interval.tolerance
    if (low := found.low) is None or (high := found.high) is None:
        return Markup()
    reach = 1.15 * max(-low, high, 1.5 * tolerance)

    def draw(figure: Figure, narrow: bool) -> None:
        axes = figure.subplots()
        axes.axvspan(-tolerance, tolerance if both_ways else 0, color=RULE, alpha=0.5, linewidth=0)
        for edge in (-tolerance, tolerance)[: 1 + both_ways]:
            axes.axvline(edge, color=MUTED, linestyle="--", linewidth=1)
        axes.axvline(0, color=INK, linewidth=1)
        axes.plot([low, high], [0, 0], color=BLUE, linewidth=4, solid_capstyle="butt")
        axes.plot(found.gain, 0, "o", color=BLUE, markersize=11)
        axes.set(xlim=(-reach, reach), ylim=(-1, 1), yticks=[])
        axes.locator_params(axis="x", nbins=4 if narrow else 8)
        axes.spines["left"].set_visible(False)
        axes.set_title(f"← {subject} is worse", loc="left", color=MUTED)
        axes.set_title(f"{subject} is better →", loc="right", color=MUTED)

    described = f"The gain lies between {words.ends(low, high)}. The tolerance is {tolerance:g}."
    return inline_figure(draw, described, 105)
