"""The long-lived child that runs the oracle, Petri and Inspect audits."""

import json
import math
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, cast

from evolve.measuring.auditors.base import NotStarted, Variant
from evolve.measuring.auditors.outside import ProcessAuditor
from evolve.measuring.auditors.processes import Family
from evolve.protocol import OUTPUT_FD, Gap, Job, Outcome
from evolve.workspace.loading import Workspace

COMMAND = (sys.executable, "-P", "-m", "evolve.audit", "--serve")
START_SECONDS = 900
# The child enforces the timeout itself. This much later it is taken to be hung.
GRACE_SECONDS = 30
CLOSE_SECONDS = 3


class CannotStart(NotStarted):
    def __init__(self, words: str, status: int | None) -> None:
        super().__init__(f"The audit could not start. {words.removeprefix('evolve: ')}")
        self.exit_status = 2 if status == 2 else 1


class _Connection:
    def __init__(self, family: Family, variables: dict[str, str]) -> None:
        reading, writing = os.pipe()
        try:
            self.child = family.start(
                COMMAND,
                variables | {OUTPUT_FD: str(writing)},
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
                # Pydantic's own parser would refuse a reply that holds half an emoji.
                with suppress(ValueError, KeyError):
                    outcome = Outcome.model_validate(json.loads(line))
                    self._pending.pop(outcome.id).set_result(outcome)
        self.alive = False
        self._fail_pending()

    def _fail_pending(self) -> None:
        note = f"The audit process ended. {self.child.last_words()}"
        with suppress(KeyError):
            while True:
                name, answer = self._pending.popitem()
                answer.set_result(Outcome(id=name, gap=Gap.CRASH, note=note))


class BuiltInAuditor(ProcessAuditor):
    """Starts a child for each choice of models, and again only if it dies."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, {})
        self._lock, self._connections = threading.Lock(), dict[str, _Connection]()
        try:
            self._connection(Variant(workspace.policy))
        except BaseException:
            self.close()
            raise

    def send(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        return (self._await(self._connection(variant), job) for job in jobs)

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()
        super().close()

    def _connection(self, variant: Variant) -> _Connection:
        key = str(variant.variables)
        with self._lock:
            if (known := self._connections.get(key)) and not known.alive:
                self._connections.pop(key).close()
            if key not in self._connections:
                with self.starting():
                    self._connections[key] = _Connection(self.family, variant.variables)
            return self._connections[key]

    def _await(self, connection: _Connection, job: Job) -> Outcome:
        try:
            return connection.send(job).result(self.timeout + GRACE_SECONDS)
        except TimeoutError:
            connection.child.kill()
            note = f"The audit process hung, and was killed. {connection.child.last_words()}"
            return Outcome(id=job.id, gap=Gap.TIMEOUT, note=note)
