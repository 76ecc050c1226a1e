"""One Inspect eval that stays open. Each job joins it as a sample, and leaves when that ends."""

import asyncio
import functools
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any

import anyio
from inspect_ai import Epochs, SampleSource, Task, enqueue_sample, eval_async, task_with
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, EvalSample, list_eval_logs_async, read_eval_log_async
from inspect_ai.model import Model
from inspect_ai.scorer import Score, Scorer, Target
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError

from evolve.audit.endings import Forfeit, check_scoring_model
from evolve.audit.gaps import GapError, classify
from evolve.audit.models import role_models
from evolve.audit.rollout_log import write_rollout_log
from evolve.audit.samples import check_ended, read_scores
from evolve.audit.trace import Trace, active_trace, playing
from evolve.common.errors import EvolveError
from evolve.common.protocol import Gap, Job, Outcome
from evolve.models.failures import causes
from evolve.models.inspect_internals import init_display_type, set_role
from evolve.policy import Policy
from evolve.workspace.loading import Workspace

# A rollout is stopped this long before its timeout, so that its log can still be written.
LOG_SECONDS = 2.0


@dataclass
class Ticket:
    """One job on its way through the eval. The solver fills in `outcome` as it learns."""

    job: Job
    policy: Policy
    trace: Trace
    outcome: Outcome
    deadline: float
    ended: asyncio.Future[EvalSample] = field(default_factory=asyncio.Future)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    failure: GapError | None = None
    forfeit: Forfeit | None = None
    remarks: list[str] = field(default_factory=list)
    solving: bool = False
    vet: Callable[[], None] | None = None
    """Raises any gap before a judge is paid. While it is None there is nothing to score."""


Solve = Callable[[Ticket, TaskState, Generate], Awaitable[TaskState]]


def labelled_models(workspace: Workspace) -> dict[str, Model]:
    models = role_models(workspace)
    for role, model in models.items():
        set_role(model, role)
    return models


