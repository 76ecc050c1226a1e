"""Which mutations can be on together."""

from collections.abc import Iterable

from evolve.loop.state import ArmState
from evolve.mutators.guards import length_of

TOO_LARGE = "With it the policy would pass `caps.section_chars` or `caps.policy_chars`."


class Compatible:
    """Items for one list combine freely. A rewrite has its section to itself."""

    def __init__(self, state: ArmState) -> None:
        self._candidates, self._caps = state.pool.candidates, state.contract.caps
        self._lengths = {
            f"{a}.{b}": length_of(v) for (a, b), v in state.champion.sections().items()
        }
        self._room = max(self._caps.policy_chars - sum(self._lengths.values()), 0)
        self._known: dict[str, tuple[str, bool, int]] = {}

    def among(self, wanted: Iterable[str]) -> list[str]:
        """Each in turn that suits those before it, within the caps."""
        taken: list[str] = []
        grown: dict[str, int] = {}
        rewritten: set[str] = set()
        room = self._room
        for name in wanted:
            label, rewrites, growth = self._known.get(name) or self._describe(name)
            if label in rewritten or (rewrites and label in grown):
                continue
            section_growth = grown.get(label, 0) + growth
            section_room = max(self._caps.section_chars - self._lengths.get(label, 0), 0)
            if growth <= room and section_growth <= section_room:
                taken.append(name)
                grown[label], room = section_growth, room - growth
                rewritten.update([label] * rewrites)
        return taken

    def _describe(self, name: str) -> tuple[str, bool, int]:
        proposed = self._candidates[name].proposed
        label, added = proposed.mutation.label, proposed.added
        growth = length_of(added or proposed.mutation.value) - (
            0 if added else self._lengths.get(label, 0)
        )
        self._known[name] = label, not added, growth
        return self._known[name]
