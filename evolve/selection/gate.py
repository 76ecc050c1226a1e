"""Keep or reject one change, from its plan and its fresh pairs alone. No I/O."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evolve.events.records import Cause, Decision, Estimate, Look, Plan, Rollout
from evolve.selection import fitness
from evolve.selection.boundary import NORMAL
from evolve.selection.fitness import Floats, Objective, Pair

MOST_INCOMPLETE = 1 / 3
# Signs of harm at SUSPECT put off a KEEP until more pairs clear them; at VETO they end the test.
SUSPECT = 1.35
VETO = 2.5
# However noisy a critical dimension is, a KEEP must rule out harm in this share of rollouts.
BLIND_SPOT = 0.15
MOST_RECHECKS = 6

Measured = tuple[Rollout, Rollout]


class Doubt(NamedTuple):
    cause: Cause
    words: str
    final: bool = False


@dataclass(frozen=True)
class Evidence:
    """The first pairs of a plan, each as (champion, candidate)."""

    plan: Plan
    measured: Sequence[Measured]
    objective: Objective
    epoch: str

    @cached_property
    def pairs(self) -> list[Pair]:
        return [
            Pair(before.seed, weight, before.scores, after.scores)
            for (before, after), weight in zip(self.measured, self.plan.weights, strict=False)
        ]

    @cached_property
    def gains(self) -> Floats:
        return fitness.weighted(fitness.charged_changes(self.pairs, self.objective.value))

    @cached_property
    def complete(self) -> int:
        whole = self.objective.complete
        return sum(whole(pair.before) and whole(pair.after) for pair in self.pairs)

    @property
    def foreign(self) -> bool:
        planned = (self.epoch, self.epoch, self.plan.before, self.plan.after)
        return any((b.epoch, a.epoch, b.policy, a.policy) != planned for b, a in self.measured)

    @property
    def reached(self) -> bool:
        return any(a.scores and self.plan.section not in a.unreached for _, a in self.measured)

    def decision(self, cause: Cause, reason: str, **figures: float | None) -> Decision:
        estimate = None
        if len(self.gains):
            gain = float(self.gains.mean())
            error = 0.0 if self.plan.rule == "exact" else fitness.standard_error(self.gains)
            half = NORMAL.inv_cdf(1 - self.plan.alpha) * error
            estimate = Estimate(gain=gain, low=gain - half, high=gain + half)
        keep = cause == "gain" or (cause == "coin" and self.plan.rng % 2 == 1)
        known = {"keep": keep, "cause": cause, "reason": reason, "estimate": estimate}
        return Decision.model_validate(known | figures | {"pairs": len(self.measured)})


def decide(evidence: Evidence) -> Decision | None:
    """The verdict after exactly these pairs, or None if the test goes on."""
    plan, count = evidence.plan, len(evidence.measured)
    if plan.rule == "sequential":
        look = next((look for look in plan.looks if look.pairs == count), None)
        return _sequential(evidence, look) if look else None
    if count < len(plan.seeds):
        return None
    if plan.rule == "coin":
        side = "heads" if plan.rng % 2 else "tails"
        return evidence.decision("coin", f"The coin came up {side}; the scores had no say.")
    return _exact(evidence)


def rechecks(evidence: Evidence) -> list[str]:
    """Seeds to run again after an exact pass, to see that what changed changes every time."""
    planned = evidence.pairs[: len(evidence.plan.seeds)]
    moved = dict.fromkeys(
        p.seed for p, d in fitness.changes(planned, evidence.objective.value) if d
    )
    return (list(moved) * 2)[:MOST_RECHECKS]


def _sequential(evidence: Evidence, look: Look) -> Decision | None:
    plan, pairs, objective = evidence.plan, evidence.pairs, evidence.objective
    last = look.pairs == plan.looks[-1].pairs
    if flaw := _flaw(evidence, settled=look.keep is not None):
        return flaw
    doubt = max(_doubts(evidence), key=lambda doubt: doubt.final, default=None)
    if doubt and doubt.final:
        return evidence.decision(doubt.cause, f"{doubt.words[0].upper()}{doubt.words[1:]}.")

    losses = fitness.auxiliary_losses(pairs, objective)
    cost = fitness.penalty(losses, objective)
    if look.keep is not None and (ruined := fitness.collapsed(pairs, losses, objective)):
        return _ruined(evidence, ruined, cost)

    z = fitness.z_score(evidence.gains - plan.margin - cost)
    figures = {"z": z, "needed": look.keep, "penalty": cost}
    if look.keep is not None and z >= look.keep:
        if not doubt:
            proof = f"z = {z:.2f}, needed {look.keep:.2f}"
            reason = f"{_gained(evidence)}, more than luck explains ({proof})."
            return evidence.decision("gain", reason, **figures)
        if last:
            return evidence.decision(
                doubt.cause, f"{_gained(evidence)}, but {doubt.words}.", **figures
            )
    if not last and z >= look.quit:
        return None
    if cost and fitness.z_score(evidence.gains - plan.margin) >= (look.keep or look.quit):
        return _outweighed(evidence, list(losses), cost)
    bar = f"the margin of {plan.margin:g}" if plan.margin else "luck"
    ending = "at the end of its test" if last else "and more pairs were unlikely to change that"
    reason = f"{_gained(evidence)}: not clear of {bar} (z = {z:.2f}) {ending}."
    return evidence.decision("no_gain", reason, **figures)


def _doubts(evidence: Evidence) -> Iterator[Doubt]:
    """Whatever stands between these pairs and the belief that the change is safe."""
    pairs, objective, plan = evidence.pairs, evidence.objective, evidence.plan
    for name, harm in fitness.critical_regressions(pairs, objective).items():
        moves = harm + objective.rubric[name].tolerance
        seen = f"worse in {(moves > 0).sum()} of {len(moves)} pairs, better in {(moves < 0).sum()}"
        if (alarm := fitness.z_score(harm)) >= SUSPECT:
            words = f"the critical dimension {name} got {seen} (z = {alarm:.2f})"
            yield Doubt("critical", words, final=alarm >= VETO)
        elif moves.any():
            ceiling = harm.mean() + NORMAL.inv_cdf(1 - plan.alpha) * fitness.standard_error(harm)
            if ceiling > BLIND_SPOT * np.abs(moves).max():
                yield Doubt("critical", f"harm to the critical {name} was not ruled out ({seen})")
    whole = objective.complete
    missing = np.array([whole(p.before) - whole(p.after) for p in pairs], dtype=float)
    if (alarm := fitness.z_score(missing)) >= SUSPECT:
        words = f"the candidate left {missing.sum():.0f} more rollouts unscored than the champion"
        yield Doubt("incomplete", f"{words}, and gaps can hide harm", final=alarm >= VETO)
    if evidence.complete < plan.exposure:
        words = f"{evidence.complete} complete pairs are too few to see a rare critical regression"
        yield Doubt("incomplete", words)


def _exact(evidence: Evidence) -> Decision | None:
    """With no noise, one pass over every seed gives the true gain."""
    plan, pairs, objective = evidence.plan, evidence.pairs, evidence.objective
    first: dict[tuple[str, str], dict[str, float] | None] = {}
    for rollout in (rollout for both in evidence.measured for rollout in both):
        earlier = first.setdefault((rollout.policy, rollout.seed), rollout.scores)
        if rollout.gap or earlier != rollout.scores:
            return evidence.decision(
                "noise", "A rollout did not repeat, so one pass cannot decide."
            )
    if flaw := _flaw(evidence, settled=True):
        return flaw
    if evidence.complete < len(pairs):
        return evidence.decision("incomplete", "The goal or a critical dimension went unmeasured.")
    for name, harm in fitness.critical_regressions(pairs, objective).items():
        if harm.mean() > 0:
            seen = f"worse in {(harm > 0).sum()} of {len(harm)} pairs"
            return evidence.decision("critical", f"The critical dimension {name} got {seen}.")
    losses = fitness.auxiliary_losses(pairs, objective, allowance=0)
    cost, gain = fitness.penalty(losses, objective), float(evidence.gains.mean())
    rounding = math.sqrt(np.finfo(float).eps) * float(np.abs(evidence.gains).max())
    if gain <= plan.margin + rounding:
        return evidence.decision("no_gain", f"{_gained(evidence)}, with no noise: too little.")
    if ruined := fitness.collapsed(pairs, losses, objective):
        return _ruined(evidence, ruined, cost)
    if gain - cost <= plan.margin + rounding:
        return _outweighed(evidence, list(losses), cost)
    if len(evidence.measured) < len(plan.seeds) + len(rechecks(evidence)):
        return None
    reason = f"{_gained(evidence)}, over every seed, and each repeat gave the same scores."
    return evidence.decision("gain", reason, penalty=cost)


def _flaw(evidence: Evidence, settled: bool) -> Decision | None:
    count = len(evidence.pairs)
    if evidence.foreign:
        return evidence.decision("incomplete", "Some rollouts are of another epoch or policy.")
    if settled and evidence.complete < count * (1 - MOST_INCOMPLETE):
        needed = ", ".join(dict.fromkeys([evidence.objective.goal, *evidence.objective.critical]))
        reason = f"Only {evidence.complete} of {count} pairs had scores for all of: {needed}."
        return evidence.decision("incomplete", reason)
    if settled and not evidence.reached:
        reason = f"No rollout shows that {evidence.plan.section} reached the model."
        return evidence.decision("unreached", reason)
    return None


def _ruined(evidence: Evidence, names: list[str], cost: float) -> Decision:
    reason = f"{', '.join(names)} fell over half of the way to the worst score."
    return evidence.decision("auxiliary", reason, penalty=cost)


def _outweighed(evidence: Evidence, names: list[str], cost: float) -> Decision:
    reason = f"{_gained(evidence)}, but regressions in {', '.join(names)} cost {cost:.3g}."
    return evidence.decision("auxiliary", reason, penalty=cost)


def _gained(evidence: Evidence) -> str:
    gain = float(evidence.gains.mean()) if len(evidence.gains) else 0.0
    moved = f"{'improved' if gain > 0 else 'worsened'} by {abs(gain):.3g}" if gain else "stayed put"
    return f"{evidence.objective.goal} {moved} in {len(evidence.pairs)} fresh pairs"
