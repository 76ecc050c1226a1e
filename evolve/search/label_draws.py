"""Which cases to run next, so that no wrecked label goes unseen. No I/O.

A label is cleared once the new side has passed `margin` more of its cases than it has broken. The
old side is run only where the new one fails, so a sound label costs a few calls.
"""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from evolve.proof.labels import (
    BROKEN,
    FEWEST_TO_CHECK,
    FEWEST_UNITS,
    GAPS_THAT_FAIL,
    Case,
    LabelEvidence,
    by_unit,
)
from evolve.workspace.case_facts import CaseFacts

# The margin is this share of the budget for each label, within these bounds.
MARGIN_SHARE, MARGINS = 0.03, (2, 6)
# Calls to save: so many for each point of each label's margin, and more to follow up a suspect.
CALLS_A_POINT, CALLS_FOR_A_SUSPECT, MOST_OF_THE_BUDGET = 3, 60, 0.2
# A label gets at most so many cases. A suspect gets them so many at a time, and at least so many.
MOST_CASES, SUSPECT_BATCH, FEWEST_TO_CONVICT = 32, 4, 8
# A score above this cannot have fallen far, whatever it was.
HIGH = 0.75
# Where scores vary, a case that must pass is run so many times, and more while it looks broken.
TRIES, TRIES_TO_CONVICT = 3, 8
OLD, NEW = 0, 1


class Draw(NamedTuple):
    side: int
    case: str


class Need(NamedTuple):
    """The draws that one label, or one case that must pass, still needs."""

    name: str
    draws: list[Draw]
    suspect: bool


class LabelDraws:
    """`cases` are those that may be run, in the order of preference: tuning, then unseen."""

    def __init__(
        self, facts: Mapping[str, CaseFacts], cases: Sequence[Sequence[str]], budget: int
    ) -> None:
        self._facts, self._cases = facts, dict[str, list[str]]()
        self.vital = [name for side in cases for name in side if self._of(name).must_pass]
        for name in self._groups_in_turn(cases):
            for label in self._of(name).labels:
                self._cases.setdefault(label, []).append(name)
        self._sizes = {label: len(own) for label, own in self._cases.items()}
        usable = (label for label, size in self._sizes.items() if size >= FEWEST_UNITS)
        self._labels = sorted(usable, key=lambda label: (-self._sizes[label], label))
        wanted = round(MARGIN_SHARE * budget / max(len(self._labels), 1))
        self._margin = min(max(wanted, MARGINS[0]), MARGINS[1])
        calls = CALLS_A_POINT * self._margin * len(self._labels) + TRIES * len(self.vital)
        self.calls = min(calls + CALLS_FOR_A_SUSPECT, int(MOST_OF_THE_BUDGET * budget)) * bool(
            calls
        )

    @property
    def too_small(self) -> list[str]:
        return sorted(label for label, size in self._sizes.items() if size < FEWEST_TO_CHECK)

    def needs(self, evidence: LabelEvidence, noisy: bool, barred: Iterable[str] = ()) -> list[Need]:
        """Suspects first, then the cases that must pass, then the largest labels."""
        closed = set(barred)
        found = [self._for_case(name, evidence, noisy) for name in self.vital if name not in closed]
        found += (self._for_label(label, evidence, noisy, closed) for label in self._labels)
        return sorted((need for need in found if need.draws), key=lambda need: not need.suspect)

    def _for_case(self, name: str, evidence: LabelEvidence, noisy: bool) -> Need:
        case = evidence.cases.get(name)
        failing, broken = bool(case and case.new < HIGH), case and case.loss >= BROKEN
        tries = (TRIES_TO_CONVICT if broken else TRIES) if noisy else 1
        sides = (NEW, OLD) if failing else (NEW,)
        return Need(name, _short_of(tries, [name], sides, evidence), failing)

    def _for_label(
        self, label: str, evidence: LabelEvidence, noisy: bool, barred: set[str]
    ) -> Need:
        seen = evidence.by_label.get(label, [])
        fell = any(fall.name == label and not fall.is_case for fall in evidence.falls)
        passes = by_unit(
            (case, 2 * case.new - (1 if case.old is None else case.old)) for case in seen
        )
        if sum(passes) >= self._margin and not fell:
            return Need(label, [], False)
        lost = sum(by_unit((case, case.loss) for case in seen))
        suspect = fell or (lost >= 2 and sum(passes) < 0)
        unpaired = [c.id for c in seen if c.old is None and (suspect or c.new < HIGH)]
        if draws := _short_of(1, unpaired[:MOST_CASES], [OLD], evidence):
            return Need(label, draws, suspect)
        if not self._has_enough(label, evidence, lost, fell):
            fresh = (name for name in self._cases[label] if name not in evidence.cases)
            draws = _short_of(1, (name for name in fresh if name not in barred), [NEW], evidence)
            wanted = min(math.ceil(self._margin - sum(passes)), self._margin)
            if draws:
                return Need(label, draws[: SUSPECT_BATCH if suspect else wanted], suspect)
        if noisy and suspect and len(passes) < MOST_CASES:
            broken = [case.id for case in seen if case.loss > 0 and case.id not in barred]
            draws = _short_of(2, broken[:FEWEST_TO_CONVICT], [OLD, NEW], evidence)
        return Need(label, draws, suspect)

    def _has_enough(self, label: str, evidence: LabelEvidence, lost: float, fell: bool) -> bool:
        seen = evidence.by_label.get(label, [])
        count = len({case.unit for case in seen})
        if count >= MOST_CASES or (count >= 2 * self._margin and lost <= 0):
            return True
        if count < FEWEST_TO_CONVICT:
            return False
        return _is_gone(seen) if fell else evidence.is_excused(label, seen)

    def _groups_in_turn(self, cases: Sequence[Sequence[str]]) -> list[str]:
        """Shuffled, with one case of each group before a second of any."""
        turns, ranked = Counter[str](), list[tuple[int, int, int, str]]()
        for at, side in enumerate(cases):
            for name in sorted(side, key=lambda name: zlib.crc32(name.encode())):
                ranked.append((turns[unit := self._of(name).group or name], at, len(ranked), name))
                turns[unit] += 1
        return [name for *_, name in sorted(ranked)]

    def _of(self, name: str) -> CaseFacts:
        return self._facts.get(name, _NO_FACTS)


_NO_FACTS = CaseFacts()


def _is_gone(seen: Sequence[Case]) -> bool:
    """Whether under a quarter of the old score is left, which no more cases would excuse."""
    return fmean(case.new for case in seen) < fmean(case.old or 0.0 for case in seen) / 4


def _short_of(
    tries: int, cases: Iterable[str], sides: Sequence[int], evidence: LabelEvidence
) -> list[Draw]:
    """A draw wherever a side has fewer scores than this, unless it keeps giving none."""
    found = []
    for name in cases:
        for side in sides:
            done = (evidence.old, evidence.new)[side].get(name, ())
            gaps = sum(rollout.scores is None for rollout in done)
            if len(done) - gaps < tries and gaps < GAPS_THAT_FAIL:
                found.append(Draw(side, name))
    return found
