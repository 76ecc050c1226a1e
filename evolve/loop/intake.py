"""Between the mutator and the screen: briefs go out, and only sound, new proposals come in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import cast

from evolve.events import changes, records
from evolve.events.fates import Fate, fates_after
from evolve.events.records import Event, Proposed, Refused
from evolve.loop.pool import Candidate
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
    cut_short: Counter[str] = field(default_factory=Counter)


def load_past(history: History, epoch: str, goal: str, before: str) -> Past:
    """A test that was abandoned closes nothing, but makes the next of its members harder."""
    alike = (r for r in history.runs.values() if (r.epoch, r.rows[0].data["goal"]) == (epoch, goal))
    runs = {run.id: run for run in alike if run.id != before}
    order = {name: place for place, name in enumerate(runs)}
    results = (row for run in runs.values() for row in run.rows if "trial" in row.data)
    rows = chain(history.rows("mutations", ("proposed", "screened")), results)
    own = [row for row in rows if row.run in runs and row.arm == "gate"]
    proposed: dict[str, Row] = {}
    fates: dict[str, Fate] = {}
    estimates: dict[str, tuple[float | None, int]] = {}
    undecided = Counter[str]()
    for row in sorted(own, key=lambda row: (order[row.run], row.data["seq"])):
        # A proposal is slow to validate, so only those that are shown become events.
        if row.type == "proposed":
            proposed[row.data["id"]] = row
        else:
            fates |= fates_after(event := row.event)
            if isinstance(event, records.Screened):
                estimates[event.id] = event.gain, event.rollouts
            elif isinstance(event, records.TrialOpened):
                estimates |= {each.id: (each.gain, each.rollouts) for each in event.members}
                undecided.update(event.ids)
            elif isinstance(event, records.TrialClosed):
                undecided.subtract(event.ids)
    for change in (change for change in history.changes if change.kind == "revert"):
        fates |= fates_after(change)
    cut_short = Fate("undecided", "Its run was abandoned in the middle of its test.")
    fates = {
        n: cut_short if fates[n].status == "testing" else fates[n] for n in proposed if n in fates
    }
    shown = (cast(Proposed, proposed[name].event) for name in list(fates)[-ATTEMPTS_SHOWN:])
    return Past(
        {proposed[name].data["key"]: name for name, fate in fates.items() if fate.status in CLOSED},
        [
            _attempt(event.mutation, fates[event.id], *estimates.get(event.id, ()))
            for event in shown
        ],
        +undecided,
    )


def _attempt(
    mutation: Mutation, fate: Fate, gain: float | None = None, rollouts: int = 0
) -> Attempt:
    """The reason for a revert may give the holdout's figures."""
    reason = "It was undone after it had been kept." if fate.status == "reverted" else fate.reason
    return Attempt(mutation, fate.status, reason, gain, rollouts)


class Intake:
    """If the contract was `revised` during the run, a list is read again from its start."""

    def __init__(
        self, state: ArmState, mutator: Mutator, past: Past, revised: bool = False
    ) -> None:
        workspace = state.setup.workspace
        self._workspace, self._state, self.mutator, self._past = workspace, state, mutator, past
        self._guards, self._briefed = Guards(workspace), state.champion
        self._seeds = {seed.id: seed for seed in workspace.seeds.search}
        own = {c.proposed.key: name for name, c in state.pool.candidates.items()}
        self._tried = past.closed | own
        self._estimates: dict[str, tuple[float | None, int]] = {}
        self._had = set(state.pool.candidates if revised else ())
        offered = len(state.pool.candidates) + len(state.pool.refusals)
        mutator.resume(0 if revised else offered, self._tried)

    def brief(self, count: int) -> Brief:
        state, workspace, self._briefed = self._state, self._workspace, self._state.champion
        value, best = workspace.objective.value, workspace.objective.best
        ranked = sorted(state.seen.worst.values(), key=lambda r: value(r.scores) or 0)
        seen = [Failure(self._seeds[r.seed], dict(r.scores or {}), r.note, r.log) for r in ranked]
        failures = [each for each in seen if value(each.scores) != best]
        recent = list(islice(reversed(state.pool.candidates.values()), ATTEMPTS_SHOWN))[::-1]
        tried = [_attempt(c.proposed.mutation, c.fate, *self._estimate(c)) for c in recent]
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
            worst=failures[:WORST_SHOWN],
            history=[*self._past.attempts, *tried, *refused],
            count=count,
            failures=failures,
            successes=seen[len(failures) :],
            added=frozenset(state.setup.priority),
        )

    def _estimate(self, candidate: Candidate) -> tuple[float | None, int]:
        """One that has left the screen keeps the figures that it left with."""
        name, status = candidate.proposed.id, candidate.fate.status
        if status in ("screening", "testing") or name not in self._estimates:
            waiting = name in self._state.pool.waiting
            self._estimates[name] = (None, 0) if waiting else self._state.pool.screen.estimate(name)
        return self._estimates[name]

    def events(self, offer: Offer, outage: bool = False) -> Iterator[Event]:
        """What came of the last brief. The cost comes last: it ends the call."""
        state = self._state
        for item in offer.proposals:
            if self.mutator.listed and isinstance(item, Mutation) and item.id in self._had:
                continue
            if not state.search_ended and state.budget.candidates_left > 0:
                yield self._judge(item, self._briefed)
            else:
                # It has been paid for, so it is kept where the operator can find it.
                text = item.text if isinstance(item, Unusable) else item.model_dump_json()
                over = "the search had ended" if state.search_ended else "all candidates were used"
                late = self._refused(text, f"It came when {over}, and was not tried.")
                yield late.model_copy(update={"counted": False})
        if state.budget.asking is not None or offer.error or offer.exhausted:
            yield records.Answered(
                usd=offer.usd,
                usage=offer.usage,
                outage=outage,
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
