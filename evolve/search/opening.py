"""The start of a search: the first proposals come in, and show which screen suits them."""

from collections import deque
from collections.abc import Collection, Iterator

from evolve.events.records import Member, Moved, Screened
from evolve.search.edits import Candidate
from evolve.search.screen import Probe, Screen, SearchBudget, SearchState
from evolve.search.tuning import TUNING

# A parent from an earlier run is run on so many seeds, for the mutator to see what it fails.
SURVEYED_SEEDS = 32


class Opening(Screen):
    def __init__(self, ground: SearchState) -> None:
        super().__init__(ground)
        self._unseen = deque(range(len(self.table.seeds)))

    def wanted(self, outlook: SearchBudget) -> int:
        if self._surveying(outlook):
            return 0
        new = sum(name not in self.ground.estimates for name in self.edits)
        affordable = (outlook.spare + self._surveyed) // TUNING.rollouts_a_proposal
        return max(min(TUNING.first_proposals, max(affordable, 1)) - new, 0)

    def probe(self, outlook: SearchBudget) -> Probe | None:
        """The parent on a new seed. That is also worth a slot while the mutator writes."""
        parent = self.ground.parent
        while self._unseen and self.table.has_run(parent, self._unseen[0]):
            self._unseen.popleft()
        useful = self._surveying(outlook) or self.ground.slots > 1
        return (
            Probe(parent, self.table.seeds[self._unseen.popleft()])
            if useful and self._unseen
            else None
        )

    def review(self, outlook: SearchBudget, asking: bool, idle: bool) -> Iterator[Screened | Moved]:
        """Choose the screen: rounds if edits are written from failures, else pooled."""
        if asking or (self._surveying(outlook) and not idle) or not self.edits:
            return
        screen = "rounds" if any(edit.from_failures for edit in self.edits.values()) else "pooled"
        yield Moved.model_validate({"parent": self.ground.parent, "screen": screen})

    def best(self, pairs: int, without: Collection[str] = ()) -> Candidate:
        return Candidate()

    def estimate(self, name: str) -> Member:
        return self.ground.estimates.get(name) or Member(id=name)

    @property
    def _surveyed(self) -> int:
        return self.table.mixes.count(self.ground.parent) if self.ground.parent else 0

    def _surveying(self, outlook: SearchBudget) -> bool:
        wanted = min(SURVEYED_SEEDS, len(self.table.seeds), (outlook.spare + self._surveyed) // 3)
        return bool(self.ground.parent and outlook.proposals) and self._surveyed < wanted
