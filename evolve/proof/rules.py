"""A rule plans a test, decides it, and verifies it later. No I/O.

A stored plan names its rule, so a rule never changes: a better one gets a new name.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evolve.events.records import Decision, Look, Plan, RuleName
from evolve.proof import fitness, luck, statistics
from evolve.proof.boundary import Prior, crossing_chance, plan_looks
from evolve.proof.fitness import Floats
from evolve.proof.gate import Evidence, Gate
from evolve.proof.plans import MOST_RECHECKS, Sizes, even_draws, weighted_draws

# Stored boundaries are rounded, and so is the grid on which they are checked.
ALPHA_SLACK = 1.02


@dataclass(frozen=True)
class Question:
    """Is the policy with the hash `after` better than `before`, over these seeds?

    `chances` (how often to draw each seed) and `prior` save pairs, and never bias the answer.
    """

    before: str
    after: str
    seeds: Sequence[str]
    pairs: int
    sizes: Sizes
    sections: Sequence[str] = ()
    retries: int = 0
    margin: float = 0.0
    chances: Floats | None = None
    prior: Prior = field(default_factory=Prior)

    @property
    def alpha(self) -> float:
        """Each of the `retries` has had its own chance to be lucky, so the next gets less."""
        return self.sizes.alpha / (1 + self.retries)


@dataclass(frozen=True)
class Rule[Verdict]:
    name: RuleName
    description: str
    gate: Gate = field(default_factory=Gate)

    def plan(self, question: Question, rng: random.Random) -> Plan:
        return Plan(
            rule=self.name,
            before=question.before,
            after=question.after,
            section=question.sections[0] if len(question.sections) == 1 else "",
            sections=list(question.sections) if len(question.sections) > 1 else [],
            alpha=question.alpha,
            margin=question.margin,
            exposure=question.sizes.exposure,
            **self._design(question, rng),
            rng=rng.getrandbits(32),
        )

    def decide(self, evidence: Evidence) -> Verdict | None:
        """The verdict after exactly these pairs, or None if the test goes on."""
        raise NotImplementedError

    def first_verdict(self, evidence: Evidence, undecided: int = 0) -> Verdict | None:
        """The verdict as the pairs came in. The first `undecided` are known to give none."""
        counts = range(undecided + 1, len(evidence.measured) + 1)
        stages = (replace(evidence, measured=evidence.measured[:count]) for count in counts)
        return next(filter(None, map(self.decide, stages)), None)

    def cut_short(self, evidence: Evidence, reason: str) -> Decision:
        """The verdict when the budget ends before the plan does."""
        return evidence.decision("stopped", reason)

    def extra_seeds(self, evidence: Evidence) -> list[str]:
        """Seeds to run once the planned pairs are in."""
        return []

    def fault_in(self, plan: Plan) -> str | None:
        """Why a stored plan would not hold its error rate."""
        return None

    def _design(self, question: Question, rng: random.Random) -> dict[str, Any]:
        seeds = even_draws(question.seeds, question.pairs, rng)
        return {"seeds": seeds, "weights": [1.0] * question.pairs}


class Sequential(Rule[Decision]):
    def _design(self, question: Question, rng: random.Random) -> dict[str, Any]:
        seeds, sizes, pairs = question.seeds, question.sizes, question.pairs
        even = np.full(len(seeds), 1 / len(seeds))
        chances = even if question.chances is None else question.chances
        drawn, weights = weighted_draws(chances, sizes.least_pairs, pairs, sizes.replicates, rng)
        return {
            "seeds": [seeds[i] for i in drawn],
            "weights": [round(weight, 5) for weight in weights],
            "looks": plan_looks(sizes.least_pairs, pairs, question.alpha, question.prior),
        }

    def decide(self, evidence: Evidence) -> Decision | None:
        count = len(evidence.measured)
        look = next((look for look in evidence.plan.looks if look.pairs == count), None)
        return self._at_look(evidence, look) if look else None

    def fault_in(self, plan: Plan) -> str | None:
        keeps = [math.inf if look.keep is None else look.keep for look in plan.looks]
        counts, quits = [look.pairs for look in plan.looks], [look.quit for look in plan.looks]
        error = crossing_chance(counts, keeps, quits)
        sound = error <= plan.alpha * ALPHA_SLACK
        return None if sound else f"its boundary errs {error:.1%} of the time"

    def _at_look(self, evidence: Evidence, look: Look) -> Decision | None:
        plan, gained = evidence.plan, evidence.gain_in_words
        last = look.pairs == plan.looks[-1].pairs
        if flaw := self.gate.flaw(evidence, settled=look.keep is not None):
            return flaw
        concern = max(self.gate.concerns(evidence), key=lambda each: each.final, default=None)
        if concern and concern.final:
            reason = f"{concern.words[0].upper()}{concern.words[1:]}."
            return evidence.decision(concern.cause, reason)
        charges = self.gate.charges(evidence)
        if look.keep is not None and (collapse := charges.collapse()):
            return collapse

        z = fitness.z_score(evidence.gains - plan.margin - charges.cost)
        figures = {"z": z, "needed": look.keep, "penalty": charges.cost}
        if look.keep is not None and z >= look.keep:
            if not concern:
                proof = f"more than luck explains (z = {z:.2f}, needed {look.keep:.2f})"
                return evidence.decision("gain", f"{gained}, {proof}.", **figures)
            if last:
                reason = f"{gained}, but {concern.words}."
                return evidence.decision(concern.cause, reason, **figures)
        if not last and z >= look.quit:
            return None
        uncharged = fitness.z_score(evidence.gains - plan.margin)
        if charges.cost and uncharged >= (look.keep or look.quit):
            return charges.outweigh()
        bar = f"the margin of {plan.margin:g}" if plan.margin else "luck"
        ending = "at the end of its test" if last else "and more pairs were unlikely to change that"
        reason = f"{gained}: not clear of {bar} (z = {z:.2f}) {ending}."
        return evidence.decision("no_gain", reason, **figures)


class Exact(Rule[Decision]):
    """With no noise, one pass over every seed gives the gain on those seeds."""

    def decide(self, evidence: Evidence) -> Decision | None:
        plan, pairs, gained = evidence.plan, evidence.pairs, evidence.gain_in_words
        if len(evidence.measured) < len(plan.seeds):
            return None
        first: dict[tuple[str, str], dict[str, float] | None] = {}
        for rollout in (rollout for both in evidence.measured for rollout in both):
            earlier = first.setdefault((rollout.policy, rollout.seed), rollout.scores)
            if rollout.gap or earlier != rollout.scores:
                reason = "A rollout did not repeat, so one pass cannot decide."
                return evidence.decision("noise", reason)
        if flaw := self.gate.flaw(evidence, settled=True):
            return flaw
        if self.gate.complete(pairs, evidence.objective) < len(pairs):
            reason = "The goal or a critical dimension went unmeasured."
            return evidence.decision("incomplete", reason)
        for name, harm in fitness.critical_regressions(pairs, evidence.objective).items():
            if harm.mean() > 0:
                seen = f"worse in {(harm > 0).sum()} of {len(harm)} pairs"
                return evidence.decision("critical", f"The critical dimension {name} got {seen}.")
        charges, gain = self.gate.charges(evidence), float(evidence.gains.mean())
        bar = plan.margin + math.sqrt(np.finfo(float).eps) * float(np.abs(evidence.gains).max())
        if gain <= bar:
            return evidence.decision("no_gain", f"{gained}, with no noise: too little.")
        if collapse := charges.collapse():
            return collapse
        if gain - charges.cost <= bar:
            return charges.outweigh()
        if len(evidence.measured) < len(plan.seeds) + len(self.extra_seeds(evidence)):
            return None
        reason = f"{gained}, over every seed, and each repeat gave the same scores."
        return evidence.decision("gain", reason, penalty=charges.cost)

    def extra_seeds(self, evidence: Evidence) -> list[str]:
        """To see that what changed changes every time."""
        return _rechecks(evidence)


class Coin(Rule[Decision]):
    def decide(self, evidence: Evidence) -> Decision | None:
        if len(evidence.measured) < len(evidence.plan.seeds):
            return None
        heads = evidence.plan.rng % 2 == 1
        reason = f"The coin came up {'heads' if heads else 'tails'}; the scores had no say."
        return evidence.decision("coin", reason, keep=heads)


class SeedAwareSequential(Sequential):
    """Where repeats give the same scores they add nothing, so the seeds must agree as well."""

    def _at_look(self, evidence: Evidence, look: Look) -> Decision | None:
        decision = super()._at_look(evidence, look)
        if decision and decision.cause == "no_gain" and evidence.gains.sum() < 0:
            reason = f"{evidence.gain_in_words}, so its test was given up."
            decision = decision.model_copy(update={"reason": reason})
        if not decision or not luck.repeats_itself(evidence):
            return decision and luck.with_open_interval(decision, evidence, per_seed=False)
        if decision.keep and (p := luck.p_value(evidence)) > evidence.plan.alpha:
            # More pairs may yet bring new seeds, or show that the matches were chance.
            unseen = set(evidence.plan.seeds) - {pair.seed for pair in evidence.pairs}
            if look != evidence.plan.looks[-1] and (unseen or luck.differing(evidence)):
                return None
            decision = _too_few_seeds(evidence, p)
        return luck.with_open_interval(decision, evidence, per_seed=True)


class BySeed(Rule[Decision]):
    """With no noise one pass tells all. Which seeds flip is still luck, so the seed is the unit."""

    def decide(self, evidence: Evidence) -> Decision | None:
        planned = len(evidence.plan.seeds)
        if len(evidence.measured) != planned + len(self.extra_seeds(evidence)):
            return None
        first_pass = replace(evidence, measured=evidence.measured[:planned])
        decision = self._after_pass(first_pass)
        if len(evidence.measured) > planned and luck.differing(evidence) >= luck.DIFFERING_IS_NOISE:
            reason = "Rollouts did not repeat, so one pass cannot decide."
            decision = first_pass.decision("noise", reason)
        decision = luck.with_open_interval(decision, first_pass, per_seed=True)
        return decision.model_copy(update={"pairs": len(evidence.measured)})

    def extra_seeds(self, evidence: Evidence) -> list[str]:
        """A gain that falls short is run again: if the audit is noisy after all, it is retested."""
        first_pass = replace(evidence, measured=evidence.measured[: len(evidence.plan.seeds)])
        if len(first_pass.measured) < len(evidence.plan.seeds) or first_pass.gains.sum() <= 0:
            return []
        return _rechecks(first_pass) if self._after_pass(first_pass).cause == "no_gain" else []

    def _after_pass(self, evidence: Evidence) -> Decision:
        gained, objective = evidence.gain_in_words, evidence.objective
        if flaw := self.gate.flaw(evidence, settled=True):
            return flaw
        for name, harm in fitness.critical_regressions(evidence.pairs, objective).items():
            best, moves = (
                objective.rubric[name].best,
                fitness.changes(evidence.pairs, objective.reader(name)),
            )
            new = sum(change < 0 and (pair.before or {})[name] == best for pair, change in moves)
            if new and harm.mean() > 0:
                reason = f"The critical dimension {name} failed in {new} pairs where it had not."
                return evidence.decision("critical", reason)
        for concern in self.gate.concerns(evidence):
            return evidence.decision(concern.cause, f"{gained}, but {concern.words}.")
        charges = self.gate.charges(evidence)
        if collapse := charges.collapse():
            return collapse
        if (p := luck.p_value(evidence)) > evidence.plan.alpha:
            return _too_few_seeds(evidence, p)
        if (p := luck.p_value(evidence, charges.cost)) > evidence.plan.alpha:
            return charges.outweigh()
        reason = f"{gained}, on more seeds than luck explains (p = {p:.2g})."
        return evidence.decision("gain", reason, penalty=charges.cost)

    def plan(self, question: Question, rng: random.Random) -> Plan:
        # Repeats would expose nothing new.
        return super().plan(question, rng).model_copy(update={"exposure": 0})


def _too_few_seeds(evidence: Evidence, p: float) -> Decision:
    moves = statistics.by_seed(fitness.changes(evidence.pairs, evidence.objective.value))
    seeds = f"{(moves > 0).sum()} of {len(moves)} seeds got better and {(moves < 0).sum()} worse"
    bar = f"the margin of {evidence.plan.margin:g}" if evidence.plan.margin else "luck"
    doubt = f": not clear of {bar} (p = {p:.2g})" if moves.sum() > 0 else ""
    reason = f"{evidence.gain_in_words}. Scores repeat, and {seeds}{doubt}."
    return evidence.decision("no_gain", reason)


def _rechecks(evidence: Evidence) -> list[str]:
    planned = evidence.pairs[: len(evidence.plan.seeds)]
    changes = fitness.changes(planned, evidence.objective.value)
    moved = dict.fromkeys(pair.seed for pair, change in changes if change)
    return (list(moved) * 2)[:MOST_RECHECKS]


SEQUENTIAL = SeedAwareSequential(
    "sequential-2", "a sequential test, which stays valid when it stops early"
)
BY_SEED = BySeed("by-seed", "one pass that counts each seed once, as the audit showed no noise")
COIN = Coin("coin", "a coin flip")
# These took repeats for fresh evidence. They plan no more tests, and still decide stored ones.
_RETIRED = (
    Sequential("sequential", SEQUENTIAL.description, Gate(champion_gaps_count=True)),
    Exact(
        "exact",
        "one pass over every search seed, as the audit showed no noise",
        Gate(noise_allowance=0, champion_gaps_count=True),
    ),
)
RULES: dict[str, Rule[Decision]] = {r.name: r for r in (SEQUENTIAL, BY_SEED, COIN, *_RETIRED)}
