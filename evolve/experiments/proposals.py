"""The mutations that an experiment has been offered, and what has become of each."""

from evolve.events import records
from evolve.events.fates import Fate, fates_after
from evolve.events.records import Event, Proposed


class Proposals:
    """`exhausted` says why the mutator will give no more."""

    def __init__(self) -> None:
        self.by_id: dict[str, Proposed] = {}
        self.fates: dict[str, Fate] = {}
        self.refusals: list[records.Refused] = []
        self.exhausted: str | None = None
        self.mutator_errors: list[str] = []
        self.refused_in_a_row = self.new = 0

    def having(self, *statuses: str) -> list[str]:
        return [name for name, fate in self.fates.items() if fate.status in statuses]

    def apply(self, event: Event) -> None:
        match event:
            case Proposed():
                self.by_id[event.id], self.fates[event.id] = event, Fate("screening")
                self.new += not event.carried
                self.mutator_errors, self.refused_in_a_row = [], 0
            case records.Refused():
                self.refusals.append(event)
                # Once the mutator has shown that it works, refusals mean that it has run dry.
                if event.counted and (event.duplicate or self.by_id):
                    self.refused_in_a_row += 1
                elif event.counted:
                    self.mutator_errors.append(event.reason)
            case records.Answered():
                self.exhausted = event.exhausted
                self.mutator_errors += [event.error] if event.error and not event.outage else []
            case records.Resumed():
                self.mutator_errors = []
                if event.contract:
                    self.exhausted, self.refused_in_a_row = None, 0
            case records.Screened() | records.TrialOpened() | records.TrialClosed():
                moved = fates_after(event)
                self.fates |= {name: fate for name, fate in moved.items() if name in self.by_id}
