"""The long-lived child that runs the oracle, Petri and Inspect audits."""

import math
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, cast

from pydantic import ValidationError

from evolve.errors import EvolveError
from evolve.measuring.auditors.processes import Family
from evolve.protocol import OUTPUT_FD, Gap, Job, Outcome

COMMAND = (sys.executable, "-P", "-m", "evolve.audit", "--serve")
START_SECONDS = 900
# The child enforces the timeout itself. This much later it is taken to be hung.
GRACE_SECONDS = 30
CLOSE_SECONDS = 3


class CannotStart(EvolveError):
    def __init__(self, words: str, status: int | None) -> None:
        super().__init__(f"The audit could not start. {words.removeprefix('evolve: ')}")
        self.exit_status = 2 if status == 2 else 1


class _Connection:
    def __init__(self, family: Family) -> None:
        reading, writing = os.pipe()
        try:
            self.child = family.start(
                COMMAND,
                {OUTPUT_FD: str(writing)},
                stdin=subprocess.PIPE,
                pass_fds=[writing],
                print_limit=math.inf,
            )
        finally:
            os.close(writing)
        self.stdin = cast(IO[bytes], self.child.process.stdin)
        self.alive = True
        self._pending: dict[str, Future[Outcome]] = {}
        self._lock = threading.Lock()
        ready: Future[bool] = Future()
        threading.Thread(target=self._listen, args=(reading, ready), daemon=True).start()
        with suppress(TimeoutError):
            if ready.result(START_SECONDS):
                return
        with suppress(subprocess.TimeoutExpired):
            self.child.process.wait(CLOSE_SECONDS)
        self.close()
        raise CannotStart(self.child.last_words(), self.child.process.returncode)

    def send(self, job: Job) -> Future[Outcome]:
        answer: Future[Outcome] = Future()
        with self._lock:
            self._pending[job.id] = answer
            with suppress(OSError, ValueError):
                self.stdin.write(job.model_dump_json().encode() + b"\n")
                self.stdin.flush()
        if not self.alive:
            self._fail_pending()
        return answer

    def close(self) -> None:
        with suppress(OSError):
            self.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.child.process.wait(CLOSE_SECONDS)
        self.child.kill()

    def _listen(self, descriptor: int, ready: Future[bool]) -> None:
        with os.fdopen(descriptor, "rb") as answers:
            ready.set_result(bool(answers.readline()))
            for line in answers:
                with suppress(ValidationError, KeyError):
                    outcome = Outcome.model_validate_json(line)
                    self._pending.pop(outcome.id).set_result(outcome)
        self.alive = False
        self._fail_pending()

    def _fail_pending(self) -> None:
        note = f"The audit process ended. {self.child.last_words()}"
        with suppress(KeyError):
            while True:
                name, answer = self._pending.popitem()
                answer.set_result(Outcome(id=name, gap=Gap.CRASH, note=note))


class BuiltInAuditor:
    """Starts the child once, and again only if it dies."""

    def __init__(self, family: Family, timeout: float) -> None:
        self._family, self._timeout = family, timeout
        self._lock = threading.Lock()
        self._connection = _Connection(family)

    def run(self, jobs: list[Job]) -> list[Outcome]:
        with self._lock:
            if not self._connection.alive:
                self._connection.close()
                self._connection = _Connection(self._family)
            connection = self._connection
        return [self._await(connection, job) for job in jobs]

    def close(self) -> None:
        self._connection.close()

    def _await(self, connection: _Connection, job: Job) -> Outcome:
        try:
            return connection.send(job).result(self._timeout + GRACE_SECONDS)
        except TimeoutError:
            connection.child.kill()
            note = f"The audit process hung, and was killed. {connection.child.last_words()}"
            return Outcome(id=job.id, gap=Gap.TIMEOUT, note=note)
