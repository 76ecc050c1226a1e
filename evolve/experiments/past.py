"""What earlier searches of a workspace have left for this one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import cast

from evolve.events import records
from evolve.events.fates import Fate, fates_after
from evolve.events.records import Member, Proposed, Rollout
from evolve.mutators.base import Attempt
from evolve.policy import Policy
from evolve.store.history import History
from evolve.store.ledger import Row
from evolve.store.run import Run

ATTEMPTS_SHOWN = 100
# An idea that was only set aside may come again.
CLOSED = ("dropped", "rejected", "reverted")
OPEN = ("undecided", "screening", "testing")
# A test's reason gives the holdout's figures, which a mutator must not see.
_AFTER_A_TEST = {
    "kept": "It was kept.",
    "rejected": "It was tested, and not kept.",
    "screening": "It was tested with others, and not kept.",
    "testing": "Its run was abandoned in the middle of its test.",
    "reverted": "It was undone after it had been kept.",
}


@dataclass(frozen=True)
class Legacy:
    """Where the last search stood: its `parent`, among the proposals that it left undecided.

    `rollouts` are those of its pooled screen, if they measured this very champion in this way.
    """

    proposals: Sequence[Proposed] = ()
    parent: Sequence[str] = ()
    estimates: dict[str, Member] = field(default_factory=dict)
    rollouts: Sequence[Rollout] = ()
    pairs_needed: int = 0


@dataclass(frozen=True)
class Past:
    """`closed` and `attempts` are of runs with this epoch and goal. `closed` gives ids by key.

    The holdout has had so many `looks` since it last confirmed a gain, on the seeds `looked_at`.
    """

    closed: dict[str, str] = field(default_factory=dict)
    attempts: Sequence[Attempt] = ()
    looks: int = 0
    looked_at: frozenset[str] = frozenset()
    legacy: Legacy = field(default_factory=Legacy)


class _Fates:
    """What became of the proposals of some runs. A proposal is slow to validate, so few are."""

    def __init__(self, history: History, runs: Sequence[Run]) -> None:
        order = {run.id: place for place, run in enumerate(runs)}
        results = (row for run in runs for row in run.rows if "trial" in row.data)
        others = history.rows("mutations", ("proposed", "screened")) if runs else ()
        own = [row for row in chain(others, results) if row.run in order and row.arm == "gate"]
        self.rows: dict[str, Row] = {}
        self.fates: dict[str, Fate] = {}
        self.estimates: dict[str, Member] = {}
        for row in sorted(own, key=lambda row: (order[row.run], row.data["seq"])):
            if row.type == "proposed":
                self.rows[row.data["id"]], self.fates[row.data["id"]] = row, Fate("screening")
            else:
                self._note(row.event)
        for change in (change for change in history.changes if change.kind == "revert"):
            self._note(change)

    def proposed(self, name: str) -> Proposed:
        return cast(Proposed, self.rows[name].event)

    def _note(self, event: records.Event) -> None:
        moved = {name: fate for name, fate in fates_after(event).items() if name in self.rows}
        if isinstance(event, records.Screened):
            self.estimates[event.id] = Member(id=event.id, rollouts=event.rollouts, gain=event.gain)
        else:
            moved = {n: Fate(f.status, _AFTER_A_TEST.get(f.status, "")) for n, f in moved.items()}
        if isinstance(event, records.TrialOpened):
            self.estimates |= {member.id: member for member in event.members}
        self.fates |= moved


def searches_before(history: History, run: str) -> list[Run]:
    earlier = takewhile(lambda each: each.id != run, history.runs.values())
    return [each for each in earlier if "gate" in each.arms]


def failed_looks(searches: Iterable[Run], holdout: Sequence[str]) -> tuple[int, frozenset[str]]:
    """The looks at any of these seeds since one confirmed a gain, and the seeds that any ran."""
    looks, seen, present = 0, set[str](), set(holdout)
    for run in searches:
        for row in (row for row in run.holdout_looks if row.arm == "gate"):
            planned = present.intersection(row.data["plan"]["seeds"])
            looks, seen = looks + bool(planned), seen | planned
        findings = (
            row.data["finding"] for row in run.rows if (row.type, row.arm) == ("holdout", "gate")
        )
        looks *= all(finding["verdict"] != "confirmed" for finding in findings)
    return looks, frozenset(seen)


def load_past(
    history: History, run: str, started: records.RunStarted, epoch: str, holdout: Sequence[str]
) -> Past:
    searches = searches_before(history, run)
    same_goal = [each for each in searches if each.rows[0].data["goal"] == started.goal]
    found = _Fates(history, [each for each in same_goal if each.epoch == epoch])
    closed = (name for name, fate in found.fates.items() if fate.status in CLOSED)
    attempts = []
    for name in list(found.fates)[-ATTEMPTS_SHOWN:]:
        (status, reason), seen = found.fates[name], found.estimates.get(name, Member(id=name))
        status = "undecided" if status in OPEN else status
        attempts.append(
            Attempt(found.proposed(name).mutation, status, reason, seen.gain, seen.rollouts)
        )
    return Past(
        {found.rows[name].data["key"]: name for name in closed},
        attempts,
        started.looks,
        failed_looks(searches, holdout)[1],
        _legacy(history, same_goal[-1], started.policy, epoch) if same_goal else Legacy(),
    )


def _legacy(history: History, last: Run, champion: Policy, epoch: str) -> Legacy:
    """A rewrite is left behind if its section has changed since, as it would undo that change."""
    found, then = _Fates(history, [last]), last.started.policy
    proposals = [found.proposed(name) for name, fate in found.fates.items() if fate.status in OPEN]
    proposals = [
        each.model_copy(update={"carried": last.id})
        for each in proposals
        if each.added
        or then.get(*each.mutation.change[:2]) == champion.get(*each.mutation.change[:2])
    ]
    moves, finished = last.events(records.Moved, "gate"), last.finished.get("gate")
    parent, pairs = moves[-1].parent if moves else [], 0
    if finished or last.events(records.TrialClosed, "gate"):
        unproved = finished and finished.unproved
        parent, pairs = (unproved.changes, unproved.pairs_needed or 0) if unproved else ([], 0)
    same = (last.epoch, then.hash) == (epoch, champion.hash)
    pooled = proposals and same and moves and moves[-1].screen == "pooled"
    rollouts = list(history.rollouts(last.id, "gate", "screen")) if pooled else []
    return Legacy(proposals, parent, found.estimates, rollouts, pairs)
