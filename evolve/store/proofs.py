"""What a KEEP proved: one change, or a set of them as a whole."""

from collections.abc import Iterable, Sequence

from evolve.common.files import digest
from evolve.events.records import Decision, Member, Record, TrialClosed, TrialOpened

SET_PREFIX = "set-"


class Proof(Record):
    """A test that ended in a KEEP. `decision` speaks for all of `members` together.

    `id` is that of the set, or of the mutation if it was tested alone.
    """

    id: str
    members: list[Member]
    decision: Decision
    holdout_pairs: int = 0

    @property
    def ids(self) -> list[str]:
        return [member.id for member in self.members]

    @property
    def is_set(self) -> bool:
        return len(self.members) > 1


def subject_name(test: TrialOpened | TrialClosed) -> str:
    """The id of what a test is of. Like a mutation, a set is named by what it holds."""
    ids = test.ids
    if len(ids) > 1:
        return SET_PREFIX + digest(sorted(ids))[:6]
    return ids[0] if ids else f"never-{test.trial}"


def members_of(opened: TrialOpened) -> list[Member]:
    """Ledgers from before sets name one mutation, and list no members."""
    return opened.members or [Member(id=name) for name in opened.ids]


def proofs_among(opened: Sequence[TrialOpened], closed: Iterable[TrialClosed]) -> list[Proof]:
    tests = {test.trial: test for test in opened}
    return [
        Proof(
            id=subject_name(test),
            members=members_of(test),
            decision=verdict.decision,
            holdout_pairs=test.plan.holdout_pairs,
        )
        for verdict in closed
        if verdict.decision.keep and verdict.ids and (test := tests.get(verdict.trial))
    ]
