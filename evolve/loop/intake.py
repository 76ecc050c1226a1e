"""Between the mutator and the screen: briefs go out, and only sound, new proposals come in."""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import cast

from evolve.events import changes, records
from evolve.events.records import Event, Proposed, Refused
from evolve.loop.state import ArmState
from evolve.mutators.base import Attempt, Brief, Failure, Mutator, Offer, Unusable
from evolve.mutators.guards import Guards, proposal
from evolve.policy import Mutation, Policy
from evolve.store.history import History
from evolve.store.ledger import Row
from evolve.workspace.loading import Workspace

WORST_SHOWN = 8
ATTEMPTS_SHOWN = 100
REFUSALS_SHOWN = 10
PROPOSAL_CHARS = 2_000


@dataclass
class Past:
    """Verdicts of earlier runs with this epoch and goal. `closed` gives each key's mutation id."""

    closed: dict[str, str] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)


def load_past(history: History, epoch: str, goal: str, before: str) -> Past:
    """A test that was begun stays closed even if its run was abandoned: no second chances."""
    runs = {
        run.id: run
        for run in history.runs.values()
        if run.epoch == epoch and run.rows[0].data["goal"] == goal and run.id != before
    }
    proposals: dict[str, str] = {}
    fates: dict[str, tuple[str, str]] = {}
    recent: deque[Row] = deque(maxlen=ATTEMPTS_SHOWN)
    for row in history.rows("mutations"):
        data = row.data
        if row.run in runs and row.arm == "gate" and row.type == "proposed":
            proposals[data["id"]] = data["key"]
            recent.append(row)
        elif row.run in runs and row.arm == "gate" and row.type == "screened":
            fates[data["id"]] = data["status"], data["reason"]
    for row in (row for run in runs.values() for row in run.rows if row.arm == "gate"):
        if row.type in ("trial_opened", "verdict"):
            fates[row.data["mutation"]] = _fate(row)
    fates |= {c.id: ("reverted", c.reason) for c in history.changes if c.kind == "revert"}
    open_again = ("kept", "undecided", "recalled")
    fates = {name: fates[name] for name in proposals if name in fates}
    proposed = [cast(Proposed, row.event) for row in recent]
    return Past(
        {proposals[name]: name for name, fate in fates.items() if fate[0] not in open_again},
        [Attempt(event.mutation, *fates[event.id]) for event in proposed if event.id in fates],
    )


def _fate(row: Row) -> tuple[str, str]:
    if not (decision := row.data.get("decision")):
        return "rejected", "Its run was abandoned in the middle of its test."
    undecided = decision["cause"] in ("stopped", "noise")
    return "kept" if decision["keep"] else "undecided" if undecided else "rejected", decision[
        "reason"
    ]


class Intake:
    def __init__(self, workspace: Workspace, state: ArmState, mutator: Mutator, past: Past) -> None:
        self._workspace, self._state, self.mutator, self._past = workspace, state, mutator, past
        self._guards = Guards(workspace)
        self._seeds = {seed.id: seed for seed in workspace.seeds.search}
        self._tried = past.closed | {c.proposed.key: name for name, c in state.candidates.items()}
        mutator.resume(len(state.candidates) + len(state.refusals), self._tried)

    def brief(self, count: int) -> Brief:
        state, workspace = self._state, self._workspace
        value, best = workspace.objective.value, workspace.objective.best
        worst = heapq.nsmallest(
            WORST_SHOWN, state.worst.values(), key=lambda r: value(r.scores) or 0
        )
        recent = list(islice(reversed(state.candidates.values()), ATTEMPTS_SHOWN))[::-1]
        return Brief(
            prose=workspace.prose,
            goal=workspace.contract.goal,
            rubric=dict(workspace.rubric),
            champion=state.champion,
            surfaces=workspace.contract.mutator.surfaces,
            inventory=workspace.inventory,
            worst=[
                Failure(self._seeds[r.seed], dict(r.scores or {}), r.note)
                for r in worst
                if value(r.scores) != best
            ],
            history=[
                *self._past.attempts,
                *(Attempt(c.proposed.mutation, c.status, c.reason) for c in recent),
                *(Attempt(None, "refused", r.reason) for r in state.refusals[-REFUSALS_SHOWN:]),
            ],
            count=count,
        )

    def events(self, offer: Offer, basis: Policy) -> Iterator[Event]:
        """`basis` is the champion that the mutator saw. The cost comes last: it ends the call."""
        state = self._state
        for item in offer.proposals:
            if not state.search_ended and state.budget.candidates_left > 0:
                yield self._judge(item, basis)
        if state.budget.asking is not None or offer.error or offer.exhausted:
            yield records.Answered(
                usd=offer.usd,
                usage=offer.usage,
                error=offer.error and self._workspace.masker.text(offer.error),
                exhausted="The mutator has no more to offer." if offer.exhausted else None,
            )

    def _judge(self, item: Mutation | Unusable, basis: Policy) -> Proposed | Refused:
        if isinstance(item, Unusable):
            return self._refused(item.text, item.reason)
        champion, proposed, text = (
            self._state.champion,
            proposal(item, basis),
            repr(item.model_dump()),
        )
        present = champion.get(item.surface, item.section)
        if earlier := self._tried.get(proposed.key) or (
            item.id in self._state.candidates and item.id
        ):
            return self._refused(text, f"{item.label}: a duplicate of {earlier}.", duplicate=True)
        if (
            changes.rebased(proposed, champion)[2] == present
            or item.apply(champion).hash == champion.hash
        ):
            return self._refused(
                text, f"{item.label}: the policy says this already.", duplicate=True
            )
        if present != basis.get(item.surface, item.section) and not proposed.added:
            return self._refused(
                text, f"{item.label} changed while this was proposed.", duplicate=True
            )
        if objection := self._guards.objection(item, basis):
            return self._refused(text, f"{item.label}: {objection}")
        self._tried[proposed.key] = proposed.id
        return proposed

    def _refused(self, text: str, reason: str, duplicate: bool = False) -> Refused:
        masked = (
            self._workspace.masker.text(text)[:PROPOSAL_CHARS].encode(errors="replace").decode()
        )
        return Refused(
            reason=self._workspace.masker.text(reason),
            proposal=masked,
            duplicate=duplicate,
            counted=not self.mutator.listed,
        )
