"""Progress while a run is under way."""

from collections.abc import Iterator
from contextlib import contextmanager

from evolve.cli.common import say
from evolve.loop import records
from evolve.loop.engine import Observer
from evolve.loop.state import ArmState


@contextmanager
def progress(*, error: bool) -> Iterator[Observer]:
    """An observer that shows each step, on stderr if `error`."""

    def observe(state: ArmState, event: records.Event) -> None:
        used = f"[{state.setup.arm} {state.budget.rollouts:,}/{state.budget.limits.rollouts:,}]"
        if isinstance(event, records.TrialClosed):
            word = "KEEP" if event.decision.keep else "REJECT"
            say(f"{used} {word} {event.mutation}: {event.decision.reason}", error=error)
        elif isinstance(event, records.SearchEnded):
            say(f"{used} {event.reason}", error=error)

    yield observe
