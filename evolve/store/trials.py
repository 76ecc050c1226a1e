"""A stored test of one change or of several, and what it proved."""

from dataclasses import dataclass
from functools import cached_property

from evolve.common.files import digest
from evolve.events.records import Decision, Member, Plan, Record, TrialClosed, TrialOpened
from evolve.events.statuses import state_after_test

SET_PREFIX = "set-"


class Proof(Record):
    """A test that was passed. `decision` speaks for all of `members` together.

    `id` is that of the set, or of the change if it was tested alone.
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


@dataclass(eq=False)
class Trial:
    """One test. `seq` is its place among the rows of its run. With no `decision` it is open."""

    run: str
    arm: str
    seq: int
    opened: TrialOpened
    decision: Decision | None = None

    @property
    def number(self) -> int:
        return self.opened.trial

    @property
    def plan(self) -> Plan:
        return self.opened.plan

    @cached_property
    def name(self) -> str:
        return subject_name(self.opened)

    @cached_property
    def members(self) -> dict[str, Member]:
        """Format 1 names one change, and lists no members."""
        listed = self.opened.members or [Member(id=name) for name in self.opened.ids]
        return {member.id: member for member in listed}

    @property
    def is_set(self) -> bool:
        return len(self.members) > 1

    @property
    def pairs(self) -> int:
        """Those that its figures rest on. Any after the planned ones only checked for noise."""
        return min(self.decision.pairs, len(self.plan.seeds)) if self.decision else 0

    @property
    def status(self) -> str:
        return status_after(self.decision, self.arm) if self.decision else "testing"

    @property
    def proof(self) -> Proof | None:
        if not (self.decision and self.decision.keep and self.members):
            return None
        return Proof(
            id=self.name,
            members=list(self.members.values()),
            decision=self.decision,
            holdout_pairs=self.plan.holdout_pairs,
        )


def subject_name(test: TrialOpened | TrialClosed) -> str:
    """The id of what a test is of. Like a change, a set is named by what it holds."""
    ids = test.ids
    if len(ids) > 1:
        return SET_PREFIX + digest(sorted(ids))[:6]
    return ids[0] if ids else f"never-{test.trial}"


def status_after(decision: Decision, arm: str) -> str:
    """The status after a test.

    In `never` and `replicate` a pass changes nothing, and has its own name.
    """
    status = state_after_test(decision).status
    passed = {"never": "false_keep", "replicate": "upheld"}.get(arm, status)
    return passed if decision.keep else status
