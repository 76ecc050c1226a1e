"""Recomputes every verdict from the stored rollouts, with no model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evolve.events import changes, records
from evolve.events.records import Plan, Record
from evolve.proof import statistics
from evolve.proof.contributions import Measured
from evolve.proof.final_test import FINAL
from evolve.proof.gate import Evidence
from evolve.proof.labels import LabelEvidence, RolloutsBySide
from evolve.proof.no_worse import BOTH_PARTS
from evolve.proof.plans import alpha_after
from evolve.proof.rulebook import HOLDOUTS, TESTS
from evolve.proof.verdicts import final_decision, final_finding, unless_misleading
from evolve.store.arm import StoredArm
from evolve.store.history import History, open_history
from evolve.store.ledger import LedgerRow
from evolve.store.run import Run

FORKED = (
    "two branches went on with run {run} and were merged, so its tests may have "
    "had two chances. Do not rely on its verdict."
)


@dataclass
class Verification:
    runs: int = 0
    rollouts: int = 0
    verdicts: int = 0
    unverifiable: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)
    torn: list[str] = field(default_factory=list)


def verify(root: Path) -> Verification:
    history = open_history(root)
    return verify_runs(history, history.runs.values())


def verify_runs(history: History, runs: Iterable[Run]) -> Verification:
    result = Verification()
    rows = statistics.grouped(
        ((row.run, row.arm), row)
        for name in ("baseline", "mutations")
        for row in history.rows(name)
    )
    for (run_id, arm), own in rows.items():
        if arm != "manual" and run_id not in history.runs:
            result.mismatches.append(f"{own[0].where}: run {run_id} is not in results.jsonl.")
    for run in runs:
        result.runs += 1
        if run.fork:
            result.mismatches.append(f"{run.fork.where}: {FORKED.format(run=run.id)}")
            continue
        if run.objective.metric and not run.objective.metric.is_at_hand:
            result.unverifiable.append(run.id)
            continue
        for arm in run.arms:
            own = [row for row in run.rows if row.arm == arm] + rows.get((run.id, arm), [])
            _ArmCheck(StoredArm(history, run, arm), result).check(sorted(own, key=lambda r: r.seq))
    result.torn = sorted(set(history.torn))
    return result


class _ArmCheck:
    def __init__(self, arm: StoredArm, result: Verification) -> None:
        self._arm, self._run, self._result = arm, (run := arm.run), result
        self._trials = {trial.number: trial for trial in arm.trials}
        self._stored = len(arm.rollouts())
        result.rollouts += self._stored
        self._champion = run.started.first_policy
        self._plans: dict[int | None, Plan] = {}
        self._proven: list[str] = []
        self._proven_policy = ""
        self._last_test: list[Measured] = []
        self._last_keep: Evidence | None = None
        self._looks = run.started.looks
        self._finding: records.Finding | None = None

    def check(self, rows: list[LedgerRow]) -> None:
        for row in rows:
            if problem := self._problem(row.event, row.seq):
                self._result.mismatches.append(f"{row.where}: {problem}.")

    def _problem(self, event: records.Event, seq: int) -> str | None:
        match event:
            case records.Baseline():
                found = statistics.spreads(self._arm.rollouts("baseline"), self._run.objective)
                same = _alike(_figures(found), _figures(event.dimensions))
                return None if same else "the baseline's figures do not follow from its rollouts"
            case records.TrialOpened():
                self._plans[event.trial] = event.plan
                return self._extra_look(event.plan) or TESTS[event.plan.rule].fault_in(event.plan)
            case records.HoldoutOpened():
                self._plans[None] = event.plan
            case records.TrialClosed():
                return self._trial(event, seq)
            case records.HoldoutClosed():
                return self._holdout(event.finding, seq)
            case records.Changed():
                return self._change(event)
            case records.ArmFinished():
                return self._summary(event)
        return None

    def _extra_look(self, plan: Plan) -> str | None:
        if not plan.holdout_pairs:
            return None
        allowed, self._looks = alpha_after(self._looks, self._run.alpha), self._looks + 1
        return (
            "its alpha ignores earlier tests on the unseen cases" if plan.alpha > allowed else None
        )

    def _change(self, change: records.Changed) -> str | None:
        """The last member of a set must complete the very policy that was tested."""
        self._champion = changes.applied(change, self._champion)
        if change.kind != "keep":
            return None
        if self._run.is_compare_or_trim and not (
            self._finding and self._finding.verdict == "confirmed"
        ):
            return f"{change.id} was kept, but it did not pass on the unseen cases"
        expected, self._proven = self._proven[:1], self._proven[1:]
        if expected == [change.id] and (self._proven or self._champion.hash == self._proven_policy):
            return None
        return f"{change.id} was kept, but that policy passed no test"

    def _trial(self, closed: records.TrialClosed, seq: int) -> str | None:
        self._result.verdicts += 1
        stored, plan = closed.decision, self._plans.get(closed.trial)
        if plan is None:
            return f"test {closed.trial} has no plan"
        if stored.keep:
            self._proven, self._proven_policy = list(closed.ids), plan.after
        pairs = self._arm.pairs(self._trials[closed.trial])
        rule, evidence = TESTS[plan.rule], self._evidence(plan, pairs)
        found, self._last_test = rule.first_verdict(evidence), pairs
        if stored.keep:
            self._last_keep, self._looks = evidence, 0
        if found is None and (self._run.started.inquiry or rule is FINAL):
            found = rule.cut_short(evidence, stored.reason)
        if found is None and stored.cause == "stopped" and not stored.keep:
            return None
        if found is None:
            return f"the stored rollouts of test {closed.trial} give no verdict"
        if self._run.format >= 3:
            found = unless_misleading(found, evidence)
        found = final_decision(found, self._falls(pairs, seq), self._run.objective)
        if not _alike(_figures(found), _figures(final_decision(stored, (), self._run.objective))):
            return f"test {closed.trial} does not match its scores, which say: {found.reason[:-1]}"
        return None

    def _holdout(self, stored: records.Finding, seq: int) -> str | None:
        self._result.verdicts += 1
        self._finding, found, falls = stored, None, list[records.Fall]()
        if plan := self._plans.get(None):
            pairs = self._arm.holdout_pairs
            earlier = self._last_test if plan.rule == BOTH_PARTS.name else []
            found = HOLDOUTS[plan.rule].decide(self._evidence(plan, earlier + pairs))
            falls = self._falls(earlier + pairs, seq)
        elif self._last_keep and self._last_keep.plan.before == self._run.started.policy.hash:
            found, plan = FINAL.finding(self._last_keep), self._last_keep.plan
        if found is None or plan is None:
            return "the test on unseen cases has no plan"
        found = final_finding(found, plan, falls, self._run.objective)
        stored = final_finding(stored, plan, (), self._run.objective)
        if not _alike(_figures(found), _figures(stored)):
            return f"the verdict does not match its scores, which say: {found.reason[:-1]}"
        return None

    def _falls(self, pairs: list[Measured], seq: int) -> list[records.Fall]:
        """What was known of the labels of these two sides, before that row."""
        known = RolloutsBySide(self._arm.rollouts_before(seq))
        old, new = (known[side.policy, side.epoch] for side in pairs[0]) if pairs else ({}, {})
        return LabelEvidence(old, new, self._run.objective, self._run.alpha).falls

    def _evidence(self, plan: Plan, pairs: list[Measured]) -> Evidence:
        return Evidence(plan, pairs, self._run.objective, self._run.epoch)

    def _summary(self, finished: records.ArmFinished) -> str | None:
        expected = self._finding.verdict if self._finding else "unchanged"
        if not self._finding and finished.verdict == "inconclusive":
            expected = finished.verdict
        if finished.holdout != self._finding or (
            self._run.arms != ["replicate"] and finished.verdict != expected
        ):
            return f"the verdict is {finished.verdict}, which is not what the unseen cases showed"
        if finished.champion.hash != self._champion.hash:
            return "the champion is not the starting policy with the kept changes"
        if self._proven and (self._run.is_search or finished.verdict == "confirmed"):
            return f"only a part of a proven set was kept: {self._proven[0]} is missing"
        spent = finished.spent
        if (recorded := spent.rollouts - spent.lost - spent.void) != self._stored:
            return f"{recorded} rollouts were recorded, but {self._stored} are stored"
        return None


def _figures(value: Record | dict[str, Any]) -> Any:
    """A record without its `reason`, whose wording a later release may change."""
    if isinstance(value, dict):
        return {key: _figures(item) for key, item in value.items()}
    return value.model_dump(exclude={"reason"})


def _alike(found: Any, stored: Any) -> bool:
    if isinstance(found, dict) and isinstance(stored, dict):
        return found.keys() == stored.keys() and all(_alike(found[k], stored[k]) for k in found)
    if isinstance(found, list) and isinstance(stored, list):
        return len(found) == len(stored) and all(map(_alike, found, stored))
    if isinstance(found, float) and isinstance(stored, float):
        return math.isclose(found, stored, rel_tol=1e-6, abs_tol=1e-9)
    return bool(found == stored)
