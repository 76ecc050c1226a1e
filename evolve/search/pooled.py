"""The screen for edits whose effects add up, such as examples, and for noisy audits.

Each rollout turns on a random mix, and one regression estimates every edit.
"""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from evolve.events.records import Member, Moved, Screened
from evolve.proof.fitness import Floats
from evolve.search import sets
from evolve.search.edits import TOO_LARGE, Candidate, Mix
from evolve.search.effects import Effects, expit
from evolve.search.mixes import Mixes
from evolve.search.screen import Probe, Screen, SearchBudget, SearchState
from evolve.search.sets import Beliefs
from evolve.search.tuning import TUNING

# A fit moves at most this many effects, the most recently used, so that its cost stays bounded.
MOST_REFITTED = 160
ROLLOUTS_BETWEEN_FITS = (4, 16)
GROWTH_BETWEEN_FITS = 0.035
# The rollouts that an edit gets before it can be set aside, and before the screen can end.
FEWEST_ROLLOUTS, ROLLOUTS_TO_SETTLE = 3, 9
# And before it is taken to have no gain on a few seeds, or to do no harm now and then.
ROLLOUTS_TO_SEE_THE_RARE = 36
# An edit that was set aside returns once it earns a place by this many of its SDs.
RECALL_LEAD = 0.1
# With no more proposals to come, it ends once its set holds this share of what the pool could give.
SETTLED = 0.9
# The chance of helping with which an edit that was not taken stays undecided.
WORTH_ANOTHER_RUN = 0.2
# A gain, as a share of the range, is about so many times as large in log-odds.
LIFT_OF_A_SHARE = 5.0