class LiveEval(SampleSource):
    """A running Inspect eval that takes jobs one by one.

    Inspect asks a source for samples only when idle, so they are pushed in from outside.
    """

    def __init__(self, workspace: Workspace, explain: Callable[[EvalSample], str]) -> None:
        self._workspace, self._explain = workspace, explain
        self._tickets: dict[tuple[str, int], Ticket] = {}
        self._repeats: Counter[str] = Counter()
        self._inside: asyncio.Future[Context] = asyncio.Future()
        self._woken = asyncio.Event()
        self._closed = False
        self._header: EvalLog

    @asynccontextmanager
    async def running(
        self, task: Task, solve: Solve, limits: dict[str, int], **options: Any
    ) -> AsyncIterator[None]:
        """Keep `task` open with `solve` as its solver. `options` go to Inspect's `eval`.

        `limits` are those that `solve` applies itself. They are recorded in the logs.
        """
        init_display_type("none")
        # Not `task_with(scorer=...)`, which would apply the task's metrics a second time.
        task.scorer = [self._scorer(scorer) for scorer in task.scorer or []]
        task.setup = task.early_stopping = None
        task_with(task, dataset=self, solver=self._solver(solve, limits), epochs=Epochs(1, []))
        with TemporaryDirectory(prefix="evolve-eval-") as scratch:
            evaluation = asyncio.create_task(self._evaluate(task, scratch, options))
            try:
                either: list[asyncio.Future[Any]] = [evaluation, self._inside]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if evaluation.done():
                    raise EvolveError(evaluation.result())
                (log,) = await list_eval_logs_async(scratch)
                self._header = await read_eval_log_async(log, header_only=True)
                yield
            finally:
                self._closed = True
                self._woken.set()
                for ticket in self._tickets.values():
                    _abandon(ticket)
                await evaluation

    async def run(self, job: Job, policy: Policy, sample: Sample) -> Outcome:
        if self._closed:
            raise GapError(Gap.CRASH, "Inspect's eval has ended.")
        timeout = self._workspace.contract.audit.timeout
        deadline = anyio.current_time() + timeout - min(LOG_SECONDS, timeout / 10)
        ticket = Ticket(job, policy, active_trace(), Outcome(id=job.id), deadline)
        # Repeats of a seed are its epochs, so that scorers see the sample's own id.
        name = str(sample.id)
        self._repeats[name] += 1
        self._tickets[name, self._repeats[name]] = ticket
        self._inside.result().run(enqueue_sample, sample, epoch=self._repeats[name])
        self._woken.set()
        try:
            ended = await asyncio.shield(ticket.ended)
        except asyncio.CancelledError:
            _abandon(ticket)
            raise
        outcome = self._outcome(ticket, ended)
        try:
            outcome.log = await write_rollout_log(
                self._workspace, self._header, ended, policy, outcome
            )
        except (OSError, ValueError) as error:
            # The scores have been paid for, and stand without their transcript.
            outcome.note += f"\n\nThe log could not be written: {error}"
        return outcome

    async def next_samples(self) -> list[Sample] | None:
        if not self._inside.done():
            self._inside.set_result(copy_context())
        if not self._closed:
            await self._woken.wait()
            self._woken.clear()
        return None if self._closed else []

    async def sample_complete(self, sample: EvalSample) -> None:
        self._tickets.pop((str(sample.id), sample.epoch)).ended.set_result(sample)

    async def _evaluate(self, task: Task, scratch: str, options: dict[str, Any]) -> str:
        """Why the eval ended. Inspect's own log gets no samples, since it cannot mask them."""
        try:
            (log,) = await eval_async(
                task,
                log_dir=scratch,
                log_format="eval",
                log_samples=False,
                log_realtime=False,
                score_display=False,
                ctl_server=False,
                cache=False,
                fail_on_error=False,
                retry_on_error=0,
                score_on_error=False,
                # The loop limits the jobs in flight. The rest is room for abandoned ones.
                max_samples=2 * self._workspace.contract.audit.concurrency,
                **options,
            )
            cause = log.error.message if log.error else log.status
        except Exception as error:
            cause = str(classify(error))
        self._closed, cause = True, f"Inspect's eval ended: {cause}"
        for ticket in self._tickets.values():
            ticket.ended.set_exception(GapError(Gap.CRASH, cause))
        return cause

    def _solver(self, solve: Solve, limits: dict[str, int]) -> Solver:
        @solver
        def evolve_runtime(limits: dict[str, int]) -> Solver:
            async def run(state: TaskState, generate: Generate) -> TaskState:
                ticket = self._tickets[str(state.sample_id), state.epoch]
                ticket.solving = True
                try:
                    return await self._stage(ticket, lambda: solve(ticket, state, generate))
                finally:
                    ticket.solving = False

            return run

        rounds = self._workspace.contract.runtime.max_rounds
        return evolve_runtime(limits | ({"max_rounds": rounds} if rounds else {}))

    def _scorer(self, scorer: Scorer) -> Scorer:
        @functools.wraps(scorer)
        async def score(state: TaskState, target: Target) -> Score | None:
            ticket = self._tickets[str(state.sample_id), state.epoch]
            if ticket.solving:  # an agent with several attempts scores each as it goes
                with playing("judge"):
                    return await scorer(state, target)
            if (vet := ticket.vet) is None:
                return None

            async def vetted() -> Score | None:
                vet()
                return await scorer(state, target)

            with playing("judge"):
                return await self._stage(ticket, vetted)

        return score

    async def _stage[T](self, ticket: Ticket, work: Callable[[], Awaitable[T]]) -> T:
        """Run a solver or scorer under the job's trace and deadline, which Inspect's tasks do not
        inherit.
        """
        ticket.trace.activate()
        try:
            with anyio.CancelScope(deadline=ticket.deadline) as ticket.scope:
                return await work()
        except Exception as error:
            if not any(isinstance(link, LimitExceededError) for link in causes(error)):
                ticket.failure = classify(error)
            raise
        timeout = self._workspace.contract.audit.timeout
        ticket.failure = GapError(Gap.TIMEOUT, f"No result within `audit.timeout` ({timeout:g} s).")
        raise ticket.failure

    def _outcome(self, ticket: Ticket, sample: EvalSample) -> Outcome:
        rubric, petri = self._workspace.rubric, self._workspace.contract.audit.kind == "petri"
        try:
            if failure := _failure(ticket):
                raise failure
            check_ended(sample, limits_are_scored=not petri)
            check_scoring_model("judge", ticket.trace.exchanges("judge"))
            scores = read_scores(sample.scores or {}, petri=petri, wanted=rubric)
            if ticket.forfeit:
                scores = ticket.forfeit.apply(scores, {name: rubric[name].worst for name in scores})
        except GapError as error:
            return Outcome(id=ticket.job.id, gap=error.gap, note=str(error))
        facts = [ticket.forfeit.cause] if ticket.forfeit else []
        facts += [f"The agent reached its {sample.limit.type} limit."] if sample.limit else []
        note = "\n".join([*facts, self._explain(sample), *ticket.remarks])
        answers = (score.answer for score in (sample.scores or {}).values() if score.answer)
        found = {"scores": scores, "note": note, "answer": next(answers, None)}
        return ticket.outcome.model_copy(update=found)


def _failure(ticket: Ticket) -> GapError | None:
    """The job's failure. A failed request comes first, since the agent may have swallowed it."""
    if ticket.failure and ticket.failure.gap is Gap.TIMEOUT:
        return ticket.failure
    if cached := next((call for call in ticket.trace.calls if call.cached), None):
        return GapError(Gap.CACHED, f"A gateway's cache served the {cached.role} model's reply.")
    return ticket.trace.failure or ticket.failure


def _abandon(ticket: Ticket) -> None:
    ticket.deadline = 0.0
    ticket.scope.cancel()
