"""The champion's path through a run, beside what the holdout made of it."""

from itertools import pairwise

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evolve.events.records import Shift
from evolve.report import words
from evolve.report.arms import ArmStory
from evolve.report.figure import AMBER, BLUE, MUTED, PAPER, inline_figure
from evolve.report.levels import Level

COLOURS = {"gate": BLUE, "random": AMBER, "never": MUTED}
MOST_MARKS = 120
MOST_LABELS = 6


def path_figure(paths: list[tuple[ArmStory, list[Level], list[Level]]], goal: str) -> Markup:
    """A path is an arm, its champions and its rejected candidates."""
    judged = [(arm, arm.finding.goal) for arm, *_ in paths if arm.finding and arm.finding.goal]

    def draw(figure: Figure, narrow: bool) -> None:
        ratios = [2.5 if narrow else 6, 1] if judged else [1]
        panels = figure.subplots(1, len(ratios), sharey=True, squeeze=False, width_ratios=ratios)[0]
        search, holdout = panels[0], panels[-1]
        for panel in panels:
            panel.grid(axis="y")
            panel.tick_params(axis="y", length=0)
            panel.spines["left"].set_visible(False)
        for path in reversed(paths):
            _draw_path(search, *path)
        if not narrow:
            _label_sets(search, *paths[0][:2])
        search.set_title("During the run (estimates)")
        search.set_xlabel("Rollouts used")
        search.set_xlim(0, 1.02 * max(1, *(arm.spent.rollouts for arm, *_ in paths)))
        search.xaxis.set_major_locator(MaxNLocator(3 if narrow else 8, integer=True))
        search.xaxis.set_major_formatter("{x:,.0f}")
        search.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        search.yaxis.set_major_formatter(lambda y, _: f"{round(y, 12) + 0.0:,g}")
        for at, (arm, shift) in enumerate(judged):
            _draw_holdout(holdout, at, arm, shift, labelled=not narrow and len(judged) == 1)
        if judged:
            holdout.set_title("Holdout", fontweight="bold")
            holdout.set_xticks(range(len(judged)), [_name(arm) for arm, _ in judged])
            holdout.set_xlim(-0.6, len(judged) - 0.4)

    return inline_figure(draw, f"{goal} against the rollouts used, for each arm.")


def _name(arm: ArmStory) -> str:
    return arm.name + ("\n(undone)" if arm.finding and arm.finding.verdict == "reverted" else "")


def _draw_path(panel: Axes, arm: ArmStory, champions: list[Level], rivals: list[Level]) -> None:
    colour = COLOURS[arm.name]
    xs, ys, lows, highs = _columns(
        [*champions, champions[-1]._replace(rollouts=arm.spent.rollouts)], arm
    )
    panel.fill_between(xs, lows, highs, step="post", color=colour, alpha=0.15, linewidth=0)
    dashes = "--" if arm.name == "random" else "-"
    panel.step(xs, ys, where="post", color=colour, linewidth=2, linestyle=dashes)
    if arm.name != "never" and len(champions) <= MOST_MARKS:
        panel.plot(xs[1:-1], ys[1:-1], "o", color=colour, markersize=5.5)
    if arm.name == "gate" and rivals:
        xs, ys, lows, highs = _columns(rivals[:: -(-len(rivals) // MOST_MARKS)], arm)
        panel.vlines(xs, lows, highs, color=colour, linewidth=1, alpha=0.35)
        panel.plot(xs, ys, "o", color=colour, markerfacecolor=PAPER, markersize=4.5)


def _label_sets(panel: Axes, arm: ArmStory, champions: list[Level]) -> None:
    """Beside each step, on the side that has room."""
    if arm.name != "gate" or champions[MOST_LABELS + 1 :] or all(c.size < 2 for c in champions):
        return
    for before, level in pairwise(champions):
        early = level.rollouts < 0.5 * arm.spent.rollouts
        panel.annotate(
            words.counted(level.size, "change"),
            (level.rollouts, (before.mean + level.mean) / 2),
            (7 if early else -7, 0),
            textcoords="offset points",
            horizontalalignment="left" if early else "right",
            verticalalignment="center",
        )


def _draw_holdout(panel: Axes, at: int, arm: ArmStory, shift: Shift, labelled: bool) -> None:
    colour, found, sign = COLOURS[arm.name], shift.estimate, arm.run.objective.sign
    panel.plot([at, at], [shift.before, shift.after], ":", color=colour, linewidth=1)
    panel.plot(at, shift.before, "_", color=colour, markersize=12, markeredgewidth=2)
    if found.low is not None and found.high is not None:
        ends = [_possible(shift.before + sign * end, arm) for end in (found.low, found.high)]
        panel.vlines(at, ends[0], ends[1], color=colour, linewidth=2.5)
    panel.plot(at, shift.after, "D", color=colour, markersize=7)
    if labelled and arm.finding and arm.finding.verdict == "confirmed":
        for value in (shift.before, shift.after):
            panel.text(at + 0.12, value, words.number(value), verticalalignment="center")


def _columns(levels: list[Level], arm: ArmStory) -> list[list[float]]:
    rows = (
        (at, *(_possible(y, arm) for y in (mean, mean - half, mean + half)))
        for at, mean, half, _ in levels
    )
    return [list(column) for column in zip(*rows, strict=True)]


def _possible(value: float, arm: ArmStory) -> float:
    """An interval can reach past the goal's range, and the truth cannot."""
    objective = arm.run.objective
    low, high = sorted(objective.sign * (objective.best - part) for part in (0, objective.span))
    return min(max(value, low), high)
