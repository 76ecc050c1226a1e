"""Runs a workspace's built-in audit in this process, as its child would."""

import asyncio
from contextlib import asynccontextmanager

from evolve.audit.base import open_audit
from evolve.audit.runner import Runner
from evolve.common.protocol import Job
from evolve.policy import Policy
from evolve.policy.overrides import Loaded
from evolve.workspace.loading import load_workspace


@asynccontextmanager
async def auditing(root):
    """Gives `start(policy, seed)`, which returns the task of one rollout."""
    workspace = load_workspace(root)
    async with open_audit(workspace) as rollout:
        runner = Runner(workspace, rollout)

        def start(policy=None, seed=0):
            one = workspace.seeds.search[seed]
            job = Job(id=f"job-{seed}", seed=one.id, text=one.text, metadata=one.metadata)
            loaded = Loaded(Policy.model_validate(policy or {}), {})
            return asyncio.create_task(runner.run(job, loaded))

        yield start


def roll_out(root, *policies):
    """An outcome for each policy on the first seed, one after another."""

    async def run():
        async with auditing(root) as start:
            return [await start(policy) for policy in policies or [None]]

    return asyncio.run(run())
