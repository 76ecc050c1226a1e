"""The `gate` arm: screen many mutations, confirm the most promising, keep or reject it.

Effects here are in SDs of the noise, and the bars are shares of the screen's scale. These
choices spend the budget well or badly, but none of them can make a KEEP less valid.
"""

import math
from bisect import insort
from collections.abc import Iterator
from typing import ClassVar

from evolve.events import changes
from evolve.events.records import Event, SearchEnded, TrialOpened
from evolve.loop.arms.base import Arm
from evolve.loop.state import ArmState
from evolve.mutators.guards import oversized
from evolve.selection import statistics
from evolve.selection.blocks import Order
from evolve.selection.gate import SUSPECT

ROLLOUTS_BETWEEN_REVIEWS = 4
FEWEST_ROLLOUTS = 3
# Until there are this many rollouts for each mutation, the blame for a bad one falls on them all.
WARM_UP = 2
# A mutation stays while its mean plus OPTIMISM SDs is near what a new proposal would have.
OPTIMISM = 1.55
STAY_BAR = 0.92
RECALL_LEAD = 0.3
# It is tested once its mean less CAUTION SDs clears a bar.
CAUTION = 1.25
TEST_BAR = 0.48
# The bar falls to zero when the budget is down to this share of a usual test.
LAST_CALL = 0.7
# A test gives up below this chance of a KEEP: sooner if others are waiting for its budget.
HOPELESS = 0.27
PATIENT_HOPELESS = 0.03
PATIENT_STRETCH = 4
SCREEN_VETO = 2.3
TRIAL_SHARE_OF_SLOTS = 0.75


