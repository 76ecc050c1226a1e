"""Chooses the set that is worth a test, and leaves out whatever has spoilt an earlier one."""

import math
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from evolve.events.records import Member, TrialClosed
from evolve.loop.compatible import Compatible
from evolve.loop.state import ArmState
from evolve.proof.rules import SEQUENTIAL
from evolve.search import sets
from evolve.search.set_screen import SetScreen

# The z from which a loss on an auxiliary, or on a critical, dimension is laid to one mutation.
SURE_LOSS, SURE_HARM = 3.0, 4.0
# A set is settled if it holds this share of what the pool, and proposals to come, could give.
SETTLED = 0.9
ROLLOUTS_TO_SETTLE = 9
ROLLOUTS_A_PROPOSAL = 20


class Choice(NamedTuple):
    """A set and its lift in log-odds. `gain`, less the margin, and a pair's `sd` are forecasts."""

    names: list[str]
    lift: float = 0.0
    gain: float = 0.0
    sd: float = 1.0

    def z(self, pairs: float) -> float:
        return self.gain / self.sd * math.sqrt(max(pairs, 0))


class Chooser:
    def __init__(self, state: ArmState, screen: SetScreen) -> None:
        self._state, self._screen = state, screen
        self._blamed: dict[int, list[str]] = {}

    def choose(self, pairs: float, least_sure: float = 0.0) -> Choice:
        """For a test of so many pairs, from those with at least this chance of helping."""
        screen, pool, suspects = self._screen, self._state.pool, self._suspects()
        eligible = screen.reached - suspects
        names = [name for name in (*pool.screening, *pool.set_aside) if name in eligible]
        beliefs = screen.beliefs(names)
        helpful = (beliefs.mean > 0) & (beliefs.helps >= least_sure)
        best_first = [at for at in np.argsort(-beliefs.mean).tolist() if helpful[at]]

        def choice(price: float, risk: float) -> Choice:
            safe = sets.within_risk(best_first, beliefs, risk)
            fitting = set(Compatible(self._state).among(names[at] for at in safe))
            ranked = [at for at in safe if names[at] in fitting]
            chosen = sets.smallest_set(ranked, beliefs, screen.gains, price)
            return self._forecast([names[at] for at in chosen], float(beliefs.mean[chosen].sum()))

        # A surer set is worth little if it is too small to pass its test.
        for price in (sets.PRICE_OF_USELESS, sets.PRICE_OF_USELESS / 3):
            if (found := choice(price, sets.MOST_RISK)).z(pairs) >= sets.WEAK_Z:
                return found
        if found.z(pairs) >= sets.WEAK_Z / 2 or beliefs.risk.sum() <= sets.MOST_RISK:
            return found
        return choice(sets.PRICE_OF_USELESS, sets.MOST_RISK_IF_WEAK) if not least_sure else found

    def is_settled(self, choice: Choice) -> bool:
        """Whether more screening could add little to this set, and take little from it."""
        state, screen = self._state, self._screen
        names = list(dict.fromkeys([*state.pool.screening, *choice.names]))
        beliefs, chosen = screen.beliefs(names), np.isin(names, choice.names)
        if beliefs.rollouts.min() < ROLLOUTS_TO_SETTLE:
            return False
        in_pool = np.maximum(beliefs.mean + beliefs.sd / 2, 0)[~chosen].sum()
        to_come = min(state.budget.candidates_left, state.room / ROLLOUTS_A_PROPOSAL)
        new = screen.unproposed
        from_new = to_come * state.supplied * max(float(new.mean[0] + new.sd[0]), 0) / 4
        sure = (1 - beliefs.helps[chosen]).mean() <= sets.FEW_USELESS
        most = screen.gain(sets.ADDS_UP * (choice.lift + in_pool + from_new))
        return bool(sure) and screen.gain(sets.ADDS_UP * choice.lift) >= SETTLED * most

    def most_hope(self) -> Choice:
        """The whole pool, if each mutation turned out well."""
        screen, names = self._screen, list(self._screen.alive)
        beliefs = screen.beliefs(names)
        if len(names) and beliefs.rollouts.min() < ROLLOUTS_TO_SETTLE:
            return Choice(names, gain=math.inf)
        return self._forecast(names, float(beliefs.upside.sum()))

    def too_costly(self, choice: Choice) -> dict[str, str]:
        """The members that surely lose more on another dimension than they gain, and where."""
        objective, screen, found = self._state.objective, self._screen, dict[str, str]()
        gains = screen.gains(screen.beliefs(choice.names).mean)
        for name in (*objective.auxiliary, *objective.critical):
            losses, scores = screen.losses(choice.names, name)
            losses = losses - objective.rubric[name].tolerance
            if name in objective.critical:
                costly = (scores >= SURE_HARM) & (losses > 0)
            else:
                price = SEQUENTIAL.gate.loss_aversion * objective.exchange_rate(name)
                costly = (scores >= SURE_LOSS) & (price * losses > gains)
            found |= {choice.names[at]: name for at in np.flatnonzero(costly)}
        return found

    def members(self, choice: Choice) -> list[Member]:
        beliefs = self._screen.beliefs(choice.names)
        figures = beliefs.rollouts, self._screen.gains(beliefs.mean), beliefs.helps
        return [
            Member(
                id=name, rollouts=int(rollouts), gain=float(f"{gain:.4g}"), chance=round(chance, 3)
            )
            for name, rollouts, gain, chance in zip(choice.names, *figures, strict=True)
        ]

    def _forecast(self, names: list[str], lift: float) -> Choice:
        screen = self._screen
        gain = screen.gain(lift) - self._state.contract.promotion.margin
        return Choice(screen.in_order(names), lift, gain, float(screen.pair_sds(lift).mean()))

    def _suspects(self) -> set[str]:
        """Of each set that failed since the last KEEP, the likeliest causes: more each time."""
        since = takewhile(lambda closed: not closed.decision.keep, reversed(self._state.verdicts))
        failed = [
            c for c in since if len(c.ids) > 1 and c.decision.cause not in ("noise", "stopped")
        ]
        return {
            name
            for earlier, closed in enumerate(reversed(failed))
            for name in self._by_suspicion(closed)[: min(2**earlier, len(closed.ids) // 2)]
        }

    def _by_suspicion(self, closed: TrialClosed) -> list[str]:
        if closed.trial not in self._blamed:
            objective, beliefs = self._state.objective, self._screen.beliefs(closed.ids)
            vetoes = {"critical": objective.critical, "auxiliary": objective.auxiliary}
            dimensions = vetoes.get(closed.decision.cause, [])
            scores = [self._screen.losses(closed.ids, name)[1] for name in dimensions]
            signs = np.max(scores, axis=0) if scores else -beliefs.mean / beliefs.sd
            ranked = np.argsort(-signs - SURE_LOSS * beliefs.risk)
            self._blamed[closed.trial] = [closed.ids[at] for at in ranked]
        return self._blamed[closed.trial]
