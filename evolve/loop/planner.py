"""Puts an arm's questions to the rules, which plan the tests."""

import math
import random
from collections.abc import Sequence
from itertools import takewhile

from evolve.events.records import Changed, Decision, Member, Plan, TrialOpened
from evolve.loop.state import ArmState
from evolve.proof.boundary import Prior
from evolve.proof.fitness import Floats
from evolve.proof.holdout import HOLDOUT
from evolve.proof.rules import BY_SEED, SEQUENTIAL, Question, Rule

# Budget that the search leaves unused goes to the holdout, up to this multiple of its reserve.
HOLDOUT_STRETCH = 2
# A test is long enough to find the expected gain with the power that this z gives, about 75%.
POWER_Z = 0.7


class Planner:
    def __init__(self, state: ArmState, rng: random.Random) -> None:
        self._state, self._sizes, self._rng = state, state.setup.sizes, rng

    def pairs_for(self, gain: float) -> int:
        """The horizon at which a gain of so many SDs a pair is likely to be kept."""
        to_prove = ((self._sizes.level + POWER_Z) / gain) ** 2
        return math.ceil(max(to_prove, self.pairs_to_clear(), 2 * self._sizes.least_pairs))

    def pairs_to_clear(self) -> float:
        """The pairs in which harm is likely to be ruled out, for all the critical noise."""
        blur = math.sqrt(2) * self._state.pool.screen.critical_noise / SEQUENTIAL.gate.blind_spot
        return ((self._sizes.level + 2 * POWER_Z) * blur) ** 2

    def one_pass(self, members: Sequence[Member], retries: int = 0) -> TrialOpened | None:
        """With no noise a pass over every seed decides, unless they are too many for that."""
        state, sizes = self._state, self._sizes
        most = max(state.room // 6, min(sizes.least_pairs, state.room // 2))
        if state.noiseless and sizes.exact_pairs <= most:
            pairs = sizes.search_seeds * sizes.replicates
            return self.trial(BY_SEED, members, pairs, retries=retries)
        return None

    def trial(
        self,
        rule: Rule[Decision],
        members: Sequence[Member],
        pairs: int,
        prior: Prior | None = None,
        chances: Floats | None = None,
        retries: int = 0,
    ) -> TrialOpened:
        state, names = self._state, [member.id for member in members]
        before, after = state.sides(names)
        question = Question(
            before.hash,
            after.hash,
            state.setup.search,
            pairs,
            self._sizes,
            sections=[self._section(name) for name in names],
            retries=retries + max((state.setup.cut_short.get(n, 0) for n in names), default=0),
            margin=state.contract.promotion.margin,
            chances=chances,
            prior=prior or Prior(),
        )
        return TrialOpened(
            trial=len(state.verdicts) + 1,
            mutation=names[0] if len(names) == 1 else None,
            members=list(members),
            plan=rule.plan(question, self._rng),
        )

    def retries(self) -> int:
        """The tests since the last KEEP that had their chance to show a gain."""
        since = takewhile(lambda closed: not closed.decision.keep, reversed(self._state.verdicts))
        return sum(closed.decision.cause == "no_gain" for closed in since)

    def holdout(self) -> Plan:
        state, left = self._state, self._state.budget.outlook()[0]
        seeds = [seed.id for seed in state.setup.workspace.seeds.holdout]
        wanted = state.holdout_pairs(HOLDOUT_STRETCH * (state.budget.rollouts + left))
        pairs = min(left // 2, len(seeds) if state.noiseless else max(wanted, len(seeds)))
        question = Question(
            state.setup.checked.hash, state.champion.hash, seeds, pairs, self._sizes
        )
        return HOLDOUT.plan(question, self._rng)

    def _section(self, name: str) -> str:
        if isinstance(subject := self._state.setup.subject, Changed):
            return f"{subject.surface}.{subject.section}"
        return (subject or self._state.pool.candidates[name].proposed).mutation.label
