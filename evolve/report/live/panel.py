"""The live view on a terminal. All that it prints is `Text`, so no markup is ever read."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from evolve.common import words
from evolve.common.masking import Masker, printable
from evolve.report.live.snapshot import Snapshot

MOST_SCREENED = 8
ROOMY_COLUMNS = 100


class Panel:
    """Rich's own thread draws the latest snapshot, so the engine never waits for a redraw."""

    def __init__(self, error: bool) -> None:
        self._console, self._masker = Console(stderr=error, highlight=False), Masker()
        self._live: Live | None = None
        self._seen: Snapshot | None = None

    def show(self, seen: Snapshot) -> None:
        self._seen = seen
        if not self._live:
            self._live = Live(
                console=self._console,
                get_renderable=self._drawn,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start(refresh=True)

    def tell(self, word: str, text: str, colour: str) -> None:
        line = Table.grid(Column(min_width=11), Column(overflow="fold"))
        line.add_row(Text(f"{word} ", f"bold {colour}"), self._text(text))
        self._console.print(line)

    def close(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()

    def _text(self, text: str, style: str = "") -> Text:
        return Text(printable(self._masker.text(text)), style)

    def _drawn(self) -> RenderableType:
        if not (seen := self._seen):
            return Text()
        since = time.monotonic() - seen.taken
        clock = f"{words.duration(seen.seconds + since)} gone"
        if seen.seconds_left is not None:
            clock += f", up to {words.duration(max(seen.seconds_left - since, 0))} left"
        title = Text.assemble(
            (f"{'search' if seen.arm == 'gate' else seen.arm} ", "bold"),
            self._text(f"· {seen.objective.goal} · {clock}"),
        )
        tallies = Text(seen.tallies + (" · asking the mutator" if seen.asking else ""), "dim")
        head = Group(
            Text(), Rule(title, align="left", style="dim"), self._bars(seen, since), tallies
        )
        return Group(head, Text(), self._screen(seen)) if seen.screening else head

    def _bars(self, seen: Snapshot, since: float) -> Table:
        limits, seconds = seen.limits, seen.seconds + since
        bars: list[tuple[str, float, float, str]] = [
            (
                f"{seen.call}s",
                seen.rollouts,
                limits.rollouts,
                f"{seen.rollouts:,} of {limits.rollouts:,}",
            )
        ]
        if limits.usd:
            spent = f"{words.usd(seen.usd)} of {words.usd(limits.usd)}"
            bars.append(("cost", seen.usd, limits.usd, spent))
        elif seen.usd:
            bars.append(("cost", 0, 0, words.usd(seen.usd)))
        if limits.minutes:
            spent = f"{words.duration(seconds)} of {words.duration(limits.minutes * 60)}"
            bars.append(("time", seconds, limits.minutes * 60, spent))
        budgets = len(bars)
        for task in seen.tasks:
            done = f"{task.done:,} of {task.total:,} {task.unit}  {task.section}"
            bars.append((task.name, task.done, task.total, done))
        width = min(30, self._console.width // 5)
        table = _grid(Column(width=17), Column(width=width), Column(ratio=1))
        for at, (name, used, total, text) in enumerate(bars):
            colour = "blue" if at < budgets else "cyan"
            bar = ProgressBar(total, used, width, complete_style=colour, finished_style=colour)
            table.add_row(Text(name), bar if total else Text(), self._text(text))
        return table

    def _screen(self, seen: Snapshot) -> Table:
        roomy = self._console.width >= ROOMY_COLUMNS
        numbers = (Column(justify="right", width=width) for width in (12, 8))
        table = _grid(Column(width=9), *numbers, Column(ratio=1))
        headings = ("trying", "rough effect", f"{seen.call}s", "section")
        table.add_row(*(Text(heading, "dim") for heading in headings))
        room = max(1, min(MOST_SCREENED, self._console.height - 10 - len(seen.tasks)))
        for each in seen.screening[:room]:
            what = self._text(each.section)
            if roomy:
                what += self._text(f"  {words.one_line(each.hypothesis, 400)}", "dim")
            rough = seen.objective.amount_in_words(float(f"{each.gain:.2g}"), signed=True)
            guess = rough if each.rollouts else ""
            table.add_row(Text(each.id), Text(guess), Text(f"{each.rollouts:,}"), what)
        if hidden := len(seen.screening[room:]):
            table.add_row("", "", "", Text(f"and {hidden} more", "dim"))
        return table


def _grid(*columns: Column) -> Table:
    for column in columns:
        column.no_wrap = True
    return Table.grid(*columns, padding=(0, 2), expand=True)
