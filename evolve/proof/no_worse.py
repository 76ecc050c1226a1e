"""The non-inferiority test of `trim`: does a shorter prompt lose less than the tolerance? No I/O.

There is one proof, in two parts. The search seeds come first, and may only end it, so that a prompt
which is bound to fail leaves the holdout unseen. The verdict is on both parts together.
"""

import math
import random
from dataclasses import replace
from typing import Any

from evolve.events.records import Decision, Estimate, Finding, Look, Plan
from evolve.proof import fitness
from evolve.proof.boundary import NORMAL
from evolve.proof.difference import Difference
from evolve.proof.gate import Concern, Evidence, Gate
from evolve.proof.holdout import HOLDOUT, Holdout
from evolve.proof.rules import Question, Rule
from evolve.proof.two_sided import safety_concerns

FIRST_LOOK, LOOK_GROWTH = 16, 1.5
# The first part ends at a loss that is this clear, or that is this share of the tolerance at last.
CLEAR_Z, HOPELESS_SHARE = 2.6, 0.65
# A trim has no gain to weigh against a false alarm, so its thresholds for harm are higher.
_GATE = Gate(suspect=1.65, veto=2.6)


def pairs_to_prove(tolerance: float, variance: float, step: float, z: float, power: float) -> float:
    """The sample size if nothing is lost.

    `z` is the critical value, and `power` the z of the power.
    """
    return ((z + power) ** 2 * variance + z**2 * tolerance * step) / tolerance**2


def provable_tolerance(pairs: int, variance: float, step: float, z: float, power: float) -> float:
    """The inverse of `pairs_to_prove`."""
    unmet = z**2 * step / (2 * pairs)
    return unmet + math.sqrt(unmet**2 + (z + power) ** 2 * variance / pairs)


def difference_of(evidence: Evidence) -> Difference:
    return Difference(evidence.measured, evidence.objective, evidence.plan.tolerance)


def estimate_of(evidence: Evidence) -> Estimate | None:
    return difference_of(evidence).estimate(NORMAL.inv_cdf(1 - evidence.plan.alpha))


class FirstPart(Rule[Decision]):
    def decide(self, evidence: Evidence) -> Decision | None:
        count, looks = len(evidence.measured), evidence.plan.looks
        if all(look.pairs != count for look in looks):
            return None
        found = self._at_look(evidence, last=count == looks[-1].pairs)
        return found and found.model_copy(update={"estimate": estimate_of(evidence)})

    def _design(self, question: Question, rng: random.Random) -> dict[str, Any]:
        early = (round(FIRST_LOOK * LOOK_GROWTH**step) for step in range(30))
        counts = [*(count for count in early if count < 0.9 * question.pairs), question.pairs]
        looks = [Look(pairs=count, keep=None, quit=-CLEAR_Z) for count in counts]
        return super()._design(question, rng) | {"looks": looks}

    def _at_look(self, evidence: Evidence, last: bool) -> Decision | None:
        if flaw := self.gate.flaw(evidence, settled=last):
            return flaw
        difference, charges = difference_of(evidence), self.gate.charges(evidence)
        for concern in _concerns(evidence, self.gate):
            if concern.final:
                return evidence.decision(concern.cause, _because(concern))
        if not len(difference.gains.values):
            return None
        loss, tolerance = -difference.gains.mean, difference.tolerance
        clear = difference.losses.sure_floor(CLEAR_Z) and loss >= HOPELESS_SHARE * tolerance
        if clear or (last and loss >= HOPELESS_SHARE * tolerance):
            fell = f"the score fell by {evidence.objective.amount_in_words(loss)}"
            return evidence.decision("loss", f"With the shorter prompt {fell} on tuning cases.")
        if not last:
            return None
        if charges.collapse() or loss + charges.cost >= HOPELESS_SHARE * tolerance:
            reason = f"With the shorter prompt {', '.join(charges.losses)} got too much worse."
            return evidence.decision("auxiliary", reason, penalty=charges.cost)
        reason = "On tuning cases the shorter prompt did about as well."
        return evidence.decision("equivalent", reason, keep=True)


class BothParts(Holdout):
    """The test over the pairs of the first part and those of the holdout together."""

    def decide(self, evidence: Evidence) -> Finding:
        plan = evidence.plan.model_copy(update={"weights": [1.0] * len(evidence.measured)})
        whole = replace(evidence, plan=plan)
        unseen = replace(whole, measured=[p for p in whole.measured if p[0].purpose == "holdout"])
        objection = self._objection(whole, unseen, plan)
        allowed = evidence.objective.amount_in_words(plan.tolerance or 0.0)
        proved = f"A test showed that the shorter prompt loses less than {allowed}."
        verdict = "unchanged" if objection else "confirmed"
        found = {"verdict": verdict, "reason": objection or proved, "p": None}
        return HOLDOUT.decide(unseen).model_copy(update=found)

    def _objection(self, whole: Evidence, unseen: Evidence, plan: Plan) -> str | None:
        alone, tolerance = difference_of(unseen), plan.tolerance or 0.0
        amount = whole.objective.amount_in_words
        complete = self.gate.complete(unseen.pairs, whole.objective)
        if not len(alone.moves.values) or complete < len(plan.seeds) * 2 / 3:
            return f"Only {complete} of {len(plan.seeds)} tries on unseen cases were fully scored."
        final = (concern for concern in _concerns(unseen, self.gate) if concern.final)
        if concern := next(final, None) or next(iter(_concerns(whole, self.gate)), None):
            return _because(concern)
        # Check the holdout alone too: good results on search seeds must not hide a loss there.
        loss = -alone.gains.mean
        if loss > tolerance or (alone.losses.sure_floor(CLEAR_Z) and loss > tolerance / 2):
            return f"With the shorter prompt the score fell by {amount(loss)} on unseen cases."
        found, charges = estimate_of(whole), self.gate.charges(whole)
        if not found or found.low is None:
            return "One case is too few for a proof."
        if found.low <= -tolerance:
            return (
                f"The shorter prompt could lose up to {amount(-found.low)}, "
                f"and only {amount(tolerance)} may be lost."
            )
        if charges.collapse() or found.low - charges.cost <= -tolerance:
            return f"With the shorter prompt {', '.join(charges.losses)} got too much worse."
        return None


def _concerns(evidence: Evidence, gate: Gate) -> list[Concern]:
    """The signs of harm. A plan with no `exposure` is one pass of a deterministic audit."""
    difference = difference_of(evidence)
    found = list(safety_concerns(evidence, difference, gate))
    for name in () if evidence.plan.exposure else evidence.objective.critical:
        harms = difference.harms(name)
        if harms.sum() > 0:
            words = (
                f"the safety check {name} got worse on {(harms > 0).sum()} of {len(harms)} cases"
            )
            found.append(Concern("critical", words, final=fitness.z_score(harms) >= 1))
    return found


def _because(concern: Concern) -> str:
    return f"With the shorter prompt {concern.words}."


FIRST_PART = FirstPart("trim", "a test that only ends a proof early, if it is bound to fail", _GATE)
BOTH_PARTS = BothParts("trim-holdout", "one test over the search seeds and the holdout", _GATE)
