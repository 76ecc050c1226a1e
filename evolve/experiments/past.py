"""What earlier searches of a workspace have left for this one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import cast

from evolve.events import records
from evolve.events.records import Member, Proposed, Rollout
from evolve.events.statuses import Status
from evolve.mutators.base import Attempt
from evolve.policy import Mutation, Policy
from evolve.store.history import History
from evolve.store.proposals import Proposal, read_proposals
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
class CarryOver:
    """What the last search hands on: its undecided proposals, and its `parent` among them.

    `rollouts` are those of its pooled screen, if they measured this very champion in this way.
    """

    proposals: Sequence[Proposed] = ()
    parent: Sequence[str] = ()
    estimates: dict[str, Member] = field(default_factory=dict)
    rollouts: Sequence[Rollout] = ()
    pairs_needed: int = 0


@dataclass(frozen=True)
class Past:
    """What earlier searches tried, and how often they used the holdout.

    `closed` and `attempts` are of runs with this epoch and goal. `closed` gives ids by key.

    The holdout has had so many `looks` since it last confirmed a gain, on the seeds `looked_at`.
    """

    closed: dict[str, str] = field(default_factory=dict)
    attempts: Sequence[Attempt] = ()
    looks: int = 0
    looked_at: frozenset[str] = frozenset()
    carry_over: CarryOver = field(default_factory=CarryOver)


def searches_before(history: History, run: str) -> list[Run]:
    earlier = takewhile(lambda each: each.id != run, history.runs.values())
    return [each for each in earlier if "gate" in each.arms]


def failed_looks(searches: Iterable[Run], holdout: Sequence[str]) -> tuple[int, frozenset[str]]:
    """The looks at any of these seeds since one confirmed a gain, and the seeds that any ran."""
    looks, seen, present = 0, set[str](), set(holdout)
    for run in searches:
        for look in (look for look in run.holdout_looks if look.arm == "gate"):
            planned = present.intersection(look.seeds)
            looks, seen = looks + bool(planned), seen | planned
        if (finding := run.finding("gate")) and finding.verdict == "confirmed":
            looks = 0
    return looks, frozenset(seen)


def load_past(
    history: History, run: str, started: records.RunStarted, epoch: str, holdout: Sequence[str]
) -> Past:
    searches = searches_before(history, run)
    same_goal = [each for each in searches if each.goal == started.goal]
    latest = list(_latest(history, [each for each in same_goal if each.epoch == epoch]).values())
    return Past(
        {each.proposed.key: each.id for each in latest if each.proposed and _is_closed(each)},
        [_attempt(each, each.mutation) for each in latest[-ATTEMPTS_SHOWN:] if each.mutation],
        started.looks,
        failed_looks(searches, holdout)[1],
        _carry_over(history, same_goal[-1], started.policy, epoch) if same_goal else CarryOver(),
    )


def _is_closed(proposal: Proposal) -> bool:
    """One that wrecked a label may come again, since the user may now let that label fall."""
    return proposal.status in CLOSED and "label" not in (proposal.harm, proposal.cause)


def _latest(history: History, runs: Sequence[Run]) -> dict[str, Proposal]:
    """By id and in the order of proposing, each proposal as the last of these searches left it."""
    order = {run.id: place for place, run in enumerate(runs)}
    stored = read_proposals(history, order) if runs else []
    own = ((each.first.seq, each) for each in stored if each.first and each.arm == "gate")
    found = {each.id: each for _, each in sorted(own, key=lambda it: (order[it[1].run], it[0]))}
    for change in history.changes:
        if change.kind == "revert" and change.id in found:
            found[change.id].status = "reverted"
    return found


def _attempt(proposal: Proposal, mutation: Mutation) -> Attempt:
    untested = proposal.last.type in ("proposed", "screened") and proposal.status != "reverted"
    reason = proposal.reason if untested else _AFTER_A_TEST.get(proposal.status, "")
    seen = proposal.estimate or Member(id=proposal.id)
    status = "undecided" if proposal.status in OPEN else cast(Status, proposal.status)
    return Attempt(mutation, status, reason, seen.gain, seen.rollouts)


def _carry_over(history: History, last: Run, champion: Policy, epoch: str) -> CarryOver:
    """What the last search hands on. A rewrite of a section that has changed since is left out."""
    found, then = _latest(history, [last]).values(), last.started.policy
    proposals = [each.proposed for each in found if each.status in OPEN and each.proposed]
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
    pooled = proposals and same and any(move.screen == "pooled" for move in moves)
    rollouts = list(history.rollouts(last.id, "gate", "screen")) if pooled else []
    estimates = {each.id: each.estimate for each in found if each.estimate}
    return CarryOver(proposals, parent, estimates, rollouts, pairs)
