"""Planned rollouts: which are still to start, and which pairs are in."""

import random
from collections import deque
from itertools import batched, islice

from evolve.events.records import Plan, Rollout
from evolve.proof.contributions import Measured


class Block:
    """Numbered rollouts. Any that has no result when a run resumes is started again."""

    def __init__(self, slots: list[int]) -> None:
        self.results: dict[int, Rollout] = {}
        self.size = len(slots)
        self._waiting = deque(slots)
        self._running: set[int] = set()

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def unstarted(self) -> int:
        return self.size - len(self.results) - len(self._running)

    def take(self, most: int) -> list[int]:
        """Up to `most` slots of one policy."""
        while self._waiting and self._waiting[0] in self.results:
            self._waiting.popleft()
        near = [s for s in islice(self._waiting, 2 * most) if s not in self.results]
        slots = [slot for slot in near if self._same_policy(slot, near[0])][:most]
        for slot in slots:
            self._waiting.remove(slot)
        self._running.update(slots)
        return slots

    def put(self, slot: int, rollout: Rollout) -> None:
        self._running.discard(slot)
        self.results[slot] = rollout

    def give_back(self, slot: int) -> None:
        """A slot that was taken has no result, and is the next to start."""
        if slot in self._running:
            self._running.remove(slot)
            self._waiting.appendleft(slot)

    def _same_policy(self, slot: int, other: int) -> bool:
        return True


class PairedBlock(Block):
    """Pair i is slots 2i (before) and 2i + 1 (after). A coin decides which starts first.

    One side runs `stretch` pairs' rollouts before the other does, which suits a prompt cache.
    """

    def __init__(self, plan: Plan, stretch: int = 1) -> None:
        slots, rng = list[int](), random.Random(plan.rng)
        for pairs in batched(range(len(plan.seeds)), stretch):
            first = rng.getrandbits(1)
            slots += (2 * pair + side for side in (first, 1 - first) for pair in pairs)
        super().__init__(slots)
        self.plan, self.seeds = plan, plan.seeds
        self.measured: list[Measured] = []

    def put(self, slot: int, rollout: Rollout) -> None:
        """Pairs count in their planned order, so that quick rollouts cannot outvote slow ones."""
        super().put(slot, rollout)
        while (at := 2 * len(self.measured)) in self.results and at + 1 in self.results:
            self.measured.append((self.results[at], self.results[at + 1]))

    def whole_pairs(self) -> list[Measured]:
        done = self.results
        return [
            (done[at], done[at + 1])
            for at in range(0, self.size, 2)
            if at in done and at + 1 in done
        ]

    def _same_policy(self, slot: int, other: int) -> bool:
        return slot % 2 == other % 2
