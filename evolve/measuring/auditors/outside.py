"""An audit in another process: its policy goes out as files, and a receipt must come back."""

import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from evolve.common.protocol import Gap, Job, Outcome
from evolve.measuring.auditors.base import Auditor, NotStarted, Variant
from evolve.measuring.auditors.processes import Supervisor
from evolve.policy import SURFACES, Policy, Surface, write_overrides
from evolve.policy.overrides import OverrideFiles, variable_stem
from evolve.workspace.loading import Workspace


class ProcessAuditor(Auditor):
    def __init__(
        self, workspace: Workspace, renamed: Mapping[Surface, str], receipts: bool = True
    ) -> None:
        layout, self.timeout = workspace.layout, workspace.contract.audit.timeout
        self._renamed, self._receipts, self._writing = renamed, receipts, threading.Lock()
        shutil.rmtree(layout.local("scratch"), ignore_errors=True)
        self.scratch = layout.local("scratch")
        stems = {variable_stem(s, names) for s in SURFACES for names in (None, renamed)}
        inherited = [f"{stem}_{end}" for stem in stems for end in ("OVERRIDE", "STRICT")]
        self.supervisor = Supervisor(layout.root, inherited, workspace.masker)

    def run(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        with self._writing, self.starting():
            snapshot = self._snapshot(variant.policy)
        sent = [job.model_copy(update={"overrides": snapshot.variables}) for job in jobs]
        for outcome in self.send(variant, sent):
            yield self._receipted(outcome, variant.policy, snapshot)

    def send(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        raise NotImplementedError

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Around all that must be done before a job can begin."""
        try:
            yield
        except OSError as error:
            raise NotStarted(
                f"{error.filename or self.scratch}: a call could not start: "
                f"{error.strerror or error}. It is not charged. Fix that and run again."
            ) from None

    def close(self) -> None:
        self.supervisor.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _snapshot(self, policy: Policy) -> OverrideFiles:
        # A renamed surface belongs to another loader, which may refuse an empty file.
        present = policy.data()
        surfaces = tuple(s for s in SURFACES if s in present or s not in self._renamed)
        return write_overrides(policy, self.scratch, surfaces, self._renamed)

    def _receipted(self, outcome: Outcome, policy: Policy, snapshot: OverrideFiles) -> Outcome:
        """Every surface with content must have been loaded, and none from another file."""
        if outcome.gap or not outcome.started or not self._receipts:
            return outcome
        loaded, present = outcome.loaded or {}, policy.data()
        for surface, sha256 in snapshot.receipt.items():
            if loaded.get(surface, None if surface in present else sha256) != sha256:
                found = f"is {loaded[surface]:.16}..." if surface in loaded else "is missing"
                note = f"`loaded.{surface}` {found}; the SHA-256 of its file is {sha256:.16}..."
                return outcome.model_copy(update={"gap": Gap.WRONG_RECEIPT, "note": note})
        return outcome
