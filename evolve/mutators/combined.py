"""Several mutators that take turns."""

import math
from collections import deque
from collections.abc import Container, Sequence
from dataclasses import replace

from evolve.mutators.base import Brief, Mutator, Offer, Unusable


class CombinedMutator(Mutator):
    """Round-robin over several mutators. Its attributes are those of the one whose turn it is."""

    def __init__(self, members: Sequence[Mutator]) -> None:
        self._members = deque(sorted(members, key=lambda member: member.slow))
        self._stand_for_first()

    def resume(self, offered: int, tried: Container[str]) -> None:
        # Which member offered what is not recorded, so a list starts again. Repeats cost nothing.
        for member in self._members:
            member.resume(0, tried)

    def tidier(self) -> Mutator | None:
        return next(filter(None, (member.tidier() for member in self._members)), None)

    def worst_usd(self, brief: Brief) -> float:
        return self._members[0].worst_usd(brief)

    def propose(self, brief: Brief) -> Offer:
        member = self._members[0]
        if not member.slow:
            brief = replace(brief, count=math.ceil(brief.count / len(self._members)))
        offer, self.listed = member.propose(brief), member.listed
        # One that fails keeps its turn, so that the run halts and does not quietly go on without.
        if offer.exhausted:
            self._members.popleft()
        elif not offer.error and not all(isinstance(each, Unusable) for each in offer.proposals):
            self._members.rotate(-1)
        if self._members:
            self._stand_for_first()
        return replace(offer, exhausted=not self._members)

    def _stand_for_first(self) -> None:
        first = self._members[0]
        self.slow, self.fewest, self.max_tokens = first.slow, first.fewest, first.max_tokens
