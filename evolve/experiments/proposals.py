"""The mutations that an experiment has been offered, and what has become of each."""

from evolve.events import records
from evolve.events.records import Event, Proposed
from evolve.events.statuses import State, states_after


class Proposals:
    """The proposals and their states. `exhausted` says why the mutator will give no more."""

    def __init__(self) -> None:
        self.by_id: dict[str, Proposed] = {}
        self.states: dict[str, State] = {}
        self.refusals: list[records.Refused] = []
        self.exhausted: str | None = None
        self.mutator_errors: list[str] = []
        self.refused_in_a_row = self.new = 0

    def having(self, *statuses: str) -> list[str]:
        return [name for name, state in self.states.items() if state.status in statuses]

    def apply(self, event: Event) -> None:
        match event:
            case Proposed():
                self.by_id[event.id], self.states[event.id] = event, State("screening")
                self.new += not event.carried
                self.mutator_errors, self.refused_in_a_row = [], 0
            case records.Refused():
                self.refusals.append(event)
                # Once the mutator has given a valid proposal, refusals mean that it is out of
                # ideas.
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
                moved = states_after(event)
                self.states |= {name: state for name, state in moved.items() if name in self.by_id}
