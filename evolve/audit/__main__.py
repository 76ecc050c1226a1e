"""The built-in audits as a process: `python -m evolve.audit [--serve]`, in a workspace."""

import argparse
import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from evolve.audit.base import open_audit
from evolve.audit.runner import Runner
from evolve.common.errors import ApprovalNeeded, EvolveError
from evolve.common.masking import Masker, printable
from evolve.common.protocol import MODELS, OUTPUT_FD, Job, Outcome
from evolve.policy import load_overrides
from evolve.workspace.approval import is_approved, needs_approval
from evolve.workspace.loading import Workspace, load_workspace

MAX_JOB_BYTES = 1 << 28


async def serve(workspace: Workspace, output: TextIO) -> None:
    """Answer jobs from stdin until it closes. Then nobody is listening, so work stops."""
    jobs = asyncio.StreamReader(limit=MAX_JOB_BYTES)
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(jobs), sys.stdin)
    async with _open_runner(workspace) as runner, asyncio.TaskGroup() as group:
        running: set[asyncio.Task[None]] = set()

        async def answer(job: Job) -> None:
            _write(await runner.run(job), output)

        print(json.dumps({"ready": True}), file=output, flush=True)
        async for line in jobs:
            task = group.create_task(answer(Job.model_validate(json.loads(line))))
            running.add(task)
            task.add_done_callback(running.discard)
        for task in running:
            task.cancel()


async def audit_once(workspace: Workspace, output: TextIO) -> None:
    """Score the tuning cases with the current policy and any overrides in the environment."""
    loaded = load_overrides(os.environ, workspace.policy)
    if needs_approval(workspace.contract) and not is_approved(workspace.layout, workspace.hash):
        raise ApprovalNeeded("A hosted model would be called. Approve that with `evolve measure`.")
    seeds = enumerate(workspace.seeds.search[: workspace.contract.budget.rollouts])
    async with _open_runner(workspace) as runner, asyncio.TaskGroup() as group:

        async def work() -> None:
            for rng, seed in seeds:
                job = Job(id=seed.id, seed=seed.id, text=seed.text, metadata=seed.metadata, rng=rng)
                _write(await asyncio.create_task(runner.run(job, loaded)), output)

        for _ in range(workspace.contract.audit.concurrency):
            group.create_task(work())


@asynccontextmanager
async def _open_runner(workspace: Workspace) -> AsyncIterator[Runner]:
    async with open_audit(workspace) as rollout:
        yield Runner(workspace, rollout)


def _with_models(workspace: Workspace) -> Workspace:
    models = workspace.contract.models | json.loads(os.environ.get(MODELS, "{}"))
    return replace(workspace, contract=workspace.contract.model_copy(update={"models": models}))


def _write(outcome: Outcome, output: TextIO) -> None:
    print(json.dumps(outcome.model_dump(exclude_defaults=True)), file=output, flush=True)


def _open_output() -> TextIO:
    """Results get a descriptor of their own, and whatever a library prints goes to stderr."""
    descriptor = int(os.environ.pop(OUTPUT_FD, 0)) or os.dup(sys.stdout.fileno())
    os.set_inheritable(descriptor, False)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return os.fdopen(descriptor, "w", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m evolve.audit", description=audit_once.__doc__)
    parser.add_argument("--serve", action="store_true", help="take jobs from `evolve run`")
    run = serve if parser.parse_args().serve else audit_once
    try:
        asyncio.run(run(_with_models(load_workspace(Path.cwd())), _open_output()))
    except* EvolveError as errors:
        error = errors.exceptions[0]
        print(printable(Masker().text(f"evolve: {error}")), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
    except* BrokenPipeError:
        sys.exit(1)
    except* KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