class Pooled(Screen):
    # Places in the pool come free all the time, and a call for each few would tell a model nothing.
    patience = 0.1

    def __init__(self, ground: SearchState) -> None:
        super().__init__(ground)
        self._effects, self._mixes = Effects(len(self.table.seeds)), Mixes(ground)
        self._fitted, self._mixing = -math.inf, False
        # The number of edits at which it found that more rollouts would tell nothing.
        self._settled_at: int | None = None
        self._room_until = len(self.edits) + self._room()
        self._estimates: dict[str, Member] = {}

    def wanted(self, outlook: SearchBudget) -> int:
        if outlook.share_left < TUNING.too_late:
            return 0
        if not self.ground.alive or self._settled:
            return 1
        most = outlook.proposals + len(self.edits) if outlook.adapts else math.inf
        # Where most proposals help, nothing is gained by waiting for a better parent.
        eager = TUNING.eagerness * max(2 * float(sets.leaning(self._unproposed)[0]) - 1, 0)
        paced = most * (TUNING.first_candidates + eager + 1 - outlook.share_left)
        return max(int(min(self._room_until, paced)) - len(self.edits), 0)

    def probe(self, outlook: SearchBudget) -> Probe | None:
        if not self.ground.alive or self._settled:
            return None
        if not self._mixing or len(self._mixes.names) != len(self.ground.alive):
            names, clearing = self.edits.in_order(self.ground.alive), TUNING.clearing
            odds, beliefs = self._effects.seed_odds, self._beliefs(names)
            self._mixes.follow(names, beliefs, odds, outlook.share_left < clearing)
            self._mixing = True
        probe = self._mixes.probe()
        self._settled_at = None if probe else len(self.edits)
        return probe

    def review(self, outlook: SearchBudget, asking: bool, idle: bool) -> Iterator[Screened | Moved]:
        """Drop culprits, give the pool's places to the most promising, and move the parent."""
        usual = np.clip((outlook.spare + outlook.used) // TUNING.fits_a_run, *ROLLOUTS_BETWEEN_FITS)
        unfitted = len(self.table) - self._fitted
        if unfitted < (1 if idle else max(usual, GROWTH_BETWEEN_FITS * len(self.table))):
            return
        self._fit()
        yield from self._sort_out(outlook)
        self._room_until = len(self.edits) + self._room()
        if not outlook.proposals and self._is_settled(outlook):
            self._settled_at = len(self.edits)
        if outlook.proposals and outlook.adapts and outlook.share_left >= TUNING.too_late:
            parent = self._likely()
            if parent != self.ground.parent:
                yield Moved(parent=list(parent), screen="pooled")

    def catch_up(self) -> None:
        if len(self.table) > self._fitted:
            self._fit()
        super().catch_up()

    def best(self, pairs: int, without: Collection[str] = ()) -> Candidate:
        found = self._choose(pairs, without)
        return found._replace(gain=TUNING.holds_up * found.gain)

    def undecided(self, name: str) -> bool:
        found = self.estimate(name)
        return found.rollouts < ROLLOUTS_TO_SETTLE or (found.chance or 0.0) >= WORTH_ANOTHER_RUN

    def estimate(self, name: str) -> Member:
        if not (rollouts := self.table.rollouts[name]):
            return self.ground.estimates.get(name) or Member(id=name)
        if name not in self._estimates:
            mean, _, helps, *_ = self._effects.beliefs(self.table.columns([name]))
            gain, chance = float(f"{self._gains(mean)[0]:.4g}"), round(helps[0], 3)
            self._estimates[name] = Member(id=name, rollouts=rollouts, gain=gain, chance=chance)
        return self._estimates[name]

    @property
    def _settled(self) -> bool:
        return self._settled_at == len(self.edits)

    def _fit(self) -> None:
        # Each fit goes on from the last, so after many new rollouts, as on resuming, it takes more.
        steps = 1 + int(
            min((len(self.table) - max(self._fitted, 0)) / (len(self.table) / 10 + 60), 8)
        )
        table, self._fitted, self._mixing = self.table, len(self.table), False
        free = table.recent(self.ground.alive, MOST_REFITTED)
        goal, seeds, mixes = table.values(), table.seed_of(), table.design()
        scored = table.counted() & ~np.isnan(goal) & table.fair()
        for _ in range(steps if scored.any() else 0):
            self._effects.fit(mixes[scored], seeds[scored], goal[scored], free)
        self.harm.fit()
        self._estimates.clear()

    def _sort_out(self, outlook: SearchBudget) -> Iterator[Screened]:
        ground = self.ground
        names = [*ground.alive, *ground.set_aside]
        beliefs, convicted = self._beliefs(names), self.harm.convicted(names)
        # Toward the end there is no time to learn about a newcomer, so it sets a lower bar.
        competition = min(1, 3 * outlook.share_left) * bool(outlook.proposals)
        margins = sets.pool_margin(beliefs, self._unproposed, competition)
        for at, name in enumerate(names):
            if name in convicted:
                yield self.dropped(name, convicted[name])
            elif name in ground.set_aside:
                if margins[at] > RECALL_LEAD:
                    yield self.moved(name, "recalled", "It looks better than it did.")
            elif not beliefs.rollouts[at] and not self.edits.fitting([name]):
                yield self.moved(name, "dropped", TOO_LARGE)
            elif margins[at] < 0 and beliefs.rollouts[at] >= FEWEST_ROLLOUTS:
                yield self.moved(name, "set_aside", self.why_left_out(name))

    def _likely(self) -> Mix:
        """The edits that lean toward helping. A wrong one costs the mutator little."""
        names = [name for name in self.ground.alive if name in self.table.reached]
        beliefs = self._beliefs(names)
        likely = (sets.leaning(beliefs) > TUNING.parent_chance) & (beliefs.risk < TUNING.suspected)
        best_first = (names[at] for at in np.argsort(-beliefs.mean).tolist() if likely[at])
        return self.edits.in_order(self.edits.fitting(best_first))

    def _choose(self, pairs: int, without: Collection[str] = ()) -> Candidate:
        """The smallest set that holds nearly all of the gain, less any that is likely unsafe."""
        usable = self.table.reached.difference(without)
        names = [name for name in (*self.ground.alive, *self.ground.set_aside) if name in usable]
        beliefs = self._beliefs(names)
        prices = np.array([self.edits.price(name) for name in names]) * LIFT_OF_A_SHARE
        helpful = beliefs.mean > prices.clip(min=0)
        best_first = [at for at in np.argsort(prices - beliefs.mean).tolist() if helpful[at]]

        def choice(price: float, risk: float) -> Candidate:
            safe = sets.within_risk(best_first, beliefs, risk)
            fitting = set(self.edits.fitting(names[at] for at in safe))
            ranked = [at for at in safe if names[at] in fitting]
            chosen = sets.smallest_set(ranked, beliefs, self._gains, price)
            return self._forecast([names[at] for at in chosen], float(beliefs.mean[chosen].sum()))

        # A surer set is worth little if it is too small to pass its test.
        for price in (TUNING.price_of_useless, TUNING.price_of_useless / 3):
            if (found := choice(price, TUNING.most_risk)).z(pairs) >= TUNING.weak_z:
                return found
        if found.z(pairs) >= TUNING.weak_z / 2 or beliefs.risk.sum() <= TUNING.most_risk:
            return found
        return choice(TUNING.price_of_useless, TUNING.most_risk_if_weak)

    def _is_settled(self, outlook: SearchBudget) -> bool:
        """Whether more rollouts could add little to the best set, or no set could pass a test."""
        best = self._choose(outlook.test_pairs)
        names = list(dict.fromkeys([*self.ground.alive, *best.edits]))
        beliefs, chosen = self._beliefs(names), np.isin(names, best.edits)
        if not names or beliefs.rollouts.min() < ROLLOUTS_TO_SETTLE:
            return not names
        all_pairs = outlook.test_pairs + outlook.spare // 2
        if self._forecast(names, float(beliefs.upside.sum())).z(all_pairs) < TUNING.weak_z / 2:
            return bool(beliefs.rollouts.min() >= ROLLOUTS_TO_SEE_THE_RARE)
        if (
            self.table.objective.critical
            and (beliefs.rollouts[chosen] < ROLLOUTS_TO_SEE_THE_RARE).any()
        ):
            return False
        if not best.edits or (1 - beliefs.helps[chosen]).mean() > TUNING.few_useless / 2:
            return False
        lift, more = beliefs.mean[chosen].sum(), np.maximum(beliefs.mean + beliefs.sd, 0)[~chosen]
        held, most = self._gains(TUNING.adds_up * np.array([lift, lift + more.sum()]))
        return bool(held >= SETTLED * most and beliefs.risk.sum() <= TUNING.most_risk)

    def _room(self) -> int:
        taken = sets.doubt(self._beliefs(list(self.ground.alive))).sum()
        return math.ceil(sets.pool_capacity(self._unproposed) - taken)

    @property
    def _unproposed(self) -> Beliefs:
        return Beliefs(*self._effects.unproposed, *np.zeros((3, 1)))

    def _beliefs(self, names: Sequence[str]) -> Beliefs:
        mean, sd, helps, harms, upside = self._effects.beliefs(self.table.columns(names))
        rollouts = np.array([self.table.rollouts[name] for name in names], dtype=float)
        risks = self.harm.risk(names), self.harm.gap_risk(names)
        return Beliefs(mean, sd, helps, harms, upside, *risks, rollouts)

    def _gains(self, lifts: Floats) -> Floats:
        """What each lift in log-odds would add to the champion's goal."""
        odds = self._effects.seed_odds
        found: Floats = (expit(odds + lifts[:, None]) - expit(odds)).mean(1)
        return self._effects.unit * found

    def _forecast(self, names: list[str], lift: float) -> Candidate:
        effects = self._effects
        before, after = (expit(effects.seed_odds + x).clip(0.02, 0.98) for x in (0, lift))
        noise = effects.dispersion * (before * (1 - before) + after * (1 - after))
        squares = effects.unit**2 * (noise + (after - before) ** 2).mean()
        sd = math.sqrt(squares + 2 * effects.hidden_variance) + 1e-12
        return Candidate(self.edits.in_order(names), float(self._gains(np.array([lift]))[0]), sd)
