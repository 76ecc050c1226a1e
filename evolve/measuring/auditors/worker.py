"""One long-lived process that speaks the worker protocol of `evolve.common.protocol`."""

import json
import math
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, cast

from evolve.common.protocol import OUTPUT, OUTPUT_FD, Gap, Job, Outcome
from evolve.measuring.auditors.base import NotStarted
from evolve.measuring.auditors.processes import Supervisor

MAX_LINE_BYTES = 32_000_000


@dataclass(frozen=True)
class Program:
    """What a worker runs. One that names no `slots` gets `usual_seats`. `read` parses a result."""

    command: Sequence[str]
    variables: Mapping[str, str]
    read: Callable[[dict[str, Any]], Outcome]
    start_seconds: float
    job_seconds: float
    usual_seats: int
    most_seats: int
    advice: str = ""


class CannotStart(NotStarted):
    def __init__(self, words: str, status: int | None = None) -> None:
        super().__init__(
            f"The evaluation could not start. {words.removeprefix('evolve: ')}".strip()
        )
        self.exit_status = 2 if status == 2 else 1


class Worker:
    def __init__(
        self, supervisor: Supervisor, program: Program, variables: Mapping[str, str], pipe: Path
    ) -> None:
        self._program, self._pipe, self.seats = program, pipe, 0
        # A pipe with a name gets through `npm run` and other wrappers that close descriptors.
        os.mkfifo(pipe, 0o600)
        reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        writing = os.open(pipe, os.O_WRONLY)
        os.set_blocking(reading, True)
        try:
            self._child = supervisor.start(
                program.command,
                {**program.variables, **variables, OUTPUT: str(pipe), OUTPUT_FD: str(writing)},
                stdin=subprocess.PIPE,
                pass_fds=[writing],
                print_limit=math.inf,
            )
        except OSError:
            os.close(reading)
            os.close(writing)
            raise
        self._pending: dict[str, Future[Outcome]] = {}
        self._jobs: SimpleQueue[bytes] = SimpleQueue()
        self._ready: Future[bool] = Future()
        self._ending, self._dismissed = "", False
        for task, arguments in ((self._feed, ()), (self._listen, (reading,))):
            threading.Thread(target=task, args=arguments, daemon=True).start()
        threading.Thread(target=self._outlive, args=(writing,), daemon=True).start()
        try:
            if self._ready.result(program.start_seconds):
                return
        except TimeoutError:
            self._ending = f"It was not ready after {program.start_seconds:g} s."
            self.end()
        words = self._child.output_tail()
        told = [self._ending, words, program.advice] if program.advice else [words or self._ending]
        raise CannotStart(" ".join(filter(None, told)), self._child.process.returncode)

    def run(self, job: Job) -> Outcome:
        """Run one job.

        After a timeout the worker takes no more, though its others may still finish.
        """
        if not self._pending:
            self._child.clear_output()
        answer = self._pending[job.id] = Future[Outcome]()
        self._jobs.put(json.dumps(job.model_dump(mode="json")).encode() + b"\n")
        if self._ending:
            self._fail_pending()
        try:
            return answer.result(self._program.job_seconds)
        except TimeoutError:
            self.seats = 0
            self._pending.pop(job.id, None)
            cause = f"No result after {self._program.job_seconds:g} s, so its worker is replaced."
            return Outcome(id=job.id, gap=Gap.TIMEOUT, note=f"{cause} {self._child.output_tail()}")

    def dismiss(self) -> None:
        """Closes its stdin, which tells it to end."""
        self._dismissed = True
        self._jobs.put(b"")

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.process.wait(seconds)

    def end(self) -> None:
        self._child.kill()

    def _feed(self) -> None:
        """Write jobs to stdin. This has its own thread, since a hung worker blocks the writer."""
        with suppress(OSError), cast(IO[bytes], self._child.process.stdin) as stdin:
            while line := self._jobs.get():
                stdin.write(line)
                stdin.flush()

    def _outlive(self, writing: int) -> None:
        """Hold the pipe open until the process ends, so a worker may reopen it for each line."""
        self._child.process.wait()
        self.seats = 0
        if not self._dismissed:
            self._child.kill()
        os.close(writing)

    def _listen(self, reading: int) -> None:
        fault = ""
        with os.fdopen(reading, "rb") as lines:
            while not fault and (line := lines.readline(MAX_LINE_BYTES)):
                fault = self._take(line) if line.strip() else ""
        self.seats = 0
        if fault:
            self._child.kill()
        self._ending = fault or f"The process ended with status {self._child.process.wait()}."
        self._jobs.put(b"")
        self._pipe.unlink(missing_ok=True)
        if not self._ready.done():
            self._ready.set_result(False)
        self._fail_pending()

    def _take(self, line: bytes) -> str:
        """Handle one line of output. Returns what is wrong with it, or an empty text."""
        try:
            row = json.loads(line.decode("utf-8-sig", errors="replace"))
            if self._ready.done():
                outcome = self._program.read(row)
            else:
                slots = row["ready"] and int(row.get("slots", self._program.usual_seats))
                self.seats = min(max(slots, 1), self._program.most_seats)
                self._ready.set_result(True)
                return ""
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            wanted = "a JSON object with an `id`" if self._ready.done() else '{"ready": true}'
            return f"The worker wrote a line to {OUTPUT} that is not {wanted}, and was killed."
        if answer := self._pending.pop(outcome.id, None):
            answer.set_result(outcome)
        return ""

    def _fail_pending(self) -> None:
        if not self._pending:
            return
        note = f"{self._ending} {self._child.output_tail()}"
        with suppress(KeyError):
            while True:
                name, answer = self._pending.popitem()
                answer.set_result(Outcome(id=name, gap=Gap.CRASH, note=note))
