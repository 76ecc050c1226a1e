"""Progress while a run is under way: a panel on a terminal, and plain lines anywhere else."""

import math
import os
import sys
import time
from collections.abc import Callable

from evolve.common import words
from evolve.events import records
from evolve.experiments.base import PairedExperiment
from evolve.report.live.news import Narrator, News
from evolve.report.live.snapshot import Snapshot, snapshot

# The panel is redrawn at most this often, unless rollouts are slower than that.
REFRESH_SECONDS = 0.2
# Progress is told after a silence of so many seconds, or of this share of the time so far.
LINE_SECONDS, LINE_SHARE = 30.0, 1 / 3
LINES_A_BUDGET = 5
_ROUTINE = (records.Rollout, records.Launched, records.Screened, records.Changed)


class PlainView:
    """Writes each piece of news, and a line of progress every so often."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._narrator, self._part = write, Narrator(), ("", 0)
        self._due = time.monotonic() + LINE_SECONDS

    def observe(self, experiment: PairedExperiment, event: records.Event) -> None:
        budget, arm = experiment.budget, experiment.setup.arm
        part = arm, LINES_A_BUDGET * budget.rollouts // budget.limits.rollouts
        told = self._narrator.news(experiment, event)
        due = (0 < part[1] < LINES_A_BUDGET and part != self._part) or time.monotonic() >= self._due
        if due and not told and isinstance(event, records.Rollout):
            told, self._part = News("Progress", _progress(snapshot(experiment))), part
        if told:
            name = "" if arm == "gate" else f"{arm} "
            used = f"[{name}{budget.rollouts:,}/{budget.limits.rollouts:,}]"
            self._write(f"{used} {told.word} {words.one_line(told.text, 400)}")
            self._due = time.monotonic() + max(LINE_SECONDS, LINE_SHARE * budget.seconds)

    def close(self) -> None:
        pass


class TerminalView:
    """Keeps a panel below the news. It is up only while an arm runs, clear of any prompt."""

    def __init__(self, error: bool) -> None:
        from evolve.report.live.panel import Panel

        self._panel, self._refreshed = Panel(error), -math.inf
        self._narrator = Narrator()

    def observe(self, experiment: PairedExperiment, event: records.Event) -> None:
        if (told := self._narrator.news(experiment, event)) and not told.passing:
            text = words.one_line(told.text, 400)
            self._panel.tell(told.word, text, told.colour)
        if isinstance(event, records.ArmFinished):
            self._panel.close()
        elif (
            time.monotonic() - self._refreshed >= REFRESH_SECONDS
            or experiment.budget.rollout_seconds >= REFRESH_SECONDS
            or not isinstance(event, _ROUTINE)
        ):
            self._panel.show(snapshot(experiment))
            self._refreshed = time.monotonic()

    def close(self) -> None:
        self._panel.close()


def open_view(write: Callable[[str], None], *, error: bool) -> PlainView | TerminalView:
    """The view for stdout, or for stderr if `error`. `write` prints a plain line there."""
    stream = sys.stderr if error else sys.stdout
    redraws = stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    return TerminalView(error) if redraws else PlainView(write)


def _progress(seen: Snapshot) -> str:
    parts = [f"{task.name} {task.done:,}/{task.total:,} {task.unit}" for task in seen.tasks]
    parts += [f"trying {words.counted(len(seen.screening), 'change')}"] if seen.screening else []
    parts += [seen.tallies, words.duration(seen.seconds)]
    parts += [words.usd(seen.usd)] if seen.usd else []
    if seen.seconds_left is not None:
        parts.append(f"up to {words.duration(seen.seconds_left)} left")
    return "; ".join(parts) + "."