class GateArm(Arm):
    live: ClassVar[bool] = True

    def __init__(self, state: ArmState) -> None:
        super().__init__(state)
        self._reviewed: tuple[object, ...] = ()
        self._bench: list[tuple[float, str]] = []
        self._benched_at = 0.0
        self._drawn: set[tuple[object, ...]] = set()

    def search(self) -> Iterator[Event]:
        state = self.state
        rounds = state.purposes["screen"] // ROLLOUTS_BETWEEN_REVIEWS
        moment = (rounds, len(state.verdicts), len(state.candidates), self.supplied, self.probing)
        if moment == self._reviewed and (state.trial or self._can_screen()):
            return
        self._reviewed = moment
        yield from self.drop_stale()
        yield from self._prune()
        yield from self._recall()
        if state.trial or (self.probing and self.room() > 0):
            return
        if ended := self._stop_condition():
            yield from self.end(ended)
        elif step := self._next_trial():
            yield step
        elif self._spare() <= 0:
            yield from self.end(self.out_of_budget())
        elif not state.screening and not self.supplied:
            yield from self.end(self.out_of_proposals())

    def proposals_wanted(self) -> int:
        state, baseline = self.state, self.state.baseline_block
        # With several slots the mutator works ahead, so that the pool never waits for it.
        ahead = state.screen.size if self.contract.audit.concurrency > 1 else 0
        wanted = state.screen.size + ahead - len(state.screen.alive) - len(state.waiting)
        informed = len(baseline.results) >= self.sizes.panel * (1 if baseline.unstarted else 0.5)
        if wanted <= 0 or state.search_ended or not informed or not self.supplied:
            return 0
        return wanted if self._spare() > 0 else 0

    def search_orders(self, most: int) -> list[Order]:
        """A trial gets most slots. The screen gets the rest, while another trial can follow."""
        trial = self.state.trial
        share = math.ceil(self.contract.audit.concurrency * TRIAL_SHARE_OF_SLOTS) * most
        if trial and trial.block.running < share and (orders := super().search_orders(most)):
            return orders
        return [self._screening_order()] if self._can_screen() else super().search_orders(most)

    def _screening_order(self) -> Order:
        state = self.state
        groups = list(statistics.grouped((self.section_of(n), n) for n in state.screening).values())
        if self.contract.promotion.screen == "single":
            groups = [state.screening]
        # After a row of gaps the champion runs alone, to tell a broken audit from a bad mutation.
        if len(state.failed_rollouts) >= self.contract.stop.failures_in_a_row / 2:
            groups = []
        seed, on = state.screen.draw(groups, self.rng, state.noiseless)
        if state.noiseless and groups:
            for _ in range(50):
                if on and (state.generation, seed, *on) not in self._drawn:
                    break
                seed, on = state.screen.draw(groups, self.rng, noiseless=True)
            self._drawn.add((state.generation, seed, *on))
        return Order("screen", seed, tuple(on))

    def _prune(self) -> Iterator[Event]:
        state, screen = self.state, self.state.screen
        if state.purposes["screen"] < WARM_UP * len(screen.alive):
            return
        if self._more_to_try:
            bar, why = self._stay_bar() - self._margin(), "It looked worse than a new proposal."
        else:
            rival = self._bench[-1][0] if self._bench else -math.inf
            bar = max(self._faintest(), rival - RECALL_LEAD * screen.scale)
            why = "Any gain looked too small to be worth a test."
        for name in state.screening:
            effect = screen.effect(name)
            alarm, dimension = effect.alarm
            if alarm >= SCREEN_VETO and not self.objective.rubric[dimension].tolerance:
                yield self.moved(name, "dropped", f"The critical {dimension} got worse with it on.")
            elif self._seen_enough(name):
                if screen.gain(name) <= 0:
                    yield self.moved(name, "dropped", "It showed no gain, and there is no noise.")
            elif effect.rollouts >= FEWEST_ROLLOUTS and self._upside(name) < bar:
                insort(self._bench, (self._upside(name), name))
                yield self.moved(name, "set_aside", why)

    def _recall(self) -> Iterator[Event]:
        state, screen = self.state, self.state.screen
        if screen.scale != self._benched_at:
            # Effects have proved larger or smaller than was thought, so the bench is judged anew.
            self._benched_at = screen.scale
            self._bench = sorted((self._upside(name), name) for name in state.set_aside)
            while self._bench and self._bench[-1][0] > 2 * self._stay_bar():
                yield self.moved(self._bench.pop()[1], "recalled", "It was set aside too soon.")
        while self._bench and not self._more_to_try and len(screen.alive) < screen.size:
            if self._bench[-1][0] <= self._faintest() * 1.1:
                return
            if (name := self._bench.pop()[1]) in state.set_aside:
                yield self.moved(name, "recalled", "Nothing untried looks better.")

    def _next_trial(self) -> Event | None:
        state, screen, pairs = self.state, self.state.screen, self.room() // 2
        if pairs < self._fewest_pairs() or not state.screening:
            return None
        ripe = [name for name in state.screening if self._seen_enough(name)]
        name = max(ripe or state.screening, key=self._downside)
        hope = (screen.belief(name)[0] - self._margin()) / math.sqrt(2)
        if not ripe and not self._worth_a_test(name, hope, pairs):
            return None
        change = changes.rebased(state.candidates[name].proposed, state.champion)
        if excess := oversized(
            state.champion.with_sections(change), state.champion, self.contract.caps
        ):
            self._reviewed = ()
            return self.moved(name, "dropped", excess)
        # A glimpse of harm may be rare and random, and so calls for the longer test.
        if self.exact_is_affordable() and screen.effect(name).alarm[0] < SUSPECT:
            return self.even_trial(name, "exact", len(self.setup.search) * self.setup.replicate)
        return self._sequential(name, hope, pairs) if pairs >= self.sizes.least_pairs else None

    def _worth_a_test(self, name: str, hope: float, pairs: int) -> bool:
        state, spare = self.state, self._spare()
        if self._downside(name) >= TEST_BAR * state.screen.scale:
            return True
        short = pairs <= LAST_CALL * self.pairs_for(max(hope, 0.85 * state.screen.scale))
        if not (
            spare <= ROLLOUTS_BETWEEN_REVIEWS or (short and state.purposes["screen"] >= spare / 2)
        ):
            return False
        # A small budget leaves the screen unsure of everything, and still deserves its one test.
        return self._downside(name) > 0 or (not state.verdicts and hope >= 0)

    def _sequential(self, name: str, hope: float, pairs: int) -> TrialOpened:
        state, scale = self.state, self.state.screen.scale
        hope = max(hope, scale / 4)
        horizon, hopeless = self.pairs_for(hope), HOPELESS
        rivals = [n for n in state.screening if n != name and self._downside(n) > -scale]
        if not self._more_to_try and (ample := pairs // (1 + len(rivals))) > horizon:
            horizon, hopeless = min(ample, PATIENT_STRETCH * horizon), PATIENT_HOPELESS
        if pairs - horizon < self.sizes.least_pairs:
            horizon, hopeless = pairs, hopeless if rivals else PATIENT_HOPELESS
        doubt = max(state.screen.belief(name)[1], scale / 3) / math.sqrt(2)
        return self.sequential_trial(name, horizon, hope, doubt, hopeless)

    def _stop_condition(self) -> SearchEnded | None:
        state, stop, objective = self.state, self.contract.stop, self.objective
        measured = state.baseline.dimensions if state.baseline else {}
        if measured and (unmeasured := [n for n in objective.critical if n not in measured]):
            return SearchEnded(
                reason=f"The critical {unmeasured[0]} is unmeasured: no KEEP is safe."
            )
        wanted = math.inf if stop.goal is None else objective.sign * stop.goal
        if state.level is not None and state.level >= wanted:
            return SearchEnded(
                reason=f"{objective.goal} reached {stop.goal:g} on the search seeds."
            )
        if state.since_keep >= (stop.candidates_without_keep or math.inf):
            return SearchEnded(reason=f"{state.since_keep} candidates in a row brought no KEEP.")
        return None

    @property
    def _more_to_try(self) -> bool:
        return self.supplied or bool(self.state.waiting)

    def _can_screen(self) -> bool:
        return bool(self.state.screening) and self._spare() > 0

    def _spare(self) -> int:
        """Rollouts that are needed neither by the open trial nor by one more."""
        trial = self.state.trial
        return self.room() - (trial.block.unstarted if trial else 0) - 2 * self._fewest_pairs()

    def _fewest_pairs(self) -> int:
        least = self.sizes.least_pairs
        return min(self.sizes.exact_pairs, least) if self.state.noiseless else least

    def _seen_enough(self, name: str) -> bool:
        return self.state.noiseless and self.state.screen.effect(name).rollouts >= self.sizes.panel

    def _stay_bar(self) -> float:
        return STAY_BAR * OPTIMISM * self.state.screen.scale

    def _faintest(self) -> float:
        """The smallest effect that is worth more screening when there is nothing new to try."""
        confirmable = 2 * (self.sizes.level + 1) / math.sqrt(max(self.room(), 1))
        return min(confirmable, 0.6 * self._stay_bar())

    def _margin(self) -> float:
        noise = self.state.screen.noise
        return self.contract.promotion.margin / noise if noise else 0.0

    def _upside(self, name: str) -> float:
        mean, deviation = self.state.screen.belief(name)
        return mean + OPTIMISM * deviation - self._margin()

    def _downside(self, name: str) -> float:
        mean, deviation = self.state.screen.belief(name)
        return mean - CAUTION * deviation - self._margin()
