"""Puts an arm's questions to the rules, which plan the tests."""

import math
import random

from evolve.events.records import Changed, Decision, Plan, TrialOpened
from evolve.loop.state import ArmState
from evolve.selection.boundary import Prior
from evolve.selection.holdout import HOLDOUT
from evolve.selection.rules import EXACT, SEQUENTIAL, Question, Rule

# Budget that the search leaves unused goes to the holdout, up to this multiple of its reserve.
HOLDOUT_STRETCH = 2
# A test is long enough to find the expected gain with the power that this z gives, about 75%.
POWER_Z = 0.7


class Planner:
    def __init__(self, state: ArmState, rng: random.Random) -> None:
        self._state, self._sizes, self._rng = state, state.setup.sizes, rng

    def pairs_for(self, gain: float) -> int:
        """The horizon at which a gain of so many SDs a pair is likely to be kept."""
        sizes = self._sizes
        blur = math.sqrt(2) * self._state.pool.screen.critical_noise / SEQUENTIAL.gate.blind_spot
        to_prove = ((sizes.level + POWER_Z) / gain) ** 2
        to_clear = ((sizes.level + 2 * POWER_Z) * blur) ** 2
        return math.ceil(max(to_prove, to_clear, 2 * sizes.least_pairs))

    def exact(self, name: str | None) -> TrialOpened | None:
        """With no noise a pass over every seed decides, unless they are too many for that."""
        state, sizes = self._state, self._sizes
        most = max(state.room // 6, min(sizes.least_pairs, state.room // 2))
        if state.noiseless and sizes.exact_pairs <= most:
            return self.trial(EXACT, name, sizes.search_seeds * sizes.replicates)
        return None

    def trial(
        self, rule: Rule[Decision], name: str | None, pairs: int, prior: Prior | None = None
    ) -> TrialOpened:
        state, seeds = self._state, self._state.setup.search
        before, after = state.sides([name] if name else [])
        question = Question(
            before.hash,
            after.hash,
            seeds,
            pairs,
            self._sizes,
            section=self._section(name),
            margin=state.contract.promotion.margin,
            chances=state.pool.screen.stats.testing_chances(seeds),
            prior=prior or Prior(),
        )
        plan = rule.plan(question, self._rng)
        return TrialOpened(trial=len(state.verdicts) + 1, mutation=name, plan=plan)

    def holdout(self) -> Plan:
        state, left = self._state, self._state.budget.outlook()[0]
        seeds = [seed.id for seed in state.setup.workspace.seeds.holdout]
        wanted = state.holdout_pairs(HOLDOUT_STRETCH * (state.budget.rollouts + left))
        pairs = min(left // 2, len(seeds) if state.noiseless else max(wanted, len(seeds)))
        question = Question(state.setup.start.hash, state.champion.hash, seeds, pairs, self._sizes)
        return HOLDOUT.plan(question, self._rng)

    def _section(self, name: str | None) -> str:
        if isinstance(subject := self._state.setup.subject, Changed):
            return f"{subject.surface}.{subject.section}"
        return (
            (subject or self._state.pool.candidates[name].proposed).mutation.label if name else ""
        )
