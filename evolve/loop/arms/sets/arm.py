"""When to propose, screen, test and stop, and how to share the budget between them."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from evolve.events.records import Event, Member, TrialOpened
from evolve.loop.arms.base import ProposingArm
from evolve.loop.arms.sets.chooser import Choice, Chooser
from evolve.loop.arms.sets.mixer import Mixer
from evolve.loop.arms.sets.servings import Servings
from evolve.loop.compatible import TOO_LARGE, Compatible
from evolve.loop.state import ArmState
from evolve.measuring.measure import Order
from evolve.proof.boundary import Prior
from evolve.proof.rules import SEQUENTIAL
from evolve.search import sets
from evolve.search.set_screen import UNSCORED, SetScreen

# The screen is fitted about this often in a run, and later whenever its rollouts grow by a share.
FITS_A_RUN = 60
ROLLOUTS_BETWEEN_FITS = (4, 16)
GROWTH_BETWEEN_FITS = 0.035
FEWEST_ROLLOUTS = 3
# A mutation that was set aside returns once it earns a place by this many of its SDs.
RECALL_LEAD = 0.1
CONVICTED = 0.95
# This share of a budget of candidates is open at once. The rest is saved for later champions.
FIRST_CANDIDATES = 0.5
# Shares of the screen, counted from its end. In LATE a new proposal would get too few rollouts.
# In CLEARING, if mixes have been unsafe, the screen finds out which members are not.
LATE, CLEARING = 0.15, 0.45
# The last test gets at most this share of the budget, and some pairs beyond its fewest.
LONGEST_TEST_SHARE = 0.2
SPARE_PAIRS = 0.25
# A test that is short anyway gets this many times the pairs that it should need.
AMPLE = 2
TEST_EVENLY = 0.15
# An early test should be brief. The last should not miss, and may use some of the holdout's pairs.
EARLY_TEST, LAST_TEST = Prior(futility=0.03), Prior(futility=0.015, tilt=0.5)
# The z that must be forecast for a test when the screen is over: the run's first, or a later one.
FIRST_Z, LAST_Z = 0.4, 1.2
# And for a test of this share of the budget before that, to give the mutator a new champion.
EARLY_Z, EARLY_TEST_SHARE = 3.0, 0.08
# A round lasts at least so many shortest tests, and such a share of the budget. After one, only
# members that are SURE to help are tested. After LONG_ROUND of them, the whole best set is.
ROUND_TESTS, ROUND_SHARE = 2, 1 / 6
SURE = 0.9
LONG_ROUND = 2.5


class SetArm(ProposingArm):
    def __init__(self, state: ArmState) -> None:
        super().__init__(state)
        self.screen = cast(SetScreen, state.pool.screen)
        self._chooser, self._best = Chooser(state, self.screen), Choice([])
        self._draws = np.random.default_rng(self.rng.getrandbits(64))
        self._mixer: Mixer | None = None
        self._servings = Servings(state, self.screen)
        self._reviewed: tuple[object, ...] = ()
        self._pool_until = math.ceil(sets.pool_room(self.screen.unproposed))
        self._test_pairs = self.sizes.least_pairs
        self._round_began = state.budget.rollouts if state.verdicts else 0
        self._verdicts = len(state.verdicts)
        # The number of candidates at which a screen with no noise ran out of new mixes.
        self._tried_all_of: int | None = None
        self._hopeless = False

    def search(self) -> Iterator[Event]:
        state = self.state
        if self._review_is_due():
            yield from self._review()
        elif self._can_go_on():
            return
        if state.trial or (state.probing and state.room > 0):
            return
        if ended := self.nothing_to_seek():
            yield from self.end(ended)
            return
        ended = self.out_of_patience()
        last_call = bool(ended) or not self._can_go_on()
        if choice := self._worth_a_test(last_call):
            yield from self._open_test(choice, last_call)
        elif last_call:
            dry = self._spare() > 0 and not state.supplied
            yield from self.end(ended or (self.out_of_proposals() if dry else self.out_of_budget()))

    def proposals_wanted(self) -> int:
        state = self.state
        if not self.informed or state.search_ended or not state.supplied or self._spare() <= 0:
            return 0
        if not self.screen.alive or self._tried_all:
            return 1
        # During a test the mutator waits, since the champion is likely to change.
        paused = state.trial or self._left() < LATE
        if paused:
            return 0
        most = state.contract.budget.candidates if self.mutator_adapts else None
        paced = (most or math.inf) * (FIRST_CANDIDATES + 1 - self._left())
        return max(int(min(self._pool_until, paced)) - len(self.pool.candidates), 0)

    def screening_order(self) -> Order | None:
        if not self._can_screen() or not self.pool.screening:
            return None
        if not self._mixer or len(self._mixer.names) != len(self.pool.screening):
            clearing = self._left() < CLEARING
            self._mixer = Mixer(self.state, self.screen, self._draws, clearing, self._servings)
        order = self._mixer.order()
        self._tried_all_of = None if order else len(self.pool.candidates)
        return order

    def _review_is_due(self) -> bool:
        state, screen = self.state, self.screen
        if len(state.verdicts) != self._verdicts:
            self._verdicts, self._round_began = len(state.verdicts), state.budget.rollouts
            self._tried_all_of = None
        moment = (self._verdicts, state.generation, state.supplied, state.probing)
        news, self._reviewed = moment != self._reviewed, moment
        usual = min(
            max(self.sizes.rollouts // FITS_A_RUN, ROLLOUTS_BETWEEN_FITS[0]),
            ROLLOUTS_BETWEEN_FITS[1],
        )
        if news or screen.unfitted >= max(usual, GROWTH_BETWEEN_FITS * len(screen)):
            return True
        return screen.unfitted > 0 and not state.trial and not self._can_go_on()

    def _review(self) -> Iterator[Event]:
        """Fit the screen. Then drop culprits, and give the pool's places to the most promising."""
        state, screen, pool = self.state, self.screen, self.pool
        screen.fit(repeats_count=not state.noiseless)
        names, compatible = [*pool.screening, *pool.set_aside], Compatible(state)
        beliefs, risks, new = screen.beliefs(names), screen.risks(names), screen.unproposed
        # Toward the end there is no time to learn about a newcomer, so it sets a lower bar.
        competition = min(1, 3 * self._left()) * state.supplied
        standing = sets.standing_in_pool(beliefs, new, competition)
        for at, name in enumerate(names):
            if beliefs.risk[at] > CONVICTED:
                cause = max(risks, key=lambda cause: risks[cause][at])
                what = (
                    "Rollouts went unscored"
                    if cause == UNSCORED
                    else f"The critical {cause} got worse"
                )
                yield self.moved(name, "dropped", f"{what} with it on.")
            elif name in pool.set_aside:
                if standing[at] > RECALL_LEAD:
                    yield self.moved(name, "recalled", "It looks better than it did.")
            elif not compatible.among([name]):
                yield self.moved(name, "dropped", TOO_LARGE)
            elif standing[at] < 0 and beliefs.rollouts[at] >= FEWEST_ROLLOUTS:
                yield self.moved(name, "set_aside", "Others looked more likely to help.")
        taken = float(sets.doubt(screen.beliefs(list(screen.alive))).sum())
        self._pool_until = len(pool.candidates) + math.ceil(sets.pool_room(new) - taken)
        self._mixer, self._best = None, self._chooser.choose(self._usable(self._test_pairs))
        self._test_pairs = self._pairs_to_reserve()
        hope = (
            math.inf
            if state.supplied
            else self._chooser.most_hope().z(self._usable(state.room // 2))
        )
        self._hopeless = hope < self.sizes.level

    def _worth_a_test(self, last_call: bool) -> Choice | None:
        best, state, least = self._best, self.state, self._fewest_pairs()
        if not best.names or best.gain <= 0 or state.room < 2 * least:
            return None
        if last_call:
            forecast = best.z(self._usable(state.room // 2))
            return best if forecast >= (LAST_Z if state.verdicts else FIRST_Z) else None
        short = max(
            self.sizes.least_pairs, self._usable(int(EARLY_TEST_SHARE * self.sizes.rollouts / 2))
        )
        if best.z(short) < EARLY_Z:
            return None
        # After a KEEP the rest must prove itself without the help of what was kept.
        length = max(2 * ROUND_TESTS * least, ROUND_SHARE * self.sizes.rollouts)
        behind, ahead = state.budget.rollouts - self._round_began, state.room - 4 * least
        rounds = min(behind, ahead) / length * (state.may_be_supplied and self.mutator_adapts)
        # A mutator that only repeats itself has nothing more to say about this champion.
        rounds *= 1 if state.supplied else LONG_ROUND
        if rounds >= LONG_ROUND or self._chooser.is_settled(best):
            return best
        if rounds >= 1 and (core := self._chooser.choose(self._usable(least), SURE)).names:
            return core if core.z(short) >= EARLY_Z else None
        return None

    def _open_test(self, choice: Choice, last: bool) -> Iterator[Event]:
        state, self._reviewed, self._mixer = self.state, (), None
        if costly := self._chooser.too_costly(choice):
            for name, dimension in costly.items():
                yield self.moved(name, "dropped", f"It lost more in {dimension} than it gained.")
            return
        members, retries = self._chooser.members(choice), self.planner.retries()
        if state.noiseless and self.screen.rests_on(
            state.sides(choice.names)[1].hash, choice.names
        ):
            # Its luck on these seeds has been seen already, and so has that of its rivals.
            retries += len(self.pool.candidates) - 1
        yield self.planner.one_pass(members, retries) or self._sequential(
            choice, members, retries, last
        )

    def _sequential(
        self, choice: Choice, members: list[Member], retries: int, last: bool
    ) -> TrialOpened:
        state, screen, gain = self.state, self.screen, choice.z(1)
        by_seed = dict(zip(screen.seeds, screen.pair_sds(choice.lift).tolist(), strict=True))
        sds = np.array([by_seed.get(seed, choice.sd) for seed in state.setup.search])
        evenly = 1.0 if state.noiseless else TEST_EVENLY
        chances = (1 - evenly) * sds / sds.sum() + evenly / len(sds)
        wanted = min(
            self.planner.pairs_for(max(gain / 2, 1e-3)),
            state.room // 2 + last * state.pairs_to_borrow,
        )
        horizon = max(self._usable(wanted), self.sizes.least_pairs)
        prior = (LAST_TEST if last else EARLY_TEST)._replace(gain=gain, sd=max(gain / 2, 0.1))
        return self.planner.trial(SEQUENTIAL, members, horizon, prior, chances, retries)

    def _pairs_to_reserve(self) -> int:
        state, least, gain = self.state, self._fewest_pairs(), self._best.z(1)
        longest = self._usable(int(LONGEST_TEST_SHARE * self.sizes.rollouts / 2))
        wanted = (sets.TEST_Z / gain) ** 2 if gain > 0 else math.inf
        # A set that even the longest test would not prove needs more screening instead.
        ample = min(AMPLE * wanted, longest / 2)
        wanted = max(min(wanted, longest), ample) if wanted < 4 * longest else longest / 2
        # Where a veto is possible, there must be room to clear a doubt or to try again.
        spare = SPARE_PAIRS * (1 if not state.objective.critical else 8 if state.noiseless else 2)
        affordable = max(1.5 * LONGEST_TEST_SHARE * self.sizes.rollouts / 2, least)
        return math.ceil(max(wanted, min(least * (1 + spare), affordable)))

    def _usable(self, pairs: int) -> int:
        """With no noise, a pair on a seed that has had one adds nothing."""
        return min(pairs, self.sizes.exact_pairs) if self.state.noiseless else pairs

    def _fewest_pairs(self) -> int:
        return self._usable(self.sizes.least_pairs)

    def _spare(self) -> int:
        """Rollouts that are needed neither by the open test nor by one more."""
        trial = self.state.trial
        return self.state.room - (trial.pairs.unstarted if trial else 0) - 2 * self._test_pairs

    def _left(self) -> float:
        """The share of the screen's budget that is unspent."""
        spare = max(self._spare(), 0)
        return spare / max(spare + self.state.budget.rollouts, 1)

    @property
    def _tried_all(self) -> bool:
        return self._tried_all_of == len(self.pool.candidates)

    def _can_screen(self) -> bool:
        worthwhile = self.screen.alive and not self._tried_all and not self._hopeless
        return bool(worthwhile) and self._spare() > 0

    def _can_go_on(self) -> bool:
        """Whether more evidence is on its way, or can be had."""
        budget = self.state.budget
        awaited = budget.running > 0 or (budget.asking is not None and self._spare() > 0)
        return self._can_screen() or awaited or self.proposals_wanted() > 0
