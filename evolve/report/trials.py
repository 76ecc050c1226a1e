"""A test as the views tell it: what was in it, and what its verdict means."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from evolve.events import records
from evolve.events.fates import fate_of
from evolve.experiments.replicate import refutes
from evolve.store.history import History
from evolve.store.ledger import Row
from evolve.store.proofs import members_of, subject_name
from evolve.store.run import Run

STAYS = (
    "Alone it showed neither a clear gain nor harm. It was kept as part of a set, which claims "
    "no gain for it alone, so it stays in the policy."
)


@dataclass(eq=False)
class Trial:
    """One test, which all its members share. `rollouts` is what the arm had used at its end."""

    opened: Row
    decision: records.Decision | None = None
    rollouts: int = 0

    @cached_property
    def event(self) -> records.TrialOpened:
        return cast(records.TrialOpened, self.opened.event)

    @property
    def number(self) -> int:
        return self.event.trial

    @property
    def plan(self) -> records.Plan:
        return self.event.plan

    @cached_property
    def name(self) -> str:
        return subject_name(self.event)

    @cached_property
    def members(self) -> dict[str, records.Member]:
        return {member.id: member for member in members_of(self.event)}

    @property
    def is_set(self) -> bool:
        return len(self.members) > 1

    @property
    def pairs(self) -> int:
        """Those that the verdict's figures rest on. Seeds that were run again add nothing."""
        return min(self.decision.pairs, len(self.plan.seeds)) if self.decision else 0

    @property
    def status(self) -> str:
        return outcome(self.decision, self.opened.arm) if self.decision else "testing"

    def figures(self) -> dict[str, Any]:
        found = self.decision.estimate if self.decision else None
        return {
            "pairs": self.pairs if self.decision else None,
            "search_gain": found and found.gain,
            "search_low": found and found.low,
            "search_high": found and found.high,
            "z": self.decision and self.decision.z,
        }

    def data(self) -> dict[str, Any]:
        """A set, as `log --json` prints it."""
        return {
            "run": self.opened.run,
            "arm": self.opened.arm,
            "id": self.name,
            "status": self.status,
            "cause": self.decision and self.decision.cause,
            **self.figures(),
            "reason": self.decision.reason if self.decision else "",
            "members": [member.model_dump() for member in self.members.values()],
        }


def outcome(decision: records.Decision, arm: str) -> str:
    """In two arms a KEEP changes nothing, and so goes by another name."""
    status = fate_of(decision).status
    return (
        {"never": "false_keep", "replicate": "upheld"}.get(arm, status) if decision.keep else status
    )


def spared(decision: records.Decision, subject: object) -> bool:
    """Whether `replicate` leaves a change in the policy, although it showed no gain alone."""
    if not isinstance(subject, records.Changed):
        return False
    return decision.cause == "no_gain" and not refutes(decision, subject)


def stays(history: History, run: Run) -> bool:
    """`spared`, for a stored run of `replicate`."""
    began, name = run.rows[0].data["time"], run.started.subject
    rows = (row for row in history.change_rows if row.type == "changed")
    made = [row.event for row in rows if row.data["id"] == name and row.data["time"] < began]
    tests = run.events(records.TrialOpened, "replicate")
    verdicts = run.events(records.TrialClosed, "replicate")
    held = bool(made and verdicts) and tests[-1].plan.after == run.started.policy.hash
    return held and spared(verdicts[-1].decision, made[-1])
