"""The `gate` arm under `keep: single`: screen many mutations, and test the best one alone.

Effects here are in SDs of the noise, and the bars are shares of the screen's scale. These
choices spend the budget well or badly, but none of them can make a KEEP less valid.
"""

import math
from bisect import insort
from collections.abc import Iterator

from evolve.events import changes
from evolve.events.records import Event, Member, TrialOpened
from evolve.loop.arms.base import LoneArm, ProposingArm
from evolve.loop.state import ArmState
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.mutators.guards import oversized
from evolve.proof import statistics
from evolve.proof.boundary import Prior
from evolve.proof.rules import SEQUENTIAL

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
USUAL_GAIN = 0.85
# A test gives up below this chance of a KEEP: sooner if others are waiting for its budget.
FUTILITY = 0.27
PATIENT_FUTILITY = 0.03
PATIENT_STRETCH = 4
SCREEN_VETO = 2.3


class SingleArm(ProposingArm, LoneArm):
    def __init__(self, state: ArmState) -> None:
        super().__init__(state)
        self._reviewed: tuple[object, ...] = ()
        self._reserves: list[tuple[float, str]] = []
        self._ranked_at = 0.0
        self._drawn: set[tuple[object, ...]] = set()

    def search(self) -> Iterator[Event]:
        state = self.state
        rounds = state.seen.purposes["screen"] // ROLLOUTS_BETWEEN_REVIEWS
        moment = (
            rounds,
            len(state.verdicts),
            len(self.pool.candidates),
            state.supplied,
            state.probing,
        )
        if moment == self._reviewed and (state.trial or self._can_screen()):
            return
        self._reviewed = moment
        yield from self.drop_rivals()
        yield from self._prune()
        yield from self._recall()
        if state.trial or (state.probing and state.room > 0):
            return
        if ended := self.nothing_to_seek() or self.out_of_patience():
            yield from self.end(ended)
        elif step := self._next_trial():
            yield step
        elif self._spare() <= 0:
            yield from self.end(self.out_of_budget())
        elif not self.pool.screening and not state.supplied:
            yield from self.end(self.out_of_proposals())

    def proposals_wanted(self) -> int:
        state = self.state
        # With several slots the mutator works ahead, so that the pool never waits for it.
        ahead = self.screen.size if state.contract.audit.concurrency > 1 else 0
        wanted = self.screen.size + ahead - len(self.screen.alive) - len(self.pool.waiting)
        if wanted <= 0 or state.search_ended or not self.informed or not state.supplied:
            return 0
        return wanted if self._spare() > 0 else 0

    def screening_order(self) -> Order | None:
        if not self._can_screen():
            return None
        state, candidates = self.state, self.pool.candidates
        groups = list(
            statistics.grouped(
                (candidates[n].proposed.mutation.label, n) for n in self.pool.screening
            ).values()
        )
        if state.contract.promotion.screen == "single":
            groups = [self.pool.screening]
        # After a row of gaps the champion runs alone, to tell a broken audit from a bad mutation.
        if len(state.failures.in_a_row) >= state.contract.stop.failures_in_a_row / 2:
            groups = []
        seed, on = self.screen.draw(groups, self.rng, state.noiseless)
        if state.noiseless and groups:
            for _ in range(50):
                if on and (state.generation, seed, *on) not in self._drawn:
                    break
                seed, on = self.screen.draw(groups, self.rng, noiseless=True)
            self._drawn.add((state.generation, seed, *on))
        return Order(Variant(state.sides(on)[1]), "screen", seed, state.generation, tuple(on))

    def _prune(self) -> Iterator[Event]:
        state, screen = self.state, self.screen
        if state.seen.purposes["screen"] < WARM_UP * len(screen.alive):
            return
        if self._more_to_try:
            bar, why = self._stay_bar() - self._margin(), "It looked worse than a new proposal."
        else:
            rival = self._reserves[-1][0] if self._reserves else -math.inf
            bar = max(self._smallest_useful(), rival - RECALL_LEAD * screen.scale)
            why = "Any gain looked too small to be worth a test."
        for name in self.pool.screening:
            effect = screen.effect(name)
            harm_z, dimension = effect.harm_z
            if harm_z >= SCREEN_VETO and not state.objective.rubric[dimension].tolerance:
                yield self.moved(name, "dropped", f"The critical {dimension} got worse with it on.")
            elif self._seen_enough(name):
                if screen.gain(name) <= 0:
                    yield self.moved(name, "dropped", "It showed no gain, and there is no noise.")
            elif effect.rollouts >= FEWEST_ROLLOUTS and self._upper_bound(name) < bar:
                insort(self._reserves, (self._upper_bound(name), name))
                yield self.moved(name, "set_aside", why)

    def _recall(self) -> Iterator[Event]:
        screen = self.screen
        if screen.scale != self._ranked_at:
            # Effects have proved larger or smaller than was thought, so all are ranked anew.
            self._ranked_at = screen.scale
            self._reserves = sorted((self._upper_bound(name), name) for name in self.pool.set_aside)
            while self._reserves and self._reserves[-1][0] > 2 * self._stay_bar():
                yield self.moved(self._reserves.pop()[1], "recalled", "It was set aside too soon.")
        while self._reserves and not self._more_to_try and len(screen.alive) < screen.size:
            if self._reserves[-1][0] <= self._smallest_useful() * 1.1:
                return
            if (name := self._reserves.pop()[1]) in self.pool.set_aside:
                yield self.moved(name, "recalled", "Nothing untried looks better.")

    def _next_trial(self) -> Event | None:
        state, screen, pairs = self.state, self.screen, self.state.room // 2
        if pairs < self._fewest_pairs() or not self.pool.screening:
            return None
        fully_seen = [name for name in self.pool.screening if self._seen_enough(name)]
        name = max(fully_seen or self.pool.screening, key=self._lower_bound)
        gain = (screen.belief(name)[0] - self._margin()) / math.sqrt(2)
        if not fully_seen and not self._worth_a_test(name, gain, pairs):
            return None
        change = changes.rebased(self.pool.candidates[name].proposed, state.champion)
        if excess := oversized(
            state.champion.with_sections(change), state.champion, state.contract.caps
        ):
            self._reviewed = ()
            return self.moved(name, "dropped", excess)
        # A glimpse of harm may be rare and random, and so calls for the longer test.
        safe = screen.effect(name).harm_z[0] < SEQUENTIAL.gate.suspect
        if safe and (exact := self.planner.one_pass([Member(id=name)], self._retries())):
            return exact
        return self._sequential(name, gain, pairs) if pairs >= self.sizes.least_pairs else None

    def _worth_a_test(self, name: str, gain: float, pairs: int) -> bool:
        state, spare = self.state, self._spare()
        if self._lower_bound(name) >= TEST_BAR * self.screen.scale:
            return True
        # With no budget left for a test of the usual length, waiting for certainty gains nothing.
        usual = self.planner.pairs_for(max(gain, USUAL_GAIN * self.screen.scale))
        screened_enough = state.seen.purposes["screen"] >= spare / 2
        last_call = pairs <= LAST_CALL * usual and screened_enough
        if spare > ROLLOUTS_BETWEEN_REVIEWS and not last_call:
            return False
        # A small budget leaves the screen unsure of everything, and still deserves its one test.
        return self._lower_bound(name) > 0 or (not state.verdicts and gain >= 0)

    def _sequential(self, name: str, gain: float, pairs: int) -> TrialOpened:
        scale = self.screen.scale
        gain = max(gain, scale / 4)
        horizon, futility = self.planner.pairs_for(gain), FUTILITY
        rivals = [n for n in self.pool.screening if n != name and self._lower_bound(n) > -scale]
        if not self._more_to_try and (ample := pairs // (1 + len(rivals))) > horizon:
            horizon, futility = min(ample, PATIENT_STRETCH * horizon), PATIENT_FUTILITY
        if pairs - horizon < self.sizes.least_pairs:
            horizon, futility = pairs, futility if rivals else PATIENT_FUTILITY
        gain_sd = max(self.screen.belief(name)[1], scale / 3) / math.sqrt(2)
        return self.sequential(
            [Member(id=name)], horizon, Prior(gain, gain_sd, futility), self._retries()
        )

    @property
    def _more_to_try(self) -> bool:
        return self.state.supplied or bool(self.pool.waiting)

    def _retries(self) -> int:
        """With no noise tests are so cheap that, each at full alpha, one would soon be lucky."""
        return self.planner.retries() if self.state.noiseless else 0

    def _can_screen(self) -> bool:
        return bool(self.pool.screening) and self._spare() > 0

    def _spare(self) -> int:
        """Rollouts that are needed neither by the open trial nor by one more."""
        trial = self.state.trial
        return self.state.room - (trial.pairs.unstarted if trial else 0) - 2 * self._fewest_pairs()

    def _fewest_pairs(self) -> int:
        least = self.sizes.least_pairs
        return min(self.sizes.exact_pairs, least) if self.state.noiseless else least

    def _seen_enough(self, name: str) -> bool:
        return self.state.noiseless and self.screen.effect(name).rollouts >= self.sizes.panel

    def _stay_bar(self) -> float:
        return STAY_BAR * OPTIMISM * self.screen.scale

    def _smallest_useful(self) -> float:
        """The smallest effect that is worth more screening when there is nothing new to try."""
        confirmable = 2 * (self.sizes.level + 1) / math.sqrt(max(self.state.room, 1))
        return min(confirmable, 0.6 * self._stay_bar())

    def _margin(self) -> float:
        noise = self.screen.noise
        return self.state.contract.promotion.margin / noise if noise else 0.0

    def _upper_bound(self, name: str) -> float:
        mean, deviation = self.screen.belief(name)
        return mean + OPTIMISM * deviation - self._margin()

    def _lower_bound(self, name: str) -> float:
        mean, deviation = self.screen.belief(name)
        return mean - CAUTION * deviation - self._margin()
