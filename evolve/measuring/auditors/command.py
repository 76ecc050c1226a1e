"""An outside agent, in any language: a process for each policy, with files in and out."""

import json
import math
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evolve.errors import InputError
from evolve.measuring.auditors.base import Variant
from evolve.measuring.auditors.outside import ProcessAuditor
from evolve.measuring.auditors.processes import MAX_PRINTED_BYTES, Child
from evolve.protocol import Gap, Job, Outcome, scored
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace

MAX_OUTPUT_BYTES = 32_000_000
POLL_SECONDS = 0.2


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

    def send(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        unanswered = dict.fromkeys(job.id for job in jobs)
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            request, output = Path(folder, "request.json"), Path(folder, "output.jsonl")
            fields = {"id", "seed", "text", "metadata"}
            asked = [job.model_dump(mode="json", include=fields) for job in jobs]
            request.write_text(json.dumps(asked), encoding="utf-8")
            output.touch()
            files = {"EVOLVE_REQUEST": str(request), "EVOLVE_OUTPUT": str(output)}
            child = self.family.start(self._command, jobs[0].overrides | variant.variables | files)
            waiter = threading.Thread(target=child.process.wait, daemon=True)
            waiter.start()
            deadline, read = time.monotonic() + self.timeout, 0
            while not (ending := self._ending(child, waiter, output, deadline)):
                if len(unanswered) == 1 or (size := _size(output)) == read:
                    continue
                read = size
                # The newest answer waits for the next, in case its job is answered twice.
                for answer in [a for a in _read_output(output).values() if a.id in unanswered][:-1]:
                    del unanswered[answer.id]
                    yield answer
            answers = _read_output(output)
        gap, cause = ending
        for name in unanswered:
            yield answers.get(name) or Outcome(
                id=name, gap=gap, note=f"{cause} {child.last_words()}"
            )

    def _ending(
        self, child: Child, waiter: threading.Thread, output: Path, deadline: float
    ) -> tuple[Gap, str] | None:
        """Wait a moment. If the process has ended, what to say of a job that it left unanswered."""
        waiter.join(min(max(deadline - time.monotonic(), 0), POLL_SECONDS))
        if _size(output) > MAX_OUTPUT_BYTES:
            child.kill()
            return Gap.ERROR, f"The command wrote over {MAX_OUTPUT_BYTES:,} bytes of results."
        if waiter.is_alive():
            if time.monotonic() < deadline:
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
            outcome = _outcome(row)
            if outcome.id in answers:
                twice = {"scores": None, "gap": Gap.ERROR, "note": "The job was answered twice."}
                outcome = outcome.model_copy(update=twice)
            answers[outcome.id] = outcome
    return answers


def _outcome(row: dict[str, Any]) -> Outcome:
    cost, loaded, note = row.get("cost_usd"), row.get("loaded"), row.get("note") or ""
    priced = isinstance(cost, int | float) and 0 <= cost < math.inf
    note = note if isinstance(note, str) else json.dumps(note)
    outcome = scored(str(row["id"]), row.get("scores"), note)
    outcome.cost_usd = cost if priced else None
    if isinstance(loaded, dict):
        outcome.loaded = {name: str(sha) for name, sha in loaded.items()}
    return outcome
