"""The champion's path on the search seeds, beside what the holdout made of it."""

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evolve.report import words
from evolve.report.arms import ArmStory
from evolve.report.figure import AMBER, BLUE, MUTED, PAPER, inline_figure

COLOURS = {"gate": BLUE, "random": AMBER, "never": MUTED}
MOST_MARKS = 120


def path_figure(arms: list[ArmStory], goal: str) -> Markup:
    judged = [(arm.name, gain) for arm in arms if (gain := arm.holdout_gain)]

    def draw(figure: Figure, narrow: bool) -> None:
        ratios = [3 if narrow else 6, 1] if judged else [1]
        panels = figure.subplots(1, len(ratios), sharey=True, squeeze=False, width_ratios=ratios)[0]
        search, holdout = panels[0], panels[-1]
        for panel in panels:
            panel.axhline(0, color=MUTED, linewidth=0.8)
            panel.grid(axis="y")
            panel.tick_params(axis="y", length=0)
            panel.spines["left"].set_visible(False)
        for arm in reversed(arms):
            _draw_path(search, arm)
        search.set_title("Search seeds (estimates)")
        search.set_xlabel("Rollouts used")
        search.set_xlim(0, 1.02 * max(1, *(arm.spent.rollouts for arm in arms)))
        search.xaxis.set_major_locator(MaxNLocator(3 if narrow else 8, integer=True))
        search.xaxis.set_major_formatter("{x:,.0f}")
        search.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        search.yaxis.set_major_formatter(
            lambda y, _: words.number(y, True) if round(y, 12) else "0"
        )
        if not judged:
            return
        for at, (name, found) in enumerate(judged):
            if found.low is not None and found.high is not None:
                holdout.vlines(at, found.low, found.high, color=COLOURS[name], linewidth=2.5)
            holdout.plot(at, found.gain, "D", color=COLOURS[name], markersize=7)
        holdout.set_title("Holdout", fontweight="bold")
        holdout.set_xticks(range(len(judged)), [name for name, _ in judged])
        holdout.set_xlim(-0.6, len(judged) - 0.4)

    return inline_figure(draw, f"The gain in {goal} against the rollouts used, for each arm.")


def _draw_path(panel: Axes, arm: ArmStory) -> None:
    (champion, others), colour = arm.path(), COLOURS[arm.name]
    steps = [*champion, champion[-1]._replace(rollouts=arm.spent.rollouts)]
    xs, ys = [step.rollouts for step in steps], [step.gain for step in steps]
    lows, highs = ([step.gain + side * step.half for step in steps] for side in (-1, 1))
    panel.fill_between(xs, lows, highs, step="post", color=colour, alpha=0.15, linewidth=0)
    dashes = "--" if arm.name == "random" else "-"
    panel.step(xs, ys, where="post", color=colour, linewidth=2, linestyle=dashes)
    if len(champion) <= MOST_MARKS:
        panel.plot(xs[1:-1], ys[1:-1], "o", color=colour, markersize=5.5)
    if arm.name == "random" or not others:
        return
    marks = others[:: -(-len(others) // MOST_MARKS)]
    xs, ys = [mark.rollouts for mark in marks], [mark.gain for mark in marks]
    lows, highs = ([mark.gain + side * mark.half for mark in marks] for side in (-1, 1))
    panel.vlines(xs, lows, highs, color=colour, linewidth=1, alpha=0.45)
    panel.plot(xs, ys, "o", color=colour, markerfacecolor=PAPER, markersize=4.5)
