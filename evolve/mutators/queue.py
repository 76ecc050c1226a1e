"""The user's own ideas, a line each."""

from collections import deque
from collections.abc import Container
from pathlib import Path

from evolve.common.files import read_json_lines
from evolve.common.schema import parse
from evolve.mutators.base import Brief, Mutator, Offer
from evolve.policy import Mutation


def read_queue(path: Path) -> list[tuple[str, Mutation]]:
    """Each mutation, with its place in the file."""
    return [(where, parse(Mutation, line, where)) for where, line in read_json_lines(path)]


class QueueMutator(Mutator):
    listed = True

    def __init__(self, path: Path) -> None:
        self._ideas = [mutation for _, mutation in read_queue(path)]
        self._left = deque(self._ideas)

    def resume(self, offered: int, tried: Container[str]) -> None:
        self._left = deque(self._ideas[offered:])

    def propose(self, brief: Brief) -> Offer:
        taken = [self._left.popleft() for _ in range(min(brief.count, len(self._left)))]
        return Offer(taken, exhausted=not self._left)
