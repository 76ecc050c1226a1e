"""An outside agent, in any language: a process for each policy, with files in and out."""

import json
import math
import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from evolve.errors import InputError
from evolve.measuring.auditors.processes import MAX_PRINTED_BYTES, Child, Family
from evolve.protocol import Gap, Job, Outcome, scored
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.layout import Layout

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


class CommandAuditor:
    def __init__(self, family: Family, command: list[str], timeout: float, scratch: Path) -> None:
        self._family, self._command, self._timeout, self._scratch = (
            family,
            command,
            timeout,
            scratch,
        )

    def run(self, jobs: list[Job]) -> list[Outcome]:
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            request, output = Path(folder, "request.json"), Path(folder, "output.jsonl")
            asked = [
                job.model_dump(mode="json", include={"id", "seed", "text", "metadata"})
                for job in jobs
            ]
            request.write_text(json.dumps(asked), encoding="utf-8")
            output.touch()
            files = {"EVOLVE_REQUEST": str(request), "EVOLVE_OUTPUT": str(output)}
            child = self._family.start(self._command, jobs[0].overrides | files)
            gap, cause = self._wait(child, output)
            answers = _read_output(output) if _size(output) <= MAX_OUTPUT_BYTES else {}
        return [
            answers.get(job.id) or Outcome(id=job.id, gap=gap, note=f"{cause} {child.last_words()}")
            for job in jobs
        ]

    def close(self) -> None:
        pass

    def _wait(self, child: Child, output: Path) -> tuple[Gap, str]:
        """Let the process end. Returns what to say of any job that it leaves unanswered."""
        deadline = time.monotonic() + self._timeout
        waiter = threading.Thread(target=child.process.wait, daemon=True)
        waiter.start()
        while waiter.is_alive() and _size(output) <= MAX_OUTPUT_BYTES:
            if (left := deadline - time.monotonic()) <= 0:
                child.kill()
                return Gap.TIMEOUT, f"The command was killed after {self._timeout:g} s."
            waiter.join(min(left, POLL_SECONDS))
        if _size(output) > MAX_OUTPUT_BYTES:
            child.kill()
            return Gap.ERROR, f"The command wrote over {MAX_OUTPUT_BYTES:,} bytes of results."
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
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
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
    outcome = scored(
        str(row["id"]), row.get("scores"), note if isinstance(note, str) else json.dumps(note)
    )
    outcome.cost_usd = cost if priced else None
    outcome.loaded = (
        {name: str(sha) for name, sha in loaded.items()} if isinstance(loaded, dict) else None
    )
    return outcome
