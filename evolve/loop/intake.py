"""Between the mutator and the screen: briefs go out, and only sound, new proposals come in."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import cast

from evolve.events import changes, records
from evolve.events.fates import Fate, fates_after
from evolve.events.records import Event, Proposed, Refused
from evolve.loop.state import ArmState
from evolve.mutators.base import Attempt, Brief, Failure, Mutator, Offer, Unusable
from evolve.mutators.guards import Guards, proposal
from evolve.policy import Mutation, Policy
from evolve.store.history import History
from evolve.store.ledger import Row

WORST_SHOWN = 8
ATTEMPTS_SHOWN = 100
REFUSALS_SHOWN = 10
PROPOSAL_CHARS = 2_000
# An idea that was only set aside may come again.
CLOSED = ("dropped", "rejected", "reverted")


@dataclass
class Past:
    """Verdicts of earlier runs with this epoch and goal. `closed` gives each key's mutation id."""

    closed: dict[str, str] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)


def load_past(history: History, epoch: str, goal: str, before: str) -> Past:
    """A test that was begun stays closed even if its run was abandoned: no second chances."""
    alike = (r for r in history.runs.values() if (r.epoch, r.rows[0].data["goal"]) == (epoch, goal))
    runs = {run.id: run for run in alike if run.id != before}
    order = {name: place for place, name in enumerate(runs)}
    results = (row for run in runs.values() for row in run.rows if "trial" in row.data)
    rows = chain(history.rows("mutations", ("proposed", "screened")), results)
    own = [row for row in rows if row.run in runs and row.arm == "gate"]
    proposed: dict[str, Row] = {}
    fates: dict[str, Fate] = {}
    for row in sorted(own, key=lambda row: (order[row.run], row.data["seq"])):
        # A proposal is slow to validate, so only those that are shown become events.
        if row.type == "proposed":
            proposed[row.data["id"]] = row
        else:
            fates |= fates_after(row.event)
    for change in (change for change in history.changes if change.kind == "revert"):
        fates |= fates_after(change)
    cut_short = Fate("rejected", "Its run was abandoned in the middle of its test.")
    fates = {
        n: cut_short if fates[n].status == "testing" else fates[n] for n in proposed if n in fates
    }
    shown = (cast(Proposed, proposed[name].event) for name in list(fates)[-ATTEMPTS_SHOWN:])
    return Past(
        {proposed[name].data["key"]: name for name, fate in fates.items() if fate.status in CLOSED},
        [Attempt(event.mutation, *fates[event.id]) for event in shown],
    )


class Intake:
    def __init__(self, state: ArmState, mutator: Mutator, past: Past) -> None:
        workspace = state.setup.workspace
        self._workspace, self._state, self.mutator, self._past = workspace, state, mutator, past
        self._guards, self._briefed = Guards(workspace), state.champion
        self._seeds = {seed.id: seed for seed in workspace.seeds.search}
        own = {c.proposed.key: name for name, c in state.pool.candidates.items()}
        self._tried = past.closed | own
        mutator.resume(len(state.pool.candidates) + len(state.pool.refusals), self._tried)

    def brief(self, count: int) -> Brief:
        state, workspace, self._briefed = self._state, self._workspace, self._state.champion
        value, best = workspace.objective.value, workspace.objective.best
        failing = (r for r in state.seen.worst.values() if value(r.scores) != best)
        worst = heapq.nsmallest(WORST_SHOWN, failing, key=lambda r: value(r.scores) or 0)
        recent = list(islice(reversed(state.pool.candidates.values()), ATTEMPTS_SHOWN))[::-1]
        tried = [Attempt(c.proposed.mutation, *c.fate) for c in recent]
        refused = [
            Attempt(None, "refused", r.reason) for r in state.pool.refusals[-REFUSALS_SHOWN:]
        ]
        return Brief(
            prose=workspace.prose,
            goal=workspace.contract.goal,
            rubric=dict(workspace.rubric),
            champion=state.champion,
            surfaces=workspace.contract.mutator.surfaces,
            inventory=workspace.inventory,
            worst=[Failure(self._seeds[r.seed], dict(r.scores or {}), r.note) for r in worst],
            history=[*self._past.attempts, *tried, *refused],
            count=count,
        )

    def events(self, offer: Offer) -> Iterator[Event]:
        """What came of the last brief. The cost comes last: it ends the call."""
        state = self._state
        for item in offer.proposals:
            if not state.search_ended and state.budget.candidates_left > 0:
                yield self._judge(item, self._briefed)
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
        champion, proposed = self._state.champion, proposal(item, basis)
        text = repr(item.model_dump())
        present = champion.get(item.surface, item.section)
        repeat, unchanged = None, item.apply(champion).hash == champion.hash
        if earlier := self._tried.get(proposed.key):
            repeat = f": a duplicate of {earlier}."
        elif item.id in self._state.pool.candidates:
            repeat = f": a duplicate of {item.id}."
        elif changes.rebased(proposed, champion)[2] == present or unchanged:
            repeat = ": the policy says this already."
        elif present != basis.get(item.surface, item.section) and not proposed.added:
            repeat = " changed while this was proposed."
        if repeat:
            return self._refused(text, item.label + repeat, duplicate=True)
        if objection := self._guards.objection(item, basis):
            return self._refused(text, f"{item.label}: {objection}")
        self._tried[proposed.key] = proposed.id
        return proposed

    def _refused(self, text: str, reason: str, duplicate: bool = False) -> Refused:
        mask = self._workspace.masker.text
        return Refused(
            reason=mask(reason),
            proposal=mask(text)[:PROPOSAL_CHARS].encode(errors="replace").decode(),
            duplicate=duplicate,
            counted=not self.mutator.listed,
        )
