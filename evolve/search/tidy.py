"""The last screen: the best candidate gives way to any shorter one that does as well.

First it tries to do without the edits that seem to add little. Then a model may merge the rest
into the user's own prompt.
"""

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import accumulate

import numpy as np

from evolve.events.records import Member, Moved, Screened
from evolve.search.duel import Duels
from evolve.search.edits import Candidate, Mix
from evolve.search.screen import Probe, Screen, SearchBudget
from evolve.search.tuning import TUNING

FEWEST_PAIRS, MOST_PAIRS = 12, 100
FEWEST_TO_MERGE = 2
# An edit of this length may have a short rival that says the same.
WORDY_CHARS = 400
# Two that say the same share the credit, so the short one may get only this much of the other's.
SHARED_CREDIT = 0.5
# A model cannot count characters, so its tidy version may be this many times as long.
SLACK = 1.05


def duel_pairs(budget: int) -> int:
    pairs = min(int(TUNING.duel_share * budget), MOST_PAIRS)
    return pairs if pairs >= FEWEST_PAIRS else 0


def rollouts_to_tidy(screen: Screen, best: Candidate, budget: int, has_model: bool) -> int:
    """What to save for it: nothing if this candidate has nothing to tidy."""
    drops = any(shorter_versions(screen, best.edits, TUNING.worth_a_duel))
    duels = drops + (has_model and can_be_merged(screen, best.edits))
    return (duels + 1) * duel_pairs(budget) if duels else 0


def can_be_merged(screen: Screen, mix: Mix) -> bool:
    """Whether it has several rules that were added to the prompt."""
    edits = screen.edits
    added = (n for n in mix if edits[n].from_failures and not edits.rewrites(n, ()))
    return sum(edits[name].section.startswith("prompt.") for name in added) >= FEWEST_TO_MERGE


def shorter_versions(screen: Screen, mix: Mix, saving: float) -> Iterator[Mix]:
    """Shortest first, those that may hold its gain and save this share of the text that it adds."""
    edits = screen.edits
    added = edits.chars(mix) - edits.chars(())
    if added <= 0:
        return
    most = edits.chars(mix) - saving * added
    worth = {name: max(screen.worth(name), 0.0) for name in mix}
    enough = TUNING.core_share * sum(worth.values())
    # Where one edit nearly reaches the best score, others can claim only what it gives already.
    if max(worth.values()) >= TUNING.nearly_all * _headroom(screen):
        enough = min(enough, max(worth.values()))
    longest = max(mix, key=lambda name: edits[name].chars)
    if edits[longest].chars >= max(WORDY_CHARS, saving * added):
        other = screen.best(MOST_PAIRS, {longest}).edits
        may_do = sum(map(screen.worth, other)) >= min(enough, SHARED_CREDIT * worth[longest])
        if other and edits.chars(other) <= most and may_do:
            yield other
    ranked = sorted(mix, key=lambda name: -worth[name] / math.sqrt(edits[name].chars + 1))
    size = 1 + sum(held < enough for held in accumulate(map(worth.__getitem__, ranked)))
    while edits.chars(core := tuple(name for name in mix if name in ranked[:size])) <= most:
        yield core
        size = (size + len(mix) + 1) // 2


def _headroom(screen: Screen) -> float:
    table = screen.table
    alone = table.values()[[not mix for mix in table.mixes]]
    alone = alone[~np.isnan(alone)]
    return table.objective.best - float(alone.mean()) if len(alone) else math.inf


class Tidy(Screen):
    """The parent is the shortest candidate so far that does as well as the screen `before`'s best.

    It `wants_a_rewrite` from when it has dropped what it can until the model has `answered`.
    """

    def __init__(self, before: Screen) -> None:
        super().__init__(before.ground)
        self._before, self._first, self._began = before, self.ground.parent, len(self.table)
        self._known = len(self.edits)
        self.wants_a_rewrite = self.answered = False
        self._duels: Duels | None = None
        self._challenger: Mix | None = None
        self._lost: set[Mix] = set()

    @classmethod
    def after(cls, before: Screen) -> Screen:
        return cls(before)

    def wanted(self, outlook: SearchBudget) -> int:
        return 0

    def probe(self, outlook: SearchBudget) -> Probe | None:
        if self._duels and self._challenger:
            return self._duels.probe(self.ground.parent, self._challenger)
        return None

    def review(self, outlook: SearchBudget, asking: bool, idle: bool) -> Iterator[Screened | Moved]:
        if asking:
            return
        parent, pairs = self.ground.parent, duel_pairs(outlook.whole)
        duels = self._duels = self._duels or Duels(self.table, self._began, pairs)
        merge = outlook.has_model and not self.answered and can_be_merged(self, parent)
        current, self._challenger = self._challenger, None
        for challenger in (each for each in self._challengers if each not in self._lost):
            won = duels.does_as_well(parent, challenger, last_call=idle and challenger == current)
            if won:
                yield Moved(parent=list(challenger), screen="tidy")
                yield from self.review(outlook, asking, idle=False)
                return
            if won is None and (challenger == current or outlook.spare >= pairs * (0.5 + merge)):
                self._challenger = challenger
                return
            self._lost.add(challenger)
        self.wants_a_rewrite = merge and outlook.spare >= pairs

    def note_an_answer(self) -> None:
        self.wants_a_rewrite, self.answered = False, True
        vars(self).pop("_challengers", None)

    def move(self, parent: Mix) -> None:
        super().move(parent)
        vars(self).pop("_challengers", None)

    def best(self, pairs: int, without: Collection[str] = ()) -> Candidate:
        if set(self.ground.parent).isdisjoint(without):
            return self._forecast._replace(edits=self.ground.parent)
        return self._before.best(pairs, {*without, *self._rewrites})

    def estimate(self, name: str) -> Member:
        if name not in self._rewrites:
            return self._before.estimate(name)
        gain = self._forecast.gain if name in self.ground.parent else None
        return Member(id=name, rollouts=self.table.rollouts[name], gain=gain)

    def worth(self, name: str) -> float:
        return self._before.worth(name)

    def catch_up(self) -> None:
        self._before.catch_up()

    def undecided(self, name: str) -> bool:
        return name not in (*self._first, *self._rewrites) and self._before.undecided(name)

    def why_left_out(self, name: str) -> str:
        merged = [each for each in self._rewrites if each in self.ground.parent]
        if name in self._rewrites:
            return "This tidy version was not seen to do as well, or was no shorter."
        if name in self._first and merged:
            return f"The tidy version, {merged[0]}, did as well and took its place."
        return (
            "The candidate did as well without it."
            if name in self._first
            else super().why_left_out(name)
        )

    @property
    def _rewrites(self) -> list[str]:
        return list(self.edits)[self._known :]

    @cached_property
    def _forecast(self) -> Candidate:
        self._before.catch_up()
        return self._before.best(MOST_PAIRS, self._rewrites)

    @cached_property
    def _challengers(self) -> list[Mix]:
        parent, edits = self.ground.parent, self.edits
        if self.answered:
            merged = [edits.on_top(parent, [n]) for n in self._rewrites[:1] if n not in parent]
            return [mix for mix in merged if edits.chars(mix) <= SLACK * edits.chars(parent)]
        self._before.catch_up()
        if parent == self._first and not any(
            shorter_versions(self._before, parent, TUNING.worth_a_duel)
        ):
            return []
        return list(shorter_versions(self._before, parent, TUNING.worth_another))
