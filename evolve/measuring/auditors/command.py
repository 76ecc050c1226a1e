"""An outside agent, in any language: a process for each policy, with files in and out."""

import json
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from evolve.common.errors import InputError
from evolve.common.protocol import OUTPUT, Gap, Job, Outcome, scored
from evolve.measuring.auditors.base import Variant
from evolve.measuring.auditors.outside import ProcessAuditor
from evolve.measuring.auditors.processes import MAX_PRINTED_BYTES, Child
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace

MAX_OUTPUT_BYTES = 32_000_000
POLL_SECONDS = 0.2
# After so many failures in a row, a command may hand back the rest of its batch.
HAND_BACK = {"EVOLVE_FAILURES_IN_A_ROW": "2"}


def resolved_command(settings: CommandAudit, layout: Layout) -> list[str]:
    """`python` means the interpreter that runs evolve, since many systems have no such program."""
    program, *arguments = settings.run
    named = str(layout.root / program) if os.sep in program else program
    if not (found := sys.executable if program == "python" else shutil.which(named)):
        remedy = "Install it, make it executable, or give its path from the workspace."
        raise InputError(layout.program, f"`{program}` cannot be run", remedy, "audit.run")
    return [found, *arguments]


class CommandAuditor(ProcessAuditor):
    def __init__(self, workspace: Workspace, settings: CommandAudit) -> None:
        self._command, self.batch = resolved_command(settings, workspace.layout), settings.batch
        super().__init__(workspace, settings.env, settings.receipts)
        self._stopped = False

    def send(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        unanswered = dict.fromkeys(job.id for job in jobs)
        with ExitStack() as cleanup:
            with self.starting():
                folder = tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True)
                child, output = self._start(variant, jobs, Path(cleanup.enter_context(folder)))
            waiter = threading.Thread(target=child.process.wait, daemon=True)
            waiter.start()
            deadline, seen, read = time.monotonic() + self.timeout, 0, 0
            while not (ending := self._ending(child, waiter, output, deadline)):
                # The last answer waits for the process to end, since it frees the slot.
                if len(unanswered) == 1 or (size := _size(output)) == read:
                    continue
                new = [a for a in _read_output(output).values() if a.id in unanswered and a.started]
                # The newest answer waits a moment, in case its job is answered twice.
                settled, seen = size == seen, size
                read = size if settled else read
                for answer in new[: min(len(new) - (not settled), len(unanswered) - 1)]:
                    del unanswered[answer.id]
                    yield answer
            answers = _read_output(output)
        # A command that handed every job back would be started for ever.
        if all(job.id in answers and not answers[job.id].started for job in jobs):
            note = "The command started none of its jobs."
            answers[jobs[0].id] = Outcome(id=jobs[0].id, gap=Gap.UNSCORED, note=note)
        gap, cause = ending
        for name in unanswered:
            if name in answers:
                yield answers[name]
            elif not self._stopped:
                yield Outcome(id=name, gap=gap, note=f"{cause} {child.output_tail()}")

    def stop(self) -> bool:
        self._stopped = True
        return True

    def _start(self, variant: Variant, jobs: list[Job], folder: Path) -> tuple[Child, Path]:
        request, output = folder / "request.json", folder / "output.jsonl"
        fields = {"id", "seed", "text", "metadata"}
        asked = [job.model_dump(mode="json", include=fields) for job in jobs]
        request.write_text(json.dumps(asked), encoding="utf-8")
        output.touch()
        files = {"EVOLVE_REQUEST": str(request), OUTPUT: str(output)}
        variables = jobs[0].overrides | variant.variables | files | HAND_BACK
        return self.supervisor.start(self._command, variables), output

    def _ending(
        self, child: Child, waiter: threading.Thread, output: Path, deadline: float
    ) -> tuple[Gap, str] | None:
        """Wait a moment. If the process has ended, what to say of a job that it left unanswered."""
        waiter.join(min(max(deadline - time.monotonic(), 0), POLL_SECONDS))
        if _size(output) > MAX_OUTPUT_BYTES:
            child.kill()
            return Gap.ERROR, f"The command wrote over {MAX_OUTPUT_BYTES:,} bytes of results."
        if waiter.is_alive():
            if time.monotonic() < deadline and not self._stopped:
                return None
            child.kill()
            return Gap.TIMEOUT, f"The command was killed after {self.timeout:g} s."
        child.kill_group()
        if child.flooded:
            return Gap.ERROR, f"The command printed over {MAX_PRINTED_BYTES:,} bytes."
        if status := child.process.returncode:
            return Gap.CRASH, f"The command exited with status {status}."
        return Gap.UNSCORED, "The command wrote no valid line for this job to EVOLVE_OUTPUT."


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read_output(path: Path) -> dict[str, Outcome]:
    answers: dict[str, Outcome] = {}
    readable = 0 < _size(path) <= MAX_OUTPUT_BYTES
    text = path.read_text(encoding="utf-8-sig", errors="replace") if readable else ""
    for line in text.split("\n"):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(row, dict) and "id" in row:
            outcome = outcome_of(row)
            if outcome.id in answers:
                twice = {"scores": None, "gap": Gap.ERROR, "note": "The job was answered twice."}
                outcome = outcome.model_copy(update=twice)
            answers[outcome.id] = outcome
    return answers


def outcome_of(row: dict[str, Any]) -> Outcome:
    if row.get("started") is False and row.get("scores") is None:
        return Outcome(id=str(row["id"]), started=False)
    loaded, note = row.get("loaded"), row.get("note") or ""
    note = note if isinstance(note, str) else json.dumps(note)
    outcome = scored(str(row["id"]), row | {"note": note})
    if isinstance(loaded, dict):
        outcome.loaded = {name: str(sha) for name, sha in loaded.items()}
    return outcome
