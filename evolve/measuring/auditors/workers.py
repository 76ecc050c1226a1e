"""Audits that run in workers: the built-in ones, and a command under `workers: true`."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from evolve.common.protocol import WORKER, Gap, Job, Outcome
from evolve.measuring.auditors.base import Variant
from evolve.measuring.auditors.command import outcome_of, resolved_command
from evolve.measuring.auditors.outside import ProcessAuditor
from evolve.measuring.auditors.pool import NoSeat, Pool
from evolve.measuring.auditors.worker import Program, Worker
from evolve.policy import SURFACES
from evolve.policy.overrides import variable_stem
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.loading import Workspace

BUILT_IN = (sys.executable, "-P", "-m", "evolve.audit", "--serve")
BUILT_IN_START_SECONDS = 900
# The built-in child enforces the timeout itself. This much later it is taken to be hung.
GRACE_SECONDS = 30
LEAST_START_SECONDS = 120
CLOSE_SECONDS = 3


class WorkerAuditor(ProcessAuditor):
    """Has a pool of workers for each choice of models."""

    def __init__(self, workspace: Workspace) -> None:
        settings = workspace.contract.audit
        if isinstance(settings, CommandAudit):
            self._program, receipts = _command(workspace, settings), settings.receipts
        else:
            self._program, receipts = _built_in(workspace), True
        super().__init__(workspace, {}, receipts)
        self._pools: dict[str, Pool[Worker]] = {}
        self._lock, self._numbers = threading.Lock(), count()
        # A Ray node has only a share of the slots.
        slots = settings.concurrency if settings.executor == "local" else 1
        self._fewest = math.ceil(slots / self._program.most_seats)
        try:
            self._pool(Variant(workspace.policy))
        except BaseException:
            self.close()
            raise

    def send(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        return (self._run(self._pool(variant), job) for job in jobs)

    def close(self) -> None:
        workers = [worker for pool in list(self._pools.values()) for worker in pool.close()]
        for worker in workers:
            worker.dismiss()
        deadline = time.monotonic() + CLOSE_SECONDS
        for worker in workers:
            worker.wait(max(deadline - time.monotonic(), 0))
        super().close()

    def _pool(self, variant: Variant) -> Pool[Worker]:
        def start() -> Worker:
            pipe = self.scratch / f"results-{next(self._numbers)}"
            with self.starting():
                return Worker(self.supervisor, self._program, variant.variables, pipe)

        with self._lock:
            if (key := str(variant.variables)) not in self._pools:
                self._pools[key] = Pool(start, self._fewest)
            return self._pools[key]

    def _run(self, pool: Pool[Worker], job: Job) -> Outcome:
        try:
            with pool.seat() as worker:
                return worker.run(job.model_copy(update={"timeout": self.timeout}))
        except NoSeat as error:
            return Outcome(id=job.id, gap=Gap.CRASH, note=str(error), cost_usd=0)


def _built_in(workspace: Workspace) -> Program:
    settings = workspace.contract.audit
    seconds, seats = settings.timeout + GRACE_SECONDS, settings.concurrency
    return Program(
        BUILT_IN, {}, Outcome.model_validate, BUILT_IN_START_SECONDS, seconds, seats, seats
    )


def _command(workspace: Workspace, settings: CommandAudit) -> Program:
    # Strict with no file, so that an agent that reads one policy as it starts fails at once.
    strict = {f"{variable_stem(surface)}_STRICT": "1" for surface in SURFACES}
    return Program(
        resolved_command(settings, workspace.layout),
        strict | {WORKER: "1"},
        _answer,
        start_seconds=max(settings.timeout, LEAST_START_SECONDS),
        job_seconds=settings.timeout,
        usual_seats=1,
        most_seats=settings.jobs_a_worker,
        advice="If the command is not made to be a worker, set `audit.workers: false`.",
    )


def _answer(row: dict[str, Any]) -> Outcome:
    """Parse a result. A worker gets only jobs that it has room for, so `started` is always true."""
    return outcome_of({**row, "started": True})
