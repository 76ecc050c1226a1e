"""The search: optimise on weak evidence, then run one valid test. Start reading here.

The *parent* is where the search stands. It moves on weak evidence, since a wrong step costs only
budget. The *champion* is what has been proved, and only the test at the end can change it.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from evolve.events import changes, records
from evolve.events.records import Event, Member, Moved, Proposed, Rollout, Screened, SearchEnded
from evolve.experiments.proposing import ProposingExperiment
from evolve.experiments.proving import FinalTestPlanner
from evolve.experiments.setup import ExperimentSetup
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.mutators.guards import Guards
from evolve.policy import Policy
from evolve.search.edits import Candidate, Edits, Mix
from evolve.search.opening import Opening
from evolve.search.pooled import Pooled
from evolve.search.rounds import Rounds
from evolve.search.screen import Probe, Screen, SearchBudget, SearchState
from evolve.search.table import RolloutTable
from evolve.search.tidy import Tidy, rollouts_to_tidy
from evolve.search.tuning import TUNING

_SCREENS: dict[records.ScreenName, type[Screen]] = {
    "rounds": Rounds,
    "pooled": Pooled,
    "tidy": Tidy,
}
# The share of the champion alone, while edits are suspected and its own failures are unknown.
CHAMPION_SHARE = 0.4
SHOWN_SEEDS = 32
NOTHING_SCORED = "No reply ever scored, so no change could have shown a gain."


class Search(ProposingExperiment):
    live = True

    def __init__(self, setup: ExperimentSetup) -> None:
        super().__init__(setup)
        self.edits = Edits(
            setup.start, self.contract.caps, self.contract.promotion.screen == "single"
        )
        self.ground = SearchState(
            RolloutTable(setup.screened, self.objective, self.edits),
            np.random.default_rng(self.rng.getrandbits(64)),
            self.budget.slots,
            self.contract.seeds_per_mix,
            setup.priority,
        )
        self.screen: Screen = Opening(self.ground)
        self._planner = FinalTestPlanner(self)
        self._policy_of = lru_cache(64)(lambda mix: self.sides(mix)[1])
        self._moves: list[Moved] = []
        self._ever_taken: set[str] = set()
        self._lost_in_a_row = self._saved_to_tidy = 0
        # Whether the screen had no rollout to give, with nothing new since.
        self._dry = False
        # The rollouts that had been started when it began to wait for the mutator.
        self._waiting_since: int | None = None
        self._added_runs: set[tuple[str, str]] = set()

    def decide(self) -> Iterator[Event]:
        if not self._moves:
            yield from self._go_on_from_the_last_run()
        yield from super().decide()

    def _next_steps(self) -> Iterator[Event]:
        if not self.search_ended:
            yield from self._climb()
        testing = self.trial or self.holdout or self.finding or self.labels.busy
        if self.search_ended and not testing:
            yield from self._planner.next_steps(self.screen)

    def _climb(self) -> Iterator[Event]:
        """Let the screen move the parent, until it has nothing left to ask or to run."""
        if self.baseline and (end := self._nothing_to_seek()):
            if not self.budget.running and self.budget.asking is None:
                yield end
            return
        asking, outlook = self._waiting or not self._informed, self._search_budget()
        idle = not self.budget.running and (self._dry or outlook.spare <= 0)
        moves = len(self._moves)
        yield from self.screen.review(outlook, asking, idle)
        if self._planner.follow(self.screen, at_once=idle) and not isinstance(self.screen, Tidy):
            self._saved_to_tidy = self._rollouts_to_tidy(self._planner.forecast)
        done = (
            idle and len(self._moves) == moves and (self._dry or self._search_budget().spare <= 0)
        )
        if done and self.baseline and not self._waiting and not (self.probing and self.room > 0):
            yield from self._tidy_or_end()

    def _tidy_or_end(self) -> Iterator[Event]:
        if not isinstance(self.screen, Tidy):
            self.screen.catch_up()
            best = self.screen.best(self._planner.pairs)
            if self._rollouts_to_tidy(best) and self.room > self._planner.saved:
                yield Moved(parent=list(best.edits), screen="tidy")
                yield from self._climb()
                return
        yield self._end()

    def _rollouts_to_tidy(self, best: Candidate) -> int:
        if self.setup.keep == "single":
            return 0
        return rollouts_to_tidy(self.screen, best, self.sizes.rollouts, self._has_model)

    @property
    def _has_model(self) -> bool:
        return bool(self.proposer and self.proposer.can_tidy and self.budget.candidates_left > 0)

    @property
    def rollouts_between_calls(self) -> float:
        return self.screen.patience * self.sizes.rollouts

    @property
    def tidying(self) -> bool:
        return isinstance(self.screen, Tidy) and self.screen.wants_a_rewrite

    def _other_orders(self, most: int) -> list[Order]:
        if self.search_ended:
            return self._rechecks(most)
        if not (probe := self._next_probe()):
            return []
        variant = Variant(self._policy_of(probe.mix))
        return [Order(variant, "screen", probe.seed, on=probe.mix)]

    def _next_probe(self) -> Probe | None:
        outlook = self._search_budget()
        if outlook.spare <= 0 or (self.baseline and self._nothing_to_seek()):
            return None
        # While the mutator writes, a few rollouts keep the slots busy. More would starve its ideas.
        if not (waiting := self._waiting):
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since = self.budget.rollouts
        started = self.budget.rollouts - (self._waiting_since or 0)
        if waiting and started >= 2 * (self.budget.slots - 1):
            return None
        probe = self._champion_alone() or self.screen.probe(outlook)
        self._dry = not probe and not waiting
        return probe

    def _champion_alone(self) -> Probe | None:
        """A rollout of the champion, when needed to tell a harmful edit from an audit that fails
        anyway.
        """
        table, seed = self.ground.table, self.rng.choice(self.setup.screened)
        broken = self.seen.gaps_in_a_row >= self.contract.stop.failures_in_a_row / 2
        unknown = not table.repeats and self.ground.harm.needs_the_champion(list(self.ground.alive))
        return (
            Probe((), seed) if broken or (unknown and self.rng.random() < CHAMPION_SHARE) else None
        )

    def apply(self, event: Event) -> None:
        super().apply(event)
        ground = self.ground
        self._dry &= not isinstance(
            event, Rollout | Proposed | Moved | records.Void | records.Answered
        )
        match event:
            case Rollout():
                self._added_runs.add((event.policy, event.seed))
                ground.table.repeats = self.noiseless
                if not self.search_ended and self.edits.fitted(event.on, event.flaw == "too_long"):
                    ground.table.add(event)
            case records.Void() | records.Unstarted() if self.search_ended:
                self._added_runs.discard((self.champion.hash, event.seed))
            case Proposed():
                self.edits.add(event)
                ground.alive[event.id] = None
                if event.carried:
                    known = self.setup.past.carry_over.estimates.get(event.id)
                    ground.estimates[event.id] = known or Member(id=event.id)
            case Screened() if not self.search_ended or event.status == "dropped":
                self._place(event)
            case Moved():
                self._move(event)
            case records.Answered() if isinstance(self.screen, Tidy):
                self.screen.note_an_answer()
            case records.Changed():
                self._policy_of.cache_clear()

    def _place(self, event: Screened) -> None:
        ground = self.ground
        ground.alive.pop(event.id, None)
        ground.set_aside.pop(event.id, None)
        if event.status == "recalled":
            ground.alive[event.id] = None
        elif event.status == "set_aside":
            ground.set_aside[event.id] = None
        self._lost_in_a_row += event.status != "recalled"

    def _move(self, event: Moved) -> None:
        parent = tuple(event.parent)
        if not self._moves:
            for rollout in self.setup.past.carry_over.rollouts:
                self.ground.table.add(rollout)
        if event.screen and not isinstance(self.screen, _SCREENS[event.screen]):
            self.ground.parent = parent
            self.screen = _SCREENS[event.screen].after(self.screen)
        else:
            self.screen.move(parent)
        self._moves.append(event)
        if not self._ever_taken.issuperset(parent):
            # A mutator that had only repeated itself may have more to say about a new parent.
            self._lost_in_a_row = self.proposals.refused_in_a_row = 0
        self._ever_taken.update(parent)

    def _go_on_from_the_last_run(self) -> Iterator[Event]:
        """Propose again what the last run left undecided, and start from its best candidate."""
        carry_over, guards = self.setup.past.carry_over, Guards(self.workspace)
        for proposed in (each for each in carry_over.proposals if each.id not in self.edits):
            changes_it = self._changes_the_champion(proposed)
            if changes_it and not guards.objection(proposed.mutation, self.champion):
                yield proposed
        yield Moved(parent=self.edits.fitting(n for n in carry_over.parent if n in self.edits))

    def _changes_the_champion(self, proposed: Proposed) -> bool:
        return changes.combined([proposed], self.champion).hash != self.champion.hash

    @property
    def parent(self) -> Policy:
        return self._policy_of(self.ground.parent)

    @property
    def reserved(self) -> int:
        return self._set_aside() + self._planner.saved

    def proposals_wanted(self) -> int:
        if self.tidying and not self.search_ended:
            return 1
        if not self._moves or not self._informed or self.search_ended or not self.supplied:
            return 0
        outlook = self._search_budget()
        if outlook.spare <= 0 or (self.baseline and self._nothing_to_seek()):
            return 0
        affordable = max(outlook.spare // TUNING.rollouts_a_proposal, not self.edits)
        return min(self.screen.wanted(outlook), affordable) if affordable else 0

    def shown_rollouts(self) -> list[Rollout]:
        return self.screen.shown()

    def scored_rollouts(self) -> list[Rollout]:
        return self.ground.table.scored()

    def nearest_rollouts(self) -> list[Rollout]:
        return self.screen.nearest()

    @property
    def taken(self) -> Mix:
        return self.ground.parent

    def estimate(self, name: str) -> Member:
        return self.screen.estimate(name)

    @property
    def _informed(self) -> bool:
        """Whether enough of the baseline is in to show the mutator what fails."""
        block = self.baseline_block
        return bool(self.baseline) or len(block.results) >= self.sizes.panel * (
            1 if block.unstarted else 0.5
        )

    @property
    def _waiting(self) -> bool:
        return self.budget.asking is not None or bool(self.proposer and self.proposer.wanted)

    def _search_budget(self) -> SearchBudget:
        spare, used = self.room - self._planner.saved, self.budget.rollouts
        tidying = isinstance(self.screen, Tidy)
        spare -= self._saved_to_tidy * (not tidying)
        if not self.supplied and not tidying:
            # With few edits to choose among, further rollouts tell more in the test.
            enough = self.sizes.baseline + TUNING.most_rollouts_an_edit * len(self.edits)
            spare = min(spare, enough - used)
        proposals = self.budget.candidates_left if self.supplied else 0
        adapts = not (self.proposer and self.proposer.mutator.listed)
        pairs, whole = self._planner.pairs, self.sizes.rollouts
        return SearchBudget(spare, used, proposals, pairs, adapts, self._has_model, whole)

    def _nothing_to_seek(self) -> SearchEnded | None:
        stop, objective = self.contract.stop, self.objective
        measured = self.baseline.dimensions if self.baseline else {}
        if measured and (unmeasured := [n for n in objective.critical if n not in measured]):
            reason = f"The safety check {unmeasured[0]} got no score, so no change is safe."
            return SearchEnded(reason=reason, cause="unmeasured")
        if stop.goal is not None and objective.goal in measured:
            level = objective.sign * measured[objective.goal].mean + self._planner.forecast.gain
            if level >= objective.sign * stop.goal:
                reason = f"{objective.goal} reached {stop.goal:g} on the tuning cases."
                return SearchEnded(reason=reason, cause="stop_rule")
        if self._lost_in_a_row >= (stop.candidates_without_keep or math.inf):
            reason = f"{self._lost_in_a_row} changes in a row brought no gain."
            return SearchEnded(reason=reason, cause="stop_rule")
        return None

    def _end(self) -> SearchEnded:
        saved = self._planner.saved + self._saved_to_tidy
        if self.room <= saved + 2 * TUNING.rollouts_a_proposal:
            reason = f"The search has used its share of `budget.{self.budget.remaining()[1]}`."
            return SearchEnded(reason=reason, cause="budget")
        if not self.supplied:
            return self._out_of_proposals()
        return SearchEnded(
            reason="Trying these changes further would show nothing new.", cause="ideas"
        )

    def _set_aside(self) -> int:
        return len(self.setup.priority) + self._planner.last_look + self.labels.calls_after_a_test

    def _rechecks(self, most: int) -> list[Order]:
        """The last rollouts tell how many of the user's added seeds are fixed.

        If the test has left budget, they also show the report what a new champion does.
        """
        seeds = (
            self._unchecked[:most]
            if self.finding or (self._planner.over and not self.changes)
            else []
        )
        self._added_runs.update((self.champion.hash, seed) for seed in seeds)
        return [Order(Variant(self.champion), "probe", seed, self.generation) for seed in seeds]

    @property
    def _unchecked(self) -> list[str]:
        seeds = dict.fromkeys(
            [*self.setup.priority, *self.setup.panel[: SHOWN_SEEDS * bool(self.changes)]]
        )
        return [s for s in seeds if (self.champion.hash, s) not in self._added_runs]

    def _finish(self) -> Iterator[Event]:
        if not self._unchecked or self.budget.stalled:
            unproved = self._planner.unproved()
            yield from self._planner.final_statuses(self.screen, unproved)
            update = {"unproved": unproved, "reason": self._planner.reason()}
            if not self.seen.has_scored and not self.finding and self.seen.first:
                update |= {"verdict": "inconclusive", "reason": NOTHING_SCORED}
            yield self._summary().model_copy(update=update)
