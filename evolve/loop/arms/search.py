"""The `gate` arm: screen many mutations, confirm the most promising, keep or reject it."""

import math
from collections.abc import Iterator
from typing import ClassVar

from evolve.loop import stats
from evolve.loop.arms.base import Arm
from evolve.loop.blocks import Order
from evolve.loop.boundary import NORMAL
from evolve.loop.gate import SUSPECT
from evolve.loop.records import Event, SearchEnded, TrialOpened
from evolve.loop.state import ArmState

ROUND = 4
# Effects are in SDs of the noise; the two bars are shares of the screen's prior SD.
CAUTION = 1.0
TEST_BAR = 0.4
OPTIMISM = 1.0
STAY_BAR = 1.0
LAST_CALL = 0.7
SHRINK = 0.9
SCREEN_VETO = 2.3
FEWEST_LOOKS = 3
LATE_BAR = 0.2
TRIAL_SHARE_OF_SLOTS = 0.75


class GateArm(Arm):
    live: ClassVar[bool] = True

    def __init__(self, state: ArmState) -> None:
        super().__init__(state)
        self._reviewed: tuple[object, ...] = ()
        self._tried: set[tuple[object, ...]] = set()

    def search(self) -> Iterator[Event]:
        state = self.state
        moment = (
            state.purposes["screen"] // ROUND,
            len(state.verdicts),
            len(state.candidates),
            self.supplied,
            self.probing,
        )
        if moment == self._reviewed and (state.trial or self._can_screen()):
            return
        self._reviewed = moment
        yield from self.drop_stale()
        yield from self._prune()
        if state.trial or (self.probing and self.room() > 0):
            return
        if ended := self._stop_condition():
            yield from self.end(ended)
        elif opened := self._next_trial():
            yield opened
        elif self.room() <= 2 * self._fewest_pairs():
            yield from self.end(self.out_of_budget())
        elif not state.screening and not self.supplied:
            yield from self.end(self.out_of_proposals())

    def proposals_wanted(self) -> int:
        state, block = self.state, self.state.baseline_block
        seen = len(block.results) / self.sizes.panel
        if state.search_ended or not self.supplied or seen < (1 if block.unstarted else 0.5):
            return 0
        if self._spare() <= 0:
            return 0
        # With several slots the mutator works ahead, so that the pool never waits for it.
        ahead = state.screen.size // 2 if self.contract.audit.concurrency > 1 else 0
        return max(0, state.screen.size + ahead - len(state.screen.alive) - len(state.waiting))

    def search_orders(self, most: int) -> list[Order]:
        """A trial gets most slots. The screen gets the rest, while another trial can follow."""
        state = self.state
        share = math.ceil(self.contract.audit.concurrency * TRIAL_SHARE_OF_SLOTS) * most
        if (
            state.trial
            and state.trial.block.running < share
            and (own := super().search_orders(most))
        ):
            return own
        if self._can_screen() and (order := self._screening_order()):
            return [order]
        return super().search_orders(most)

    def _can_screen(self) -> bool:
        return bool(self.state.screening) and self._spare() > 0

    def _spare(self) -> int:
        """Rollouts that are needed neither by the open trial nor by one more."""
        trial = self.state.trial
        return self.room() - (trial.block.unstarted if trial else 0) - 2 * self._fewest_pairs()

    def _screening_order(self) -> Order | None:
        state = self.state
        if self.contract.promotion.screen == "single":
            groups = [state.screening]
        else:
            groups = list(stats.grouped((self.section_of(n), n) for n in state.screening).values())
        # After a row of gaps the champion runs alone, to tell a broken audit from a bad mutation.
        if len(state.failed_rollouts) >= self.contract.stop.failures_in_a_row / 2:
            groups = []
        for _ in range(20):
            seed, on = state.screen.draw(groups, self.rng)
            key = (state.generation, seed, *on)
            if not state.noiseless or (on and key not in self._tried):
                break
        if state.noiseless:
            self._tried.add(key)
        return Order("screen", seed, tuple(on))

    def _prune(self) -> Iterator[Event]:
        state, screen = self.state, self.state.screen
        fresh = self.supplied or bool(state.waiting)
        # With nothing new to try, a mutation stays while a test could still confirm its gain.
        faintest = 2 * (NORMAL.inv_cdf(1 - self.sizes.alpha) + 1) / math.sqrt(max(self.room(), 1))
        bar = min(faintest, STAY_BAR * OPTIMISM * screen.prior * 0.6)
        rival = max(state.set_aside, key=self._upside, default=None) if not fresh else None
        for name in state.screening:
            alarm, dimension = screen.effect(name).alarm
            if alarm >= SCREEN_VETO and not self.objective.rubric[dimension].tolerance:
                yield self.moved(name, "dropped", f"The critical {dimension} got worse with it on.")
            elif self._seen_enough(name):
                if screen.belief(name)[0] <= 0:
                    yield self.moved(name, "dropped", "It showed no gain, and there is no noise.")
            elif fresh and self._upside(name) < STAY_BAR * OPTIMISM * screen.prior - self._margin():
                if screen.effect(name).rollouts >= FEWEST_LOOKS:
                    yield self.moved(name, "set_aside", "It looked worse than a new proposal.")
            elif self._upside(name) < bar and screen.effect(name).rollouts >= FEWEST_LOOKS:
                yield self.moved(name, "set_aside", "Any gain looked too small to confirm.")
            elif rival and self._upside(name) < self._upside(rival) - 0.3 * screen.prior:
                yield self.moved(name, "set_aside", "It looked worse than one set aside before.")
        while not fresh and state.set_aside and len(screen.alive) < screen.size:
            name = max(state.set_aside, key=self._upside)
            if self._upside(name) < bar * 1.1:
                break
            yield self.moved(name, "recalled", "Nothing untried looks better.")

    def _next_trial(self) -> TrialOpened | None:
        state, screen = self.state, self.state.screen
        pairs = self.room() // 2
        eligible = state.screening
        if pairs < self._fewest_pairs() or not eligible:
            return None
        name = max(eligible, key=self._downside)
        mean, deviation = screen.belief(name)
        hope = SHRINK * (mean - self._margin()) / math.sqrt(2)
        needed = self.pairs_for(hope) if hope > 0 else pairs
        bar = TEST_BAR * screen.prior if self.supplied or state.waiting else LATE_BAR * screen.prior
        last_call = self._spare() <= 1 or pairs <= LAST_CALL * min(
            needed, self.pairs_for(0.85 * screen.prior)
        )
        ready = self._downside(name) >= bar or self._seen_enough(name)
        if not ready and not (last_call and hope > 0):
            return None
        if self._exact(name):
            return self.even_trial(name, "exact", len(self.setup.search) * self.setup.replicate)
        if pairs < self.sizes.least_pairs:
            return None
        horizon = max(needed, 2 * self.sizes.least_pairs)
        if pairs - horizon < self.sizes.least_pairs:
            horizon = pairs
        return self.sequential_trial(
            name, horizon, hope, max(deviation, screen.prior / 3) / math.sqrt(2)
        )

    def _exact(self, name: str) -> bool:
        """A glimpse of harm may be rare and random, and so calls for the longer test."""
        return self.exact_is_affordable() and self.state.screen.effect(name).alarm[0] < SUSPECT

    def _fewest_pairs(self) -> int:
        least = self.sizes.least_pairs
        return min(self.sizes.exact_pairs, least) if self.state.noiseless else least

    def _seen_enough(self, name: str) -> bool:
        return self.state.noiseless and self.state.screen.effect(name).rollouts >= self.sizes.panel

    def _margin(self) -> float:
        noise = self.state.screen.noise
        return self.contract.promotion.margin / noise if noise else 0.0

    def _upside(self, name: str) -> float:
        mean, deviation = self.state.screen.belief(name)
        return mean + OPTIMISM * deviation - self._margin()

    def _downside(self, name: str) -> float:
        mean, deviation = self.state.screen.belief(name)
        return mean - CAUTION * deviation - self._margin()

    def _stop_condition(self) -> SearchEnded | None:
        state, stop, objective = self.state, self.contract.stop, self.objective
        measured = state.baseline.dimensions if state.baseline else {}
        if measured and (unmeasured := [n for n in objective.critical if n not in measured]):
            reason = (
                f"The baseline never measured the critical {unmeasured[0]}, so no KEEP is safe."
            )
            return SearchEnded(reason=reason)
        if (
            stop.goal is not None
            and state.level is not None
            and state.level >= objective.sign * stop.goal
        ):
            return SearchEnded(
                reason=f"{objective.goal} reached {stop.goal:g} on the search seeds."
            )
        if state.since_keep >= (stop.candidates_without_keep or math.inf):
            return SearchEnded(reason=f"{state.since_keep} candidates in a row brought no KEEP.")
        return None
