"""The one test of a search: its best candidate against the champion, on unseen seeds. No I/O.

It gives two answers. Keeping asks whether the candidate is better on the seeds of the test, and
counts pairs. `confirmed` asks whether it is better on new seeds, and counts the holdout's seeds.
"""

import random
from dataclasses import replace
from typing import Any

from evolve.events.records import Decision, Finding, Look
from evolve.proof import fitness, luck, statistics
from evolve.proof.boundary import plan_looks
from evolve.proof.gate import Evidence, Gate
from evolve.proof.holdout import HOLDOUT
from evolve.proof.plans import even_draws
from evolve.proof.rules import Question, Sequential

# With fewer pairs than this that moved at all, a z is too coarse, and an exact test must agree.
FEWEST_MOVES_FOR_A_Z = 10
# The holdout's seeds must agree at this share of alpha for a test to end early.
EARLY_SHARE_OF_ALPHA = 0.2
NEARLY_WHOLE = 0.8
# The search found the candidate better, so it is still the better bet unless its z is below this.
LEVEL_ENOUGH = -0.5
# However clear the gain, so many holdout seeds are run first, to show a kind of case that it hurts.
FEWEST_SEEDS_SEEN = 60
# A faint sign of harm keeps a test going. At its end there is no second chance, so it takes more.
LAST_GATE = Gate(suspect=1.645, few_gaps=0.04)


class FinalTest(Sequential):
    def _design(self, question: Question, rng: random.Random) -> dict[str, Any]:
        """Plan shuffled passes over the seeds.

        If scores repeat, spare seeds follow the one pass.
        """
        sizes, count, one_pass = question.sizes, len(question.seeds), question.one_pass
        pairs = min(question.pairs, sizes.most_pairs(count, one_pass))
        seeds = even_draws(question.seeds, max(pairs, count), rng)
        seeds[:count] = sorted(seeds[:count], key=question.looked_at.__contains__)
        del seeds[pairs:]
        held = len(seeds) * question.on_holdout
        if one_pass:
            seeds += rng.sample(
                question.spare, min(len(question.spare), question.pairs - len(seeds))
            )
        least = min(max(sizes.least_pairs, min(count, held, FEWEST_SEEDS_SEEN)), len(seeds))
        return {
            "seeds": seeds,
            "weights": [1.0] * len(seeds),
            "looks": plan_looks(least, len(seeds), question.alpha, question.prior),
            "exposure": min(sizes.exposure, len(set(seeds))) if one_pass else sizes.exposure,
            "holdout_pairs": held,
            "one_pass": one_pass,
        }

    def cut_short(self, evidence: Evidence, reason: str) -> Decision:
        """Decide a test that the budget ended.

        If it was nearly complete, its last look is taken now.
        """
        plan, count = evidence.plan, len(evidence.measured)
        first = next(look.pairs for look in plan.looks if look.keep is not None)
        if count < max(first, NEARLY_WHOLE * len(plan.seeds)):
            return super().cut_short(evidence, reason)
        last = plan.looks[-1].model_copy(update={"pairs": count})
        shortened = replace(evidence, plan=plan.model_copy(update={"looks": [last]}))
        return self._at_look(shortened, last) or super().cut_short(evidence, reason)

    def finding(self, evidence: Evidence) -> Finding:
        """What the pairs on the holdout say by themselves."""
        held = replace(evidence, measured=evidence.measured[: evidence.plan.holdout_pairs])
        return HOLDOUT.decide(held).model_copy(update={"alpha": evidence.plan.alpha})

    def leads(self, evidence: Evidence, decision: Decision) -> bool:
        """Whether a candidate that was not kept is still the better bet, with no sign of harm."""
        if decision.cause not in ("no_gain", "stopped") or not (evidence.gains > 0).any():
            return False
        harmed = (
            any(concern.cause == "critical" for concern in LAST_GATE.concerns(evidence))
            or _new_failure(evidence)
            or self._harm_on_the_holdout(evidence)
            or self.gate.charges(evidence).collapse()
        )
        return not harmed and fitness.z_score(self.net_gains(evidence)) >= LEVEL_ENOUGH

    def net_gains(self, evidence: Evidence) -> fitness.Floats:
        return evidence.gains - evidence.plan.margin - self.gate.charges(evidence).cost

    def _at_look(self, evidence: Evidence, look: Look) -> Decision | None:
        last = look == evidence.plan.looks[-1]
        decision = Sequential._at_look(
            replace(self, gate=LAST_GATE) if last else self, evidence, look
        )
        if decision and decision.keep:
            if harm := _new_failure(evidence) or self._harm_on_the_holdout(evidence):
                decision = harm
            elif _exact_p_value(evidence, decision.penalty) > evidence.plan.alpha:
                decision = luck.too_few_seeds(evidence) if last else None
            elif not last and self._may_confirm_later(evidence):
                decision = None
        per_seed = evidence.plan.one_pass or luck.repeats_itself(evidence)
        return decision and luck.with_open_interval(decision, evidence, per_seed)

    def _harm_on_the_holdout(self, evidence: Evidence) -> Decision | None:
        """A rejection if the holdout's pairs show harm, whatever the gains on spare seeds."""
        if not 0 < evidence.plan.holdout_pairs < len(evidence.measured):
            return None
        found = self.finding(evidence)
        return evidence.decision("no_gain", found.reason) if found.verdict == "reverted" else None

    def _may_confirm_later(self, evidence: Evidence) -> bool:
        if len(evidence.measured) >= evidence.plan.holdout_pairs:
            return False
        p = self.finding(evidence).p
        return p is None or p > EARLY_SHARE_OF_ALPHA * evidence.plan.alpha


def _exact_p_value(evidence: Evidence, cost: float) -> float:
    """An exact p-value where the normal approximation is unsafe, and otherwise 0."""
    repeated = len({pair.seed for pair in evidence.pairs}) < len(evidence.pairs)
    few = (evidence.gains != 0).sum() < FEWEST_MOVES_FOR_A_Z
    if luck.repeats_itself(evidence) or (evidence.plan.one_pass and (few or repeated)):
        return luck.p_value(evidence, cost)
    return statistics.sign_flip_test(evidence.gains) if few else 0.0


def _new_failure(evidence: Evidence) -> Decision | None:
    """A veto for a new critical failure that no other seed offsets, where scores repeat."""
    pairs, objective = evidence.pairs, evidence.objective
    harms = fitness.critical_regressions(pairs, objective) if evidence.plan.one_pass else {}
    for name, harm in harms.items():
        moves, best = fitness.changes(pairs, objective.reader(name)), objective.rubric[name].best
        new = sum(change < 0 and (pair.before or {})[name] == best for pair, change in moves)
        if new and harm.mean() > 0 and not any(change > 0 for _, change in moves):
            reason = f"The safety check {name} failed on {new} cases that it had passed."
            return evidence.decision("critical", reason)
    return None


FINAL = FinalTest("final", "a sequential test, which stays valid when it stops early")
