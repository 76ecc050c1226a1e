"""Runs a study's jobs within its budget, or resumes it from its ledger."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from anyio.from_thread import start_blocking_portal

from evolve.common.journal import Journal
from evolve.common.protocol import Gap
from evolve.common.version import __version__
from evolve.engine.budget import Budget
from evolve.engine.dispatch import Dispatcher, Work
from evolve.events.records import Launched, Lost
from evolve.models.servers import require_a_key_each
from evolve.study import records
from evolve.study.plan import Plan
from evolve.study.records import (
    Attempt,
    Event,
    FailedAttempt,
    Result,
    Study,
    ledger_files,
    read_study,
)
from evolve.workspace.approval import Approval, require_approval
from evolve.workspace.contract import Stop
from evolve.workspace.credentials import require_credentials
from evolve.workspace.lock import sole_writer

TRIES = 3
RETRY_SECONDS = 2.0
RESUME = "then run the same command to resume."
# Ids and labels are left alone: masking one would cut the links between rows.
_FREE_TEXT = ("note", "error", "raw", "judgements", "parts", "cases", "settings")

Observer = Callable[[Study], None]
# Takes a job's number, and the seconds to wait before starting it.
DoJob = Callable[[int, float], Result | FailedAttempt]


def find_study(plan: Plan) -> Study | None:
    """The latest stored study with this plan's registration."""
    studies = map(read_study, reversed(ledger_files(plan.layout, plan.registered.kind)))
    return next((s for s in studies if s and s.registered.id == plan.registered.id), None)


def run_study(
    plan: Plan, approval: Approval, observe: Observer, *, new: bool = False
) -> tuple[Study, str | None]:
    """Runs or resumes the study. Returns it, with the reason if it is still incomplete."""
    if not new and (found := find_study(plan)) and found.is_complete:
        return found, None
    require_approval(plan.layout, plan.hash, approval, plan.subject)
    require_a_key_each(plan.registered.models.values())
    require_credentials(plan.missing_credentials, plan.layout.program)
    with sole_writer(plan.layout), _open_engines(plan) as do_job:
        found = None if new else find_study(plan)
        study = found or _new_study(plan)
        with closing(Journal(study.path, records.FORMAT)) as journal:
            session = _Session(plan, study, journal, observe, do_job)
            if not found:
                session.write(study.registered)
            unfinished = session.run()
    # Read back, so that what is shown is what was stored, with its masking.
    return read_study(study.path) or study, unfinished


@contextmanager
def _open_engines(plan: Plan) -> Iterator[DoJob]:
    """Gives a blocking function that runs one job. The async engines share an event loop thread."""
    started: list[Future[Result | FailedAttempt]] = []

    async def attempt(job: int, pause: float) -> Result | FailedAttempt:
        await asyncio.sleep(pause)
        return (await worker(job)).model_copy(update={"job": job})

    def do_job(job: int, pause: float) -> Result | FailedAttempt:
        started.append(call := portal.start_task_soon(attempt, job, pause))
        return call.result()

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(plan.open(plan)) as worker,
    ):
        try:
            yield do_job
        finally:
            # Jobs that were recorded as lost must send nothing more while the engines close.
            for call in started:
                call.cancel()


def _new_study(plan: Plan) -> Study:
    kind = plan.registered.kind
    name = f"{kind}-{max(ledger_files(plan.layout, kind).values(), default=0) + 1}"
    now = datetime.now(UTC).isoformat(timespec="seconds")
    plan.layout.studies.mkdir(parents=True, exist_ok=True)
    stamp = {"name": name, "time": now, "version": __version__}
    return Study(plan.layout.studies / f"{name}.jsonl", plan.registered.model_copy(update=stamp))


class _Session:
    def __init__(
        self, plan: Plan, study: Study, journal: Journal, observe: Observer, do_job: DoJob
    ) -> None:
        self._plan, self._study, self._journal, self._observe = plan, study, journal, observe
        self._do_job, limits = do_job, plan.limits
        self._budget = Budget(plan.budget, limits.worst_usd or 0.0, limits.concurrency)
        for event in study.events:
            self._charge(event)
        self._started = time.monotonic() - self._budget.seconds
        self._waiting = deque(sorted(set(range(study.registered.planned)) - study.done))
        self._tries: Counter[int] = Counter()
        self._gaps_in_a_row: Counter[str] = Counter()
        self._halt: str | None = None
        self._last_gap = ""

    def run(self) -> str | None:
        self._record_lost_jobs()
        self._observe(self._study)
        dispatcher = Dispatcher[Result | FailedAttempt](
            self._budget, self._receive, self._journal.sync
        )
        try:
            dispatcher.fill(self._next_job)
            while dispatcher.working:
                dispatcher.collect()
                dispatcher.fill(self._next_job)
                self._journal.sync()
        finally:
            self._record_lost_jobs()
            self._journal.sync()
        return self._why_unfinished()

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
            budget.settle({"all": usd}, 0.0, event.unpriced)
            budget.seconds = event.clock

    def _record_lost_jobs(self) -> None:
        if self._budget.running:
            self._record(Lost(count=self._budget.running))

    def _next_job(self, affordable: int) -> Work[Result | FailedAttempt] | None:
        if self._halt or not self._waiting:
            return None
        job = self._waiting.popleft()
        pause = RETRY_SECONDS * self._tries[job] ** 2
        self._tries[job] += 1
        return Work(lambda: [self._do_job(job, pause)])

    def _receive(self, outcome: Result | FailedAttempt | Launched) -> None:
        if isinstance(outcome, Launched):
            self._record(outcome)
            return
        clock = round(time.monotonic() - self._started, 3)
        self._record(outcome.model_copy(update={"clock": clock}))
        arms = self._study.registered.arms
        arm = arms[outcome.job % len(arms)]
        if not isinstance(outcome, FailedAttempt):
            self._gaps_in_a_row[arm] = 0
            self._observe(self._study)
            return
        self._last_gap = outcome.note.rstrip(".")
        self._gaps_in_a_row[arm] += 1
        lasting = outcome.gap in (Gap.CREDENTIALS, Gap.QUOTA)
        if lasting or self._gaps_in_a_row[arm] >= Stop().failures_in_a_row:
            self._halt = f"{self._last_gap}. Fix that, {RESUME}"
        elif self._tries[outcome.job] < TRIES:
            self._waiting.appendleft(outcome.job)

    def _why_unfinished(self) -> str | None:
        if self._study.is_complete:
            return None
        if self._halt:
            return self._halt
        if not self._waiting:
            return f"Some attempts failed {TRIES} times: {self._last_gap}. Fix that, {RESUME}"
        budget, key = self._budget, "usd"
        if budget.rollouts >= budget.limits.rollouts:
            key = "rollouts"
        elif budget.seconds_left <= 0:
            key = "minutes"
        gaps = f" The last failure: {self._last_gap}." if self._last_gap else ""
        name = f"{self._study.registered.kind}.budget.{key}"
        return f"`{name}` is used up.{gaps} Raise it, {RESUME}"
