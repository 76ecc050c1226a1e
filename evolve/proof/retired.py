"""Rules that plan no more tests. `verify` needs them for stored ones, so they never change."""

import math
from dataclasses import replace

import numpy as np

from evolve.events.records import Decision, Look
from evolve.proof import fitness, luck
from evolve.proof.gate import Evidence, Gate
from evolve.proof.holdout import HOLDOUT, Holdout
from evolve.proof.luck import too_few_seeds
from evolve.proof.rules import Rule, Sequential

MOST_RECHECKS = 6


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


class SeedAwareSequential(Sequential):
    """Where repeats give the same scores they add nothing, so the seeds must agree as well."""

    def _at_look(self, evidence: Evidence, look: Look) -> Decision | None:
        decision = super()._at_look(evidence, look)
        if decision and decision.cause == "no_gain" and evidence.gains.sum() < 0:
            reason = f"{evidence.gain_in_words}, so its test was given up."
            decision = decision.model_copy(update={"reason": reason})
        if not decision or not luck.repeats_itself(evidence):
            return decision and luck.with_open_interval(decision, evidence, per_seed=False)
        if decision.keep and luck.p_value(evidence) > evidence.plan.alpha:
            # More pairs may yet bring new seeds, or show that the matches were chance.
            unseen = set(evidence.plan.seeds) - {pair.seed for pair in evidence.pairs}
            if look != evidence.plan.looks[-1] and (unseen or luck.differing(evidence)):
                return None
            decision = too_few_seeds(evidence)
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
        if luck.p_value(evidence) > evidence.plan.alpha:
            return too_few_seeds(evidence)
        if luck.p_value(evidence, charges.cost) > evidence.plan.alpha:
            return charges.outweigh()
        reason = f"{gained}, on more cases than luck explains."
        return evidence.decision("gain", reason, penalty=charges.cost)


def _rechecks(evidence: Evidence) -> list[str]:
    planned = evidence.pairs[: len(evidence.plan.seeds)]
    changes = fitness.changes(planned, evidence.objective.value)
    moved = dict.fromkeys(pair.seed for pair, change in changes if change)
    return (list(moved) * 2)[:MOST_RECHECKS]


_SEQUENTIAL = "a sequential test, which stays valid when it stops early"
TESTS: tuple[Rule[Decision], ...] = (
    Sequential("sequential", _SEQUENTIAL, Gate(champion_gaps_count=True)),
    SeedAwareSequential("sequential-2", _SEQUENTIAL),
    BySeed("by-seed", "one pass that counts each seed once, as the audit showed no noise"),
    Exact(
        "exact",
        "one pass over every search seed, as the audit showed no noise",
        Gate(noise_allowance=0, champion_gaps_count=True),
    ),
)
HOLDOUTS = (Holdout("holdout", HOLDOUT.description, Gate(champion_gaps_count=True)),)
