"""A rule plans a test, decides it, and verifies it later. No I/O.

A stored plan names its rule, so a rule never changes: a better one gets a new name.
"""

import math
import random
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evolve.events.records import Decision, Look, Plan, RuleName
from evolve.proof import fitness
from evolve.proof.boundary import Prior, crossing_chance
from evolve.proof.gate import Evidence, Gate
from evolve.proof.plans import Sizes, alpha_after, even_draws

# Stored boundaries are rounded, and so is the grid on which they are checked.
ALPHA_SLACK = 1.02


@dataclass(frozen=True)
class Question:
    """Is the policy with the hash `after` better than `before`, over these seeds?

    A test may go on to `spare` seeds, and begins with those that are not `looked_at`. Earlier
    `looks` at the holdout and `retries` have each had a chance to be lucky, so it gets less alpha.
    `prior` says when to give up, and never biases the answer.
    """

    before: str
    after: str
    seeds: Sequence[str]
    pairs: int
    sizes: Sizes
    sections: Sequence[str] = ()
    retries: int = 0
    looks: int = 0
    margin: float = 0.0
    spare: Sequence[str] = ()
    looked_at: Container[str] = ()
    on_holdout: bool = False
    one_pass: bool = False
    prior: Prior = field(default_factory=Prior)

    @property
    def alpha(self) -> float:
        return alpha_after(self.looks, self.sizes.alpha) / (1 + self.retries)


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
            **{"exposure": question.sizes.exposure} | self._design(question, rng),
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

    def fault_in(self, plan: Plan) -> str | None:
        """Why a stored plan would not hold its error rate."""
        return None

    def _design(self, question: Question, rng: random.Random) -> dict[str, Any]:
        seeds = even_draws(question.seeds, question.pairs, rng)
        return {"seeds": seeds, "weights": [1.0] * question.pairs}


class Sequential(Rule[Decision]):
    """A group sequential test, which also applies the gate at each look."""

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
                reason = f"{gained}, which is more than luck explains."
                return evidence.decision("gain", reason, **figures)
            if last:
                reason = f"{gained}, but {concern.words}."
                return evidence.decision(concern.cause, reason, **figures)
        if not last and z >= look.quit:
            return None
        uncharged = fitness.z_score(evidence.gains - plan.margin)
        if charges.cost and uncharged >= (look.keep or look.quit):
            return charges.outweigh()
        reason = f"{gained}{evidence.doubt_in_words}."
        return evidence.decision("no_gain", reason, **figures)


class Coin(Rule[Decision]):
    def decide(self, evidence: Evidence) -> Decision | None:
        if len(evidence.measured) < len(evidence.plan.seeds):
            return None
        heads = evidence.plan.rng % 2 == 1
        reason = f"The coin came up {'heads' if heads else 'tails'}; the scores had no say."
        return evidence.decision("coin", reason, keep=heads)


COIN = Coin("coin", "a coin flip")
