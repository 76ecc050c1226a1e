"""The mutations that an arm has been offered, and where each one stands."""

from collections import deque
from dataclasses import dataclass

from evolve.events import records
from evolve.events.fates import Fate, fates_after
from evolve.events.records import Event, Proposed
from evolve.search.screen import Screen


@dataclass
class Candidate:
    """`generation` counts the changes that the champion had when it was proposed."""

    proposed: Proposed
    generation: int
    fate: Fate


class Pool:
    """A mutation waits until the screen has a place for it."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.candidates: dict[str, Candidate] = {}
        self.waiting: deque[str] = deque()
        self.set_aside: dict[str, None] = {}
        self.refusals: list[records.Refused] = []
        self.exhausted: str | None = None
        self.mutator_errors: list[str] = []
        self.refused_in_a_row = self.lost_since_keep = 0

    @property
    def screening(self) -> list[str]:
        return [n for n in self.screen.alive if self.candidates[n].fate.status != "testing"]

    def apply(self, event: Event, generation: int) -> None:
        match event:
            case Proposed():
                self.candidates[event.id] = Candidate(event, generation, Fate("screening"))
                self.waiting.append(event.id)
                self.mutator_errors, self.refused_in_a_row = [], 0
            case records.Refused():
                self.refusals.append(event)
                # Once the mutator has shown that it works, refusals mean that it has run dry.
                if event.counted and (event.duplicate or self.candidates):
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
            case records.Changed():
                self.refused_in_a_row = 0
            case records.TrialClosed(mutation=str(name)) if event.decision.cause == "noise":
                if name in self.candidates:
                    self.candidates[name].fate = Fate(
                        "screening", self.candidates[name].fate.reason
                    )
            case records.Screened() | records.TrialOpened() | records.TrialClosed():
                for name, fate in fates_after(event).items():
                    self._move(name, fate)
        while self.waiting and len(self.screen.alive) < self.screen.size:
            candidate = self.candidates[self.waiting.popleft()]
            self.screen.admit(candidate.proposed, candidate.generation)

    def _move(self, name: str, fate: Fate) -> None:
        if not (candidate := self.candidates.get(name)):
            return
        if fate.status == "testing":
            candidate.fate = Fate("testing", candidate.fate.reason)
            self.set_aside.pop(name, None)
            return
        lost = fate.status in ("set_aside", "dropped", "rejected")
        self.lost_since_keep += lost and not candidate.fate.reason
        if fate.status == "kept":
            self.screen.absorb(name)
            self.lost_since_keep = 0
        if name in self.waiting:
            self.waiting.remove(name)
        self.set_aside.pop(name, None)
        self.screen.retire(name)
        candidate.fate = fate
        if fate.status == "screening":
            self.waiting.append(name)
        elif fate.status == "set_aside":
            self.set_aside[name] = None
