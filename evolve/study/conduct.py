"""Runs a study's jobs within its budget, or resumes it from its ledger."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime

from evolve.errors import InputError
from evolve.events.records import Launched, Lost, Rollout
from evolve.journal import Journal
from evolve.loop.budget import Budget
from evolve.protocol import Gap
from evolve.study.plan import Plan, Worker
from evolve.study.records import (
    FORMAT,
    Attempt,
    Event,
    Missed,
    Result,
    Study,
    ledger_files,
    read_study,
)
from evolve.version import __version__
from evolve.workspace.approval import Approval, require_approval
from evolve.workspace.lock import sole_writer

TRIES = 3
RETRY_SECONDS = 2.0
RESUME = "then run the same command to resume."
# Ids and labels are left alone: masking one would cut the links between rows.
_FREE_TEXT = ("note", "error", "raw", "judgements", "cases", "settings")

Observer = Callable[[Study], None]


def find_study(plan: Plan) -> Study | None:
    """The latest study that was registered just as this plan would be."""
    studies = map(read_study, reversed(ledger_files(plan.layout, plan.registered.kind)))
    return next((s for s in studies if s and s.registered.id == plan.registered.id), None)


def conduct(
    plan: Plan, approval: Approval, observe: Observer, *, new: bool = False
) -> tuple[Study, str | None]:
    """The study as it then stands, and why it is not complete, if it is not."""
    if not new and (found := find_study(plan)) and found.is_complete:
        return found, None
    require_approval(plan.layout, plan.hash, approval, plan.subject)
    if plan.missing_credentials:
        cause = f"{', '.join(plan.missing_credentials)} must be set"
        raise InputError(plan.layout.program, cause, "Export it, then run again.", "credentials")
    with sole_writer(plan.layout):
        return asyncio.run(_conduct(plan, observe, new))


async def _conduct(plan: Plan, observe: Observer, new: bool) -> tuple[Study, str | None]:
    async with plan.open() as worker:
        found = None if new else find_study(plan)
        study = found or _begin(plan)
        with closing(Journal(study.path, FORMAT)) as journal:
            session = _Session(plan, study, journal, observe)
            if not found:
                session.write(study.registered)
            unfinished = await session.run(worker)
    # Read back, so that what is shown is what was stored, with its masking.
    return read_study(study.path) or study, unfinished


def _begin(plan: Plan) -> Study:
    kind = plan.registered.kind
    name = f"{kind}-{max(ledger_files(plan.layout, kind).values(), default=0) + 1}"
    now = datetime.now(UTC).isoformat(timespec="seconds")
    plan.layout.studies.mkdir(parents=True, exist_ok=True)
    stamp = {"name": name, "time": now, "version": __version__}
    return Study(plan.layout.studies / f"{name}.jsonl", plan.registered.model_copy(update=stamp))


class _Session:
    def __init__(self, plan: Plan, study: Study, journal: Journal, observe: Observer) -> None:
        self._plan, self._study, self._journal, self._observe = plan, study, journal, observe
        self._budget = Budget(plan.contract)
        for event in study.events:
            self._charge(event)
        self._started = time.monotonic() - self._budget.seconds
        self._waiting = deque(sorted(set(range(study.registered.planned)) - study.done))
        self._tries: Counter[int] = Counter()
        self._gaps_in_a_row: Counter[str] = Counter()
        self._halt: str | None = None
        self._last_gap = ""

    async def run(self, worker: Worker) -> str | None:
        self._write_off()
        self._observe(self._study)
        flying: set[asyncio.Task[Result | Missed]] = set()
        try:
            while True:
                flying |= {asyncio.create_task(self._do(worker, job)) for job in self._launch()}
                if not flying:
                    return self._why_unfinished()
                landed, flying = await asyncio.wait(flying, return_when=asyncio.FIRST_COMPLETED)
                for task in landed:
                    self._land(task.result())
        finally:
            for task in flying:
                task.cancel()
            await asyncio.gather(*flying, return_exceptions=True)
            self._write_off()
            self._journal.sync()

    def write(self, event: Event) -> None:
        body = event.model_dump(mode="json", exclude={"type"})
        body |= {key: self._plan.masker.data(body[key]) for key in _FREE_TEXT if key in body}
        self._journal.append(event.type, body)

    def _record(self, event: Event) -> None:
        self.write(event)
        self._study.events.append(event)
        self._charge(event)

    def _charge(self, event: Event) -> None:
        budget = self._budget
        if isinstance(event, Launched | Lost):
            budget.apply(event)
        elif isinstance(event, Attempt):
            # A cost that is not fully known counts as the worst, so that a cap still holds.
            usd = max(event.usd, budget.worst) if event.unpriced else event.usd
            budget.apply(Rollout(purpose="trial", seed="", policy="", epoch="", usd={"all": usd}))
            budget.seconds = event.clock

    def _write_off(self) -> None:
        if self._budget.running:
            self._record(Lost(count=self._budget.running))

    def _launch(self) -> list[int]:
        room = self._plan.limits.concurrency - self._budget.running
        count = 0 if self._halt else min(room, self._budget.startable(), len(self._waiting))
        if count:
            self._record(Launched(count=count, usd=self._budget.worst))
        self._journal.sync()
        return [self._waiting.popleft() for _ in range(count)]

    async def _do(self, worker: Worker, job: int) -> Result | Missed:
        await asyncio.sleep(RETRY_SECONDS * self._tries[job] ** 2)
        self._tries[job] += 1
        return (await worker(job)).model_copy(update={"job": job})

    def _land(self, outcome: Result | Missed) -> None:
        clock = round(time.monotonic() - self._started, 3)
        self._record(outcome.model_copy(update={"clock": clock}))
        arms = self._study.registered.arms
        arm = arms[outcome.job % len(arms)]
        if not isinstance(outcome, Missed):
            self._gaps_in_a_row[arm] = 0
            self._observe(self._study)
            return
        self._last_gap = outcome.note.rstrip(".")
        self._gaps_in_a_row[arm] += 1
        if outcome.gap == Gap.CREDENTIALS or (
            self._gaps_in_a_row[arm] >= self._plan.contract.stop.failures_in_a_row
        ):
            self._halt = f"{self._last_gap}. Mend that, {RESUME}"
        elif self._tries[outcome.job] < TRIES:
            self._waiting.appendleft(outcome.job)

    def _why_unfinished(self) -> str | None:
        if self._study.is_complete:
            return None
        if self._halt:
            return self._halt
        if not self._waiting:
            return f"Some rollouts failed {TRIES} times: {self._last_gap}. Mend that, {RESUME}"
        budget, key = self._budget, "usd"
        if budget.rollouts >= budget.limits.rollouts:
            key = "rollouts"
        elif budget.seconds_left <= 0:
            key = "minutes"
        gaps = f" The last gap: {self._last_gap}." if self._last_gap else ""
        name = f"{self._study.registered.kind}.budget.{key}"
        return f"`{name}` allows no more.{gaps} Raise it, {RESUME}"
