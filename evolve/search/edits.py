"""Proposals as the search sees them: where each lands, and which can be on together."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from evolve.events.records import Proposed
from evolve.mutators.guards import length_of
from evolve.policy import Policy
from evolve.policy.surfaces import WHOLE
from evolve.search.tuning import TUNING
from evolve.workspace.contract import Caps

TOO_LARGE = "With it the policy would pass `caps.section_chars` or `caps.policy_chars`."
WHOLE_PROMPT = f"prompt.{WHOLE}"
# After a request that was too long for the model, a policy may have this share of its length.
SHORTER = 0.85

# The ids of the edits that are made to the champion, in the order in which they are made.
Mix = tuple[str, ...]


class Edit(NamedTuple):
    """A proposal, as the search needs it. It `sets` its section, or else adds to a list.

    `number` is its place among the proposals. A rewrite of the whole prompt has the lengths of its
    `parts`.
    """

    section: str
    sets: bool
    chars: int
    number: int
    from_failures: bool
    written_from: frozenset[str]
    parts: dict[str, int] | None = None

    def covers(self, section: str) -> bool:
        """Whether it takes the place of whatever that section held."""
        whole = self.parts is not None and section.startswith("prompt.")
        return whole or (self.sets and section == self.section)


class Candidate(NamedTuple):
    """The champion with these edits. `gain` and the `sd` of a pair are forecasts for its test."""

    edits: Mix = ()
    gain: float = 0.0
    sd: float = 1.0

    def z(self, pairs: float) -> float:
        return float(self.gain / self.sd * max(pairs, 0) ** 0.5)


class Edits(dict[str, Edit]):
    """The edits by id. If they are tried `alone`, each takes the place of any other."""

    def __init__(self, champion: Policy, caps: Caps, alone: bool = False) -> None:
        self._caps, self._alone = caps, alone
        self._lengths = {f"{a}.{b}": length_of(v) for (a, b), v in champion.sections().items()}
        self._longest_read = 0
        self._lengths_of = lru_cache(8)(self._measure)

    def add(self, proposed: Proposed) -> None:
        mutation, added = proposed.mutation, proposed.added
        chars, seeds = length_of(added or mutation.value), frozenset(proposed.written_from)
        whole = mutation.value if isinstance(mutation.value, dict) else None
        parts = {f"prompt.{name}": len(text) for name, text in whole.items()} if whole else None
        self[proposed.id] = Edit(
            mutation.label, not added, chars, len(self), proposed.from_failures, seeds, parts
        )

    def in_order(self, names: Iterable[str]) -> Mix:
        """As they were proposed, so that a set is one policy however it was found."""
        return tuple(sorted(names, key=lambda name: self[name].number))

    def are_rivals(self, one: str, other: str) -> bool:
        """Whether the later of the two would undo the earlier."""
        first, last = (self[name] for name in self.in_order((one, other)))
        return one != other and (self._alone or last.covers(first.section))

    def rewrites(self, name: str, parent: Iterable[str]) -> bool:
        """Whether it takes the place of text that the parent has."""
        edit = self[name]
        there = edit.parts is not None or edit.section in self._lengths_of(tuple(parent))
        return self._alone or (edit.sets and there)

    def chars(self, mix: Mix) -> int:
        """The length of the champion with these edits."""
        return sum(self._lengths_of(mix).values())

    def fitted(self, mix: Mix, too_long: bool) -> bool:
        """Learn how long a policy the model can read. False if this mix says nothing of its edits.

        If a much longer one was read, it was the case that was too long.
        """
        chars = self.chars(mix)
        if not too_long:
            self._longest_read = max(self._longest_read, chars)
        elif mix and chars > SHORTER * self._longest_read:
            limit = min(self._caps.policy_chars, int(SHORTER * chars))
            self._caps = self._caps.model_copy(update={"policy_chars": limit})
            return False
        return True

    def price(self, name: str, parent: Mix = ()) -> float:
        """The share of a seed's range that it must gain, on average, to pay for its length."""
        edit, lengths = self[name], self._lengths_of(parent)
        replaced = sum(n for s, n in lengths.items() if edit.covers(s)) if edit.sets else 0
        size = sum(lengths.values()) + TUNING.chars_of_a_call
        return TUNING.price_of_doubling * math.log2((size + edit.chars - replaced) / size)

    def on_top(self, parent: Sequence[str], names: Iterable[str]) -> Mix:
        """The parent with these, less any edit that a later one undoes."""
        mix, left, closed = [*parent, *self.in_order(names)], list[str](), set[str]()
        whole: Edit | None = None
        for name in reversed(mix[-1:] if self._alone else mix):
            edit = self[name]
            if edit.section not in closed and not (whole and whole.covers(edit.section)):
                left.append(name)
                whole = edit if edit.parts else whole
            closed.update([edit.section] if edit.sets else [])
        return tuple(reversed(left))

    def fitting(self, wanted: Iterable[str], parent: Sequence[str] = ()) -> list[str]:
        """Each in turn that is no rival of one before it, and keeps the policy within its caps."""
        lengths, caps = dict(self._lengths_of(tuple(parent))), self._caps
        prompt = sum(length for section, length in lengths.items() if section.startswith("prompt."))
        room = max(caps.policy_chars - sum(lengths.values()), 0)
        taken: list[str] = []
        by_section: dict[str, list[str]] = {}
        for name in wanted:
            edit = self[name]
            beside = by_section.setdefault(edit.section, [])
            near = taken if self._alone or edit.parts else beside + by_section.get(WHOLE_PROMPT, [])
            if any(self.are_rivals(name, other) for other in near):
                continue
            before = prompt if edit.parts else lengths.get(edit.section, 0)
            after = edit.chars + (sum(self[n].chars for n in beside) if edit.sets else before)
            if after - before <= room and (edit.parts or after <= max(caps.section_chars, before)):
                taken.append(name)
                beside.append(name)
                lengths[edit.section], room = after, room - max(after - before, 0)
        return taken

    def _measure(self, mix: Mix) -> dict[str, int]:
        lengths = dict(self._lengths)
        for edit in map(self.__getitem__, mix):
            if edit.parts:
                lengths = {s: n for s, n in lengths.items() if not edit.covers(s)} | edit.parts
            else:
                lengths[edit.section] = edit.chars + lengths.get(edit.section, 0) * (not edit.sets)
        return lengths
