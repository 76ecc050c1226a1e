"""Runs a variant on seeds, and admits only scores that can be trusted. The rest are gaps."""

import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evolve.common.files import digest
from evolve.common.protocol import MAX_ANSWER_CHARS, Gap, Job, Outcome, shortened_note
from evolve.events.records import Purpose, Rollout, Unstarted
from evolve.measuring.auditors.base import Auditor, NotStarted, Variant
from evolve.measuring.auditors.function import AuditFunction, FunctionAuditor
from evolve.measuring.auditors.local import open_local_auditor
from evolve.measuring.auditors.ray_cluster import RayAuditor
from evolve.workspace.loading import Workspace

# After these, a model call may have been billed with no usage reported.
UNACCOUNTED = (Gap.TIMEOUT, Gap.CRASH)


class Order(NamedTuple):
    """A rollout to run. All but the variant is copied to its row."""

    variant: Variant
    purpose: Purpose
    seed: str
    generation: int = 0
    on: tuple[str, ...] = ()
    trial: int | None = None
    slot: int | None = None

    def unstarted(self) -> Unstarted:
        return Unstarted(purpose=self.purpose, seed=self.seed, trial=self.trial, slot=self.slot)


def open_auditor(workspace: Workspace, function: AuditFunction | None = None) -> Auditor:
    settings = workspace.contract.audit
    if function:
        return FunctionAuditor(function, settings)
    return RayAuditor(workspace) if settings.executor == "ray" else open_local_auditor(workspace)


def epoch_under(epoch: str, variant: Variant) -> str:
    """Scores under another model are of another measurement, and are never pooled with these."""
    return digest([epoch, dict(variant.models)]) if variant.models else epoch


class RolloutRunner:
    """Runs orders through an auditor, and validates and prices the outcomes.

    Jobs are called `name` and a number, and `rng` seeds local models.
    """

    def __init__(
        self, workspace: Workspace, auditor: Auditor, epoch: str, name: str, rng: str
    ) -> None:
        self._workspace, self._settings, self.auditor = workspace, workspace.contract.audit, auditor
        self._epoch, self._name, self._rng = epoch, name, rng
        self._seeds, self._facts = {seed.id: seed for seed in workspace.seeds}, workspace.facts

    def measure(self, orders: Sequence[Order], first: int) -> Iterator[Rollout | Unstarted]:
        """Rollouts of one variant, numbered from `first`, as each ends."""
        variant, began = orders[0].variant, time.monotonic()
        jobs = [self._job(order, number) for number, order in enumerate(orders, first)]
        waiting = {job.id: order for job, order in zip(jobs, orders, strict=True)}
        epoch = epoch_under(self._epoch, variant)
        try:
            for outcome in self.auditor.run(variant, jobs):
                order, now = waiting.pop(outcome.id), time.monotonic()
                if not outcome.started:
                    yield order.unstarted()
                    continue
                fields = order._asdict() | self._admitted(outcome) | self._cost(outcome)
                fields["seconds"], began = round(now - began, 4), now
                case = self._facts.get(order.seed)
                yield Rollout(policy=variant.policy.hash, epoch=epoch, case=case, **fields)
        except NotStarted:
            yield from (order.unstarted() for order in waiting.values())
            raise

    def _job(self, order: Order, number: int) -> Job:
        seed, rng = self._seeds[order.seed], zlib.crc32(f"{self._rng} {number}".encode())
        name = f"{self._name}-{number}"
        return Job(id=name, seed=seed.id, text=seed.text, metadata=seed.metadata, rng=rng)

    def _admitted(self, outcome: Outcome) -> dict[str, Any]:
        rubric, gap, note = self._workspace.rubric, outcome.gap, outcome.note
        scores = {name: score for name, score in (outcome.scores or {}).items() if name in rubric}
        for name, score in scores.items():
            low, high = rubric[name].range
            if not gap and not low <= score <= high:
                gap = Gap.INVALID_SCORE
                given = outcome.not_numbers.get(name, f"{score:g}")
                text = "the text " if given.startswith(("'", '"')) else ""
                note = f"{name} was {text}{given}, not a number from {low:g} to {high:g}."
        if not gap and not scores:
            gap, note = Gap.UNSCORED, f"No score for any of: {', '.join(rubric)}. {note}"
        answer, objective = self._storable(outcome.answer or ""), self._workspace.objective
        is_wrong = not gap and objective.metric and objective.value(scores) != objective.best
        if is_wrong and outcome.answer is None:
            gap, note = Gap.UNSCORED, "A metric needs the label that was predicted, as `answer`."
        return {
            "scores": None if gap else scores,
            "gap": gap,
            "note": shortened_note(self._storable(note)),
            "answer": answer if 0 < len(answer) <= MAX_ANSWER_CHARS and not gap else None,
            "fields": None if gap else outcome.fields or None,
            "flaw": outcome.flaw,
            "unreached": outcome.unreached,
            "log": outcome.log,
            "delivery": outcome.delivery,
        }

    def _storable(self, text: str) -> str:
        masked = self._workspace.masker.with_shapes().text(text) if text else ""
        return masked.strip().encode(errors="replace").decode()

    def _cost(self, outcome: Outcome) -> dict[str, Any]:
        """What is not reported is charged at the stated worst case, or else marked as unknown."""
        contract = self._workspace.contract
        if not contract.audit_may_cost:
            return {}
        priced = {role: contract.price(usage) for role, usage in outcome.usage.items()}
        if outcome.cost_usd is not None:
            priced["agent"] = outcome.cost_usd
        usd = {role: cost for role, cost in priced.items() if cost}
        reported = "agent" in priced or (self._settings.built_in and outcome.gap not in UNACCOUNTED)
        unknown = not reported or outcome.unreported or None in priced.values()
        if unknown and self._settings.worst_usd is not None:
            usd["unreported"] = max(0.0, self._settings.worst_usd - sum(usd.values()))
            unknown = False
        return {"usage": outcome.usage or None, "usd": usd or None, "unpriced": unknown}
