"""Between the mutator and the screen: briefs go out, and only sound, new proposals come in."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from evolve.events import changes, records
from evolve.events.fates import Fate, fates_after
from evolve.events.records import Event, Proposed, Refused
from evolve.loop.state import ArmState
from evolve.mutators.base import Attempt, Brief, Failure, Mutator, Offer, Unusable
from evolve.mutators.guards import Guards, proposal
from evolve.policy import Mutation, Policy
from evolve.store.history import History

WORST_SHOWN = 8
ATTEMPTS_SHOWN = 100
REFUSALS_SHOWN = 10
PROPOSAL_CHARS = 2_000
CLOSED = ("set_aside", "dropped", "rejected", "reverted")


@dataclass
class Past:
    """Verdicts of earlier runs with this epoch and goal. `closed` gives each key's mutation id."""

    closed: dict[str, str] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)


def load_past(history: History, epoch: str, goal: str, before: str) -> Past:
    """A test that was begun stays closed even if its run was abandoned: no second chances."""
    alike = (run for run in history.runs.values() if (run.epoch, run.started.goal) == (epoch, goal))
    runs = {run.id: run for run in alike if run.id != before}
    order = {name: place for place, name in enumerate(runs)}
    rows = chain(history.rows("mutations"), *(run.rows for run in runs.values()))
    own = [row for row in rows if row.run in runs and row.arm == "gate"]
    proposed: dict[str, Proposed] = {}
    fates: dict[str, Fate] = {}
    for row in sorted(own, key=lambda row: (order[row.run], row.data["seq"])):
        fates |= fates_after(event := row.event)
        if isinstance(event, Proposed):
            proposed[event.id] = event
    for change in (change for change in history.changes if change.kind == "revert"):
        fates |= fates_after(change)
    cut_short = Fate("rejected", "Its run was abandoned in the middle of its test.")
    fates = {n: cut_short if fates[n].status == "testing" else fates[n] for n in proposed}
    settled = [name for name, fate in fates.items() if fate != Fate("screening")]
    return Past(
        {proposed[name].key: name for name in settled if fates[name].status in CLOSED},
        [Attempt(proposed[name].mutation, *fates[name]) for name in settled[-ATTEMPTS_SHOWN:]],
    )


class Intake:
    def __init__(self, state: ArmState, mutator: Mutator, past: Past) -> None:
        workspace = state.setup.workspace
        self._workspace, self._state, self.mutator, self._past = workspace, state, mutator, past
        self._guards, self._briefed = Guards(workspace), state.champion
        self._seeds = {seed.id: seed for seed in workspace.seeds.search}
        self._tried = past.closed | {
            c.proposed.key: name for name, c in state.pool.candidates.items()
        }
        mutator.resume(len(state.pool.candidates) + len(state.pool.refusals), self._tried)

    def brief(self, count: int) -> Brief:
        state, workspace, self._briefed = self._state, self._workspace, self._state.champion
        value, best = workspace.objective.value, workspace.objective.best
        worst = heapq.nsmallest(
            WORST_SHOWN, state.seen.worst.values(), key=lambda r: value(r.scores) or 0
        )
        recent = list(islice(reversed(state.pool.candidates.values()), ATTEMPTS_SHOWN))[::-1]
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
                *(Attempt(c.proposed.mutation, *c.fate) for c in recent),
                *(
                    Attempt(None, "refused", r.reason)
                    for r in state.pool.refusals[-REFUSALS_SHOWN:]
                ),
            ],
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
        masked = (
            self._workspace.masker.text(text)[:PROPOSAL_CHARS].encode(errors="replace").decode()
        )
        return Refused(
            reason=self._workspace.masker.text(reason),
            proposal=masked,
            duplicate=duplicate,
            counted=not self.mutator.listed,
        )
