"""Runs a policy on seeds, and admits only scores that can be trusted. The rest are gaps."""

import shutil
import threading
import time
from collections import OrderedDict
from contextlib import ExitStack
from typing import Any, Self

from evolve.measuring.auditors.built_in import BuiltInAuditor
from evolve.measuring.auditors.command import CommandAuditor, resolved_command
from evolve.measuring.auditors.function import AuditFunction, call_audit
from evolve.measuring.auditors.processes import Family
from evolve.money import cost_of
from evolve.policy import SURFACES, Policy, write_overrides
from evolve.policy.overrides import Snapshot, variable_stem
from evolve.protocol import MAX_NOTE_CHARS, Gap, Job, Outcome
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.loading import Workspace

SNAPSHOTS_REMEMBERED = 64
# After these, a model call may have been billed with no usage reported.
UNACCOUNTED = (Gap.TIMEOUT, Gap.CRASH)


class Instrument:
    """The fixed measurement. `measure` blocks, and may be called from many threads at once."""

    def __init__(self, workspace: Workspace, function: AuditFunction | None = None) -> None:
        self._workspace, self._settings = workspace, workspace.contract.audit
        self._function = function
        self._command = self._settings if isinstance(self._settings, CommandAudit) else None
        self._renamed = self._command.env if self._command else {}
        self.batch = self._command.batch if self._command else 1
        self.inline = function is not None and self._settings.concurrency == 1
        self._snapshots: OrderedDict[str, Snapshot] = OrderedDict()
        self._lock, self._stack = threading.Lock(), ExitStack()

    def __enter__(self) -> Self:
        if self._function:
            return self
        layout, timeout = self._workspace.layout, self._settings.timeout
        stems = {variable_stem(s, names) for s in SURFACES for names in (None, self._renamed)}
        with ExitStack() as stack:
            shutil.rmtree(layout.local("scratch"), ignore_errors=True)
            self._scratch = layout.local("scratch")
            stack.callback(shutil.rmtree, self._scratch, ignore_errors=True)
            inherited = [f"{stem}_{end}" for stem in stems for end in ("OVERRIDE", "STRICT")]
            family = Family(layout.root, inherited, self._workspace.masker)
            stack.callback(family.close)
            self._auditor = (
                CommandAuditor(
                    family, resolved_command(self._command, layout), timeout, self._scratch
                )
                if self._command
                else BuiltInAuditor(family, timeout)
            )
            stack.callback(self._auditor.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def measure(self, policy: Policy, jobs: list[Job]) -> list[dict[str, Any]]:
        """For each job, the fields of its `Rollout` that the audit decides."""
        began = time.monotonic()
        if self._function:
            timeout = (
                self._settings.timeout if "timeout" in self._settings.model_fields_set else None
            )
            outcomes = [call_audit(self._function, policy, job, timeout) for job in jobs]
        else:
            snapshot = self._snapshot(policy)
            sent = [job.model_copy(update={"overrides": snapshot.variables}) for job in jobs]
            outcomes = [self._receipted(o, policy, snapshot) for o in self._auditor.run(sent)]
        seconds = round((time.monotonic() - began) / len(jobs), 4)
        return [self._admitted(o) | self._cost(o) | {"seconds": seconds} for o in outcomes]

    def _snapshot(self, policy: Policy) -> Snapshot:
        with self._lock:
            if policy.hash not in self._snapshots:
                # A renamed surface belongs to another loader, which may refuse an empty file.
                present = policy.data()
                surfaces = tuple(s for s in SURFACES if s in present or s not in self._renamed)
                self._snapshots[policy.hash] = write_overrides(
                    policy, self._scratch, surfaces, self._renamed
                )
            self._snapshots.move_to_end(policy.hash)
            if len(self._snapshots) > SNAPSHOTS_REMEMBERED:
                self._snapshots.popitem(last=False)
            return self._snapshots[policy.hash]

    def _receipted(self, outcome: Outcome, policy: Policy, snapshot: Snapshot) -> Outcome:
        """Every surface with content must have been loaded, and none from another file."""
        if outcome.gap or (self._command and not self._command.receipts):
            return outcome
        loaded, present = outcome.loaded or {}, policy.data()
        for surface, sha256 in snapshot.receipt.items():
            if loaded.get(surface, None if surface in present else sha256) != sha256:
                found = f"is {loaded[surface]:.16}..." if surface in loaded else "is missing"
                note = f"`loaded.{surface}` {found}; the SHA-256 of its file is {sha256:.16}..."
                return outcome.model_copy(update={"gap": Gap.WRONG_RECEIPT, "note": note})
        return outcome

    def _admitted(self, outcome: Outcome) -> dict[str, Any]:
        rubric, gap, note = self._workspace.rubric, outcome.gap, outcome.note
        scores = {name: score for name, score in (outcome.scores or {}).items() if name in rubric}
        for name, score in scores.items():
            low, high = rubric[name].range
            if not gap and not low <= score <= high:
                gap, note = (
                    Gap.INVALID_SCORE,
                    f"{name} was {score:g}, not a number from {low:g} to {high:g}.",
                )
        if not gap and not scores:
            gap, note = Gap.UNSCORED, f"No score for any of: {', '.join(rubric)}. {note}"
        note = self._workspace.masker.text(note).strip().encode(errors="replace").decode()
        if len(note) > MAX_NOTE_CHARS:
            note = f"{note[: MAX_NOTE_CHARS // 2]} [...] {note[7 - MAX_NOTE_CHARS // 2 :]}"
        return {
            "scores": None if gap else scores,
            "gap": gap,
            "note": note,
            "unreached": outcome.unreached,
            "log": outcome.log,
            "delivery": outcome.delivery,
        }

    def _cost(self, outcome: Outcome) -> dict[str, Any]:
        """What is not reported is charged at the stated worst case, or else marked as unknown."""
        contract = self._workspace.contract
        if not contract.audit_may_cost:
            return {}
        priced = {role: cost_of(usage, contract.prices) for role, usage in outcome.usage.items()}
        if outcome.cost_usd is not None:
            priced["agent"] = outcome.cost_usd
        usd = {role: cost for role, cost in priced.items() if cost}
        reported = outcome.gap not in UNACCOUNTED if self._settings.built_in else "agent" in priced
        unknown = not reported or None in priced.values()
        if unknown and self._settings.worst_usd is not None:
            usd["unreported"] = max(0.0, self._settings.worst_usd - sum(usd.values()))
            unknown = False
        return {"usage": outcome.usage or None, "usd": usd or None, "unpriced": unknown}
