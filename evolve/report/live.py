"""Progress while a run is under way: a panel on a terminal, and plain lines anywhere else."""

import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from evolve.events import records
from evolve.loop.state import ArmState
from evolve.report import words
from evolve.report.entries import outcome
from evolve.report.snapshot import Snapshot, snapshot

# Rollouts that are slower than this are few enough for each to refresh the panel.
REFRESH_SECONDS = 0.2
LINE_SECONDS = 30.0
LINES_A_BUDGET = 10
_ROUTINE = (records.Rollout, records.Launched)
_WORDS = {
    "kept": ("KEEP", "green"),
    "upheld": ("KEEP", "green"),
    "false_keep": ("FALSE KEEP", "yellow"),
    "rejected": ("REJECT", "red"),
    "undecided": ("UNDECIDED", "yellow"),
}


@dataclass(frozen=True)
class News:
    """An event that is worth a lasting line. `passing` news is left out below a panel."""

    word: str
    text: str
    colour: str = ""
    passing: bool = False


def news(state: ArmState, event: records.Event) -> News | None:
    goal = state.objective.goal
    match event:
        case records.Baseline():
            found = event.dimensions.get(goal)
            mean = words.number(found.mean if found else None)
            text = f"{goal} {mean} in {event.rollouts:,} rollouts"
            return News("Baseline", text + (", reused." if event.reused else "."))
        case records.TrialOpened():
            name = f"{event.mutation} ({event.plan.section})" if event.mutation else "no change"
            return News("Testing", f"{name}, up to {len(event.plan.seeds):,} pairs.", passing=True)
        case records.TrialClosed():
            word, colour = _WORDS[outcome(event.decision, state.setup.arm)]
            name = event.mutation or "no change"
            if candidate := state.pool.candidates.get(name):
                name += f" ({candidate.proposed.mutation.label})"
            return News(word, f"{name}: {event.decision.reason}", colour)
        case records.Refused(duplicate=False):
            return News("Refused", event.reason, "yellow")
        case records.Answered(error=str(error)):
            return News("Mutator", f"failed: {error}", "yellow")
        case records.Rollout(gap=gap) if gap and state.seen.gaps[gap] == 1:
            cause = "" if event.purpose == "holdout" else f" on {event.seed}: {event.note}"
            return News("Gap", f"the first {gap}{cause}", "yellow")
        case records.Changed(kind="revert"):
            return News("Reverted", f"{event.id}: {event.reason}", "red")
        case records.SearchEnded():
            return News("Ended", event.reason)
        case records.HoldoutOpened():
            pairs = words.counted(len(event.plan.seeds), "pair")
            return News("Holdout", f"the champion against the starting policy, in {pairs}.")
        case records.HoldoutClosed(finding=finding):
            colour = {"confirmed": "green", "reverted": "red"}.get(finding.verdict, "yellow")
            return News("Holdout", f"{finding.verdict}. {finding.reason}", colour)
    return None


class PlainView:
    """Writes each piece of news, and a line of progress every so often."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._tenth = write, ("", 0)
        self._due = time.monotonic() + LINE_SECONDS

    def observe(self, state: ArmState, event: records.Event) -> None:
        budget, arm = state.budget, state.setup.arm
        tenth = arm, LINES_A_BUDGET * budget.rollouts // budget.limits.rollouts
        told = news(state, event)
        due = (tenth[1] and tenth != self._tenth) or time.monotonic() >= self._due
        if due and not told and isinstance(event, records.Rollout):
            told = News("Progress", _progress(snapshot(state)))
            self._tenth, self._due = tenth, time.monotonic() + LINE_SECONDS
        if told:
            used = f"[{arm} {budget.rollouts:,}/{budget.limits.rollouts:,}]"
            self._write(f"{used} {told.word} {words.one_line(told.text, 400)}")

    def close(self) -> None:
        pass


class TerminalView:
    """Keeps a panel below the news. It is up only while an arm runs, clear of any prompt."""

    def __init__(self, error: bool) -> None:
        from evolve.report.panel import Panel

        self._panel, self._refreshed = Panel(error), -math.inf

    def observe(self, state: ArmState, event: records.Event) -> None:
        if (told := news(state, event)) and not told.passing:
            self._panel.tell(
                state.setup.arm, told.word, words.one_line(told.text, 400), told.colour
            )
        if isinstance(event, records.ArmFinished):
            self._panel.close()
        elif (
            time.monotonic() - self._refreshed >= REFRESH_SECONDS
            or state.budget.rollout_seconds >= REFRESH_SECONDS
            or not isinstance(event, _ROUTINE)
        ):
            self._panel.show(snapshot(state))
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
    parts += [f"screening {len(seen.screening)}"] if seen.screening else []
    parts += [seen.tallies, words.duration(seen.seconds)]
    parts += [words.usd(seen.usd)] if seen.usd else []
    if seen.seconds_left is not None:
        parts.append(f"up to {words.duration(seen.seconds_left)} left")
    return "; ".join(parts) + "."
