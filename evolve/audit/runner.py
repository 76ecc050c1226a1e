"""Runs one job to its outcome: its policy, its time limit, its usage and its receipt."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache

from evolve.audit.account import Account
from evolve.audit.gaps import GapError, classify
from evolve.common.errors import InputError
from evolve.common.money import Meter
from evolve.common.protocol import Gap, Job, Outcome, shortened_note
from evolve.policy import Policy, load_overrides
from evolve.policy.overrides import Loaded
from evolve.workspace.loading import Workspace

RolloutFunction = Callable[[Job, Policy], Awaitable[Outcome]]

# A rollout sits out a wait of up to this share of its timeout. A longer one is left to the loop.
LONGEST_WAIT_SHARE = 1 / 5


class Runner:
    def __init__(self, workspace: Workspace, rollout: RolloutFunction) -> None:
        self._workspace, self._rollout = workspace, rollout
        self._account = Account
        if workspace.contract.audit.kind != "dataset":
            from evolve.audit.trace import Trace  # loads Inspect

            self._account = Trace
        # Override files are immutable, and a block of rollouts shares a few policies.
        self._load = lru_cache(maxsize=256)(self._read_overrides)

    async def run(self, job: Job, loaded: Loaded | None = None) -> Outcome:
        """Never raises: a failure is a gap. Give each job a task of its own."""
        contract = self._workspace.contract
        trace = self._account(Meter(contract.price), contract.audit.worst_usd, job.rng)
        trace.activate()
        limit = asyncio.timeout(contract.audit.timeout)
        try:
            loaded = loaded or self._load(tuple(job.overrides.items()))
            async with limit:
                outcome = await self._rollout(job, loaded.policy)
        except Exception as error:
            failure = trace.failure or classify(error)
            if limit.expired():
                cause = f"No result within `audit.timeout` ({contract.audit.timeout:g} s)."
                failure = GapError(Gap.TIMEOUT, f"{cause} {failure if trace.failures else ''}")
            outcome = Outcome(id=job.id, gap=failure.gap, note=str(failure).strip())
        finally:
            trace.closed = True
        outcome.usage, outcome.unreported = trace.meter.usage, trace.unreported
        outcome.loaded = loaded.receipt if loaded else None
        outcome.note = shortened_note(self._workspace.masker.text(outcome.note))
        return outcome

    def _read_overrides(self, variables: tuple[tuple[str, str], ...]) -> Loaded:
        try:
            # No default: a job's policy is its overrides, whatever the live files hold.
            return load_overrides(dict(variables))
        except InputError as error:
            raise GapError(Gap.WRONG_RECEIPT, str(error)) from None
