"""What every arm does: a baseline, one trial at a time, then the holdout."""

import math
import random
from collections.abc import Iterator
from typing import ClassVar, Literal

from evolve.events import changes, records
from evolve.events.records import Event, Plan, TrialClosed, TrialOpened
from evolve.loop.state import ArmState, Trial
from evolve.policy import Policy
from evolve.selection import gate, holdout, statistics
from evolve.selection.blocks import Order, PairedBlock
from evolve.selection.boundary import plan_looks
from evolve.selection.plans import even_draws, weighted_draws

# Budget that the search leaves unused goes to the holdout, up to this multiple of its reserve.
HOLDOUT_STRETCH = 2
# A test is long enough to find its hoped-for gain with the power that this z gives, about 75%.
POWER_Z = 0.7


class Arm:
    live: ClassVar[bool] = False

    def __init__(self, state: ArmState) -> None:
        self.state, self.setup, self.sizes = state, state.setup, state.setup.sizes
        self.contract, self.objective = state.setup.contract, state.setup.objective
        self.rng = random.Random(f"{state.setup.rng} {state.budget.rollouts}")
        self._probes = state.purposes["probe"]
        self._judged, self._rebased = (0, 0), 0

    def decisions(self) -> Iterator[Event]:
        """Events that follow from the state. Each must be applied before the next is asked for."""
        state = self.state
        if not state.baseline and (self._baseline_done() or self._stalled()):
            yield self._baseline()
        if state.trial and (decision := self._judge(state.trial)):
            opened = state.trial.opened
            yield TrialClosed(trial=opened.trial, mutation=opened.mutation, decision=decision)
        if state.owed:
            proposed = state.candidates[state.owed].proposed
            yield changes.making(proposed, state.champion, "keep", self.live)
        if state.baseline and not state.search_ended:
            yield from self.search()
        if state.search_ended and not state.finished:
            yield from self.conclude()

    def failure(self) -> str | None:
        """Why the run must halt, if the audit or the mutator keeps failing."""
        state, most = self.state, self.contract.stop.failures_in_a_row
        if len(state.failed_rollouts) >= most:
            last = state.failed_rollouts[-1]
            cause = (
                f"{last.gap}: {last.note}" if last.gap else f"no score for {self.objective.goal}"
            )
            return f"{most} rollouts in a row failed. The last was {cause}"
        barren = not state.candidates and state.budget.candidates_left <= 0
        if (count := len(state.failed_proposals)) >= (1 if barren else most):
            return f"The mutator failed {count} times in a row. Last: {state.failed_proposals[-1]}"
        return None

    def search(self) -> Iterator[Event]:
        """Open the next trial, or end the search."""
        raise NotImplementedError

    def proposals_wanted(self) -> int:
        return 0

    @property
    def supplied(self) -> bool:
        """Whether the mutator may yet give more."""
        state = self.state
        dry = state.fruitless >= self.contract.stop.failures_in_a_row
        return not (state.exhausted or dry) and state.budget.candidates_left > 0

    def orders(self, most: int) -> list[Order]:
        """Up to `most` rollouts of one policy to start now."""
        state, panel = self.state, self.setup.panel
        if state.holdout:
            slots, seeds = state.holdout.take(most), state.holdout.seeds
            return [Order("holdout", seeds[s // 2], slot=s, of_start=s % 2 == 0) for s in slots]
        if state.search_ended:
            return []
        if not state.baseline and (slots := state.baseline_block.take(most)):
            return [Order("baseline", panel[slot % len(panel)], slot=slot) for slot in slots]
        if self.probing and self._probes < self.sizes.probes:
            self._probes += 1
            return [Order("probe", panel[self._probes % len(panel)])]
        return self.search_orders(most)

    def search_orders(self, most: int) -> list[Order]:
        if not (trial := self.state.trial) or self._overdrawn():
            return []
        on = (trial.opened.mutation,) if trial.opened.mutation else ()
        return [
            Order("trial", trial.block.seeds[s // 2], on if s % 2 else (), trial.opened.trial, s)
            for s in trial.block.take(most)
        ]

    def policy_for(self, order: Order) -> Policy:
        state = self.state
        if order.of_start or not order.on:
            return self.setup.start if order.of_start else state.champion
        mutations = (state.candidates[name].proposed for name in order.on)
        return state.champion.with_sections(
            *(changes.rebased(m, state.champion) for m in mutations)
        )

    @property
    def probing(self) -> bool:
        """Whether it is still unknown if the audit has any noise."""
        state = self.state
        known = state.repeats.differed or state.noiseless
        return not known and state.purposes["probe"] < self.sizes.probes

    def room(self) -> int:
        """Rollouts that the search may still start, with the holdout's set aside."""
        budget = self.state.budget
        left = budget.outlook()[0]
        return left - 2 * self.holdout_reserve(budget.rollouts + left)

    def holdout_reserve(self, rollouts: int) -> int:
        return self.sizes.holdout_pairs(rollouts, self.state.noiseless, len(self.state.changes))

    def out_of_budget(self) -> records.SearchEnded:
        binding = self.state.budget.outlook()[1]
        return records.SearchEnded(reason=f"The budget of {binding} has no room for another test.")

    def out_of_proposals(self) -> records.SearchEnded:
        state = self.state
        if state.budget.candidates_left <= 0:
            reason = "The budget of candidates is used."
        else:
            streak = f"The last {state.fruitless} proposals were refused."
            reason = state.exhausted or f"{streak} {state.refusals[-1].reason}"
        return records.SearchEnded(reason=f"{reason} Nothing left is worth a test.")

    def end(self, ended: records.SearchEnded) -> Iterator[Event]:
        for name in [*self.state.waiting, *self.state.screening]:
            yield self.moved(name, "undecided", "The search ended before it was tested.")
        yield ended

    def moved(
        self,
        name: str,
        status: Literal["set_aside", "recalled", "dropped", "undecided"],
        reason: str,
    ) -> records.Screened:
        screen = self.state.screen
        rollouts = screen.effect(name).rollouts
        gain = screen.gain(name) if rollouts else None
        return records.Screened(id=name, status=status, reason=reason, rollouts=rollouts, gain=gain)

    def drop_stale(self) -> Iterator[Event]:
        """Drop rivals of the last KEEP for its section. Additions to a list are rebased instead."""
        state = self.state
        if not state.changes or self._rebased == state.generation:
            return
        last, self._rebased = state.changes[-1], state.generation
        for name in [*state.waiting, *state.screening, *state.set_aside]:
            candidate = state.candidates[name]
            proposed, stale = candidate.proposed, candidate.generation < state.generation
            if not stale or proposed.mutation.change[:2] != (last.surface, last.section):
                continue
            if not proposed.added or changes.rebased(proposed, state.champion)[2] == last.value:
                yield self.moved(name, "dropped", f"{last.id} was kept in the same section.")

    def pairs_for(self, hope: float) -> int:
        """The horizon at which a gain of `hope` SDs a pair is likely to be kept."""
        needed = ((self.sizes.level + POWER_Z) / hope) ** 2
        blur = math.sqrt(2) * self.state.screen.critical_noise / gate.BLIND_SPOT
        to_clear = ((self.sizes.level + 2 * POWER_Z) * blur) ** 2
        return math.ceil(max(needed, to_clear, 2 * self.sizes.least_pairs))

    def exact_is_affordable(self) -> bool:
        """With no noise a pass over every seed decides, unless the pool is too large for that."""
        most = max(self.room() // 6, min(self.sizes.least_pairs, self.room() // 2))
        return self.state.noiseless and self.sizes.exact_pairs <= most

    def sequential_trial(
        self,
        name: str | None,
        horizon: int,
        hope: float,
        doubt: float,
        hopeless: float,
    ) -> TrialOpened:
        seeds, least = self.setup.search, self.sizes.least_pairs
        chances = self.state.screen.stats.testing_chances(seeds)
        drawn, weights = weighted_draws(chances, least, horizon, self.setup.replicate, self.rng)
        looks = plan_looks(least, horizon, self.sizes.alpha, hope, doubt, hopeless)
        return self._trial(name, "sequential", [seeds[i] for i in drawn], weights, looks)

    def even_trial(
        self, name: str | None, rule: Literal["exact", "coin"], pairs: int
    ) -> TrialOpened:
        seeds = even_draws(self.setup.search, pairs, self.rng)
        return self._trial(name, rule, seeds, [1.0] * pairs, [])

    def conclude(self) -> Iterator[Event]:
        state = self.state
        if not state.holdout and state.changes and state.champion.hash != self.setup.start.hash:
            yield records.HoldoutOpened(plan=self._holdout_plan())
        if state.holdout and not state.finding:
            if state.holdout.running or (state.holdout.unstarted and not self._stalled()):
                return
            found = holdout.examine(state.holdout.whole_pairs(), self.objective, self.sizes.alpha)
            yield records.HoldoutClosed(finding=found)
        while state.finding and state.finding.verdict == "reverted" and state.changes:
            yield changes.undoing(state.changes[-1], state.champion, state.finding.reason)
        if not state.budget.running and state.budget.asking is None:
            yield self.summary()

    def summary(self) -> records.ArmFinished:
        state = self.state
        return records.ArmFinished(
            verdict=state.finding.verdict if state.finding else "unchanged",
            reason=state.finding.reason if state.finding else state.search_ended or "",
            champion=state.champion,
            kept=state.kept,
            holdout=state.finding,
            noise=None,
            spent=state.budget.spent(),
            gaps=dict(state.gaps),
            delivery=dict(state.delivery),
        )

    def section_of(self, name: str | None) -> str:
        return self.state.candidates[name].proposed.mutation.label if name else ""

    def _trial(
        self,
        name: str | None,
        rule: Literal["sequential", "exact", "coin"],
        seeds: list[str],
        weights: list[float],
        looks: list[records.Look],
    ) -> TrialOpened:
        plan = Plan(
            rule=rule,
            before=self.policy_for(Order("trial", "")).hash,
            after=self.policy_for(Order("trial", "", (name,) if name else ())).hash,
            section=self.section_of(name),
            seeds=seeds,
            weights=[round(weight, 5) for weight in weights],
            alpha=self.sizes.alpha,
            margin=self.contract.promotion.margin,
            exposure=self.sizes.exposure,
            looks=looks,
            rng=self.rng.getrandbits(32),
        )
        return TrialOpened(trial=len(self.state.verdicts) + 1, mutation=name, plan=plan)

    def _judge(self, trial: Trial) -> records.Decision | None:
        block, number = trial.block, trial.opened.trial
        judged = self._judged[1] if self._judged[0] == number else 0
        self._judged = number, len(block.measured)
        for count in range(judged + 1, len(block.measured) + 1):
            if decision := gate.decide(self._evidence(block, count)):
                return decision
        first_pass_done = len(block.measured) >= len(block.seeds) == len(block.plan.seeds)
        if block.plan.rule == "exact" and first_pass_done:
            block.extend(gate.rechecks(self._evidence(block, len(block.seeds))))
        if not block.running and (self._overdrawn() or self._stalled()):
            binding = self.state.budget.outlook()[1]
            reason = f"The budget of {binding} ran out before the test could decide."
            return self._evidence(block, len(block.measured)).decision("stopped", reason)
        return None

    def _overdrawn(self) -> bool:
        """Forecasts of money and time wobble, so a trial may borrow from the holdout's share."""
        return self.room() < -self.holdout_reserve(self.state.budget.rollouts) / 2

    def _evidence(self, block: PairedBlock, count: int) -> gate.Evidence:
        return gate.Evidence(block.plan, block.measured[:count], self.objective, self.setup.epoch)

    def _holdout_plan(self) -> Plan:
        budget, seeds = self.state.budget, self.setup.holdout
        left = budget.outlook()[0]
        wanted = max(self.holdout_reserve(HOLDOUT_STRETCH * (budget.rollouts + left)), len(seeds))
        pairs = min(left // 2, len(seeds) if self.state.noiseless else wanted)
        return Plan(
            rule="holdout",
            before=self.setup.start.hash,
            after=self.state.champion.hash,
            seeds=even_draws(seeds, pairs, self.rng),
            weights=[],
            alpha=self.sizes.alpha,
            rng=self.rng.getrandbits(32),
        )

    def _stalled(self) -> bool:
        budget = self.state.budget
        return not budget.running and budget.asking is None and not budget.startable()

    def _baseline_done(self) -> bool:
        return len(self.state.baseline_block.results) == self.state.baseline_block.size

    def _baseline(self) -> records.Baseline:
        rollouts = list(self.state.baseline_block.results.values())
        count, priced = max(len(rollouts), 1), not any(r.unpriced for r in rollouts)
        usd = math.fsum(usd for r in rollouts for usd in (r.usd or {}).values())
        return records.Baseline(
            policy=self.setup.start.hash,
            audits=self.contract.baseline,
            reused=any(r.reused for r in rollouts),
            rollouts=len(rollouts),
            dimensions=statistics.spreads(rollouts, self.objective),
            rollout_seconds=sum(r.seconds for r in rollouts) / count,
            rollout_usd=usd / count if priced else None,
        )
