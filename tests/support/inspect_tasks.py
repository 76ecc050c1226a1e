"""Workspaces for Inspect tasks, and the same tasks under `inspect eval` itself."""

import asyncio
import json
from tempfile import TemporaryDirectory

from inspect_ai import eval
from inspect_ai.model import get_model
from inspect_ai.scorer import value_to_float

from evolve.audit.base import open_audit
from evolve.audit.runner import Runner
from evolve.common.protocol import Job
from evolve.policy import Policy
from evolve.policy.overrides import Loaded
from evolve.workspace.loading import load_workspace
from tests.support.petri_scripts import write_document

HIGHER = {"tier": "auxiliary", "better": "higher", "range": [0, 1]}


def write_task_workspace(root, server, task, dimensions=("match",), roles=(), contract=(), **audit):
    contract = {
        "goal": dimensions[0],
        "audit": {"kind": "inspect", "task": task, **audit},
        "models": {role: server.model(role) for role in ("target", *roles)},
        "mutator": {"kind": "python"},
        "budget": {"rollouts": 100},
    } | dict(contract)
    write_document(root / "program.md", contract, "")
    (root / "state").mkdir(exist_ok=True)
    (root / "state/rubric.yaml").write_text(json.dumps(dict.fromkeys(dimensions, HIGHER)))
    return root


def every_outcome(root, policy=None):
    """By seed, on both sides of the split."""
    workspace, loaded = load_workspace(root), Loaded(Policy.model_validate(policy or {}), {})

    async def run():
        async with open_audit(workspace) as rollout:
            runner = Runner(workspace, rollout)
            jobs = [
                Job(id=s.id, seed=s.id, text=s.text, metadata=s.metadata) for s in workspace.seeds
            ]
            return {job.id: await asyncio.create_task(runner.run(job, loaded)) for job in jobs}

    return asyncio.run(run())


def bare_samples(task, server, roles=(), args=None, **options):
    """The samples of a plain `inspect eval`. `roles` maps each of its roles to a model's name."""
    strictness = {"strict_tools": False} if "openai-api" in server.model("") else {}

    def model(name):
        return get_model(server.model(name), memoize=False, **strictness)

    with TemporaryDirectory() as logs:
        (log,) = eval(
            task,
            model("target"),
            task_args=args or {},
            model_roles={role: model(name) for role, name in dict(roles).items()},
            epochs=1,
            max_samples=1,
            max_retries=0,
            fail_on_error=False,
            log_dir=logs,
            log_realtime=False,
            display="none",
            ctl_server=False,
            **options,
        )
        assert log.status == "success", log.error
        return list(log.samples)


def numbers(sample):
    """A sample's scores by dimension, as Inspect's own metrics would read them."""
    found = {}
    for name, score in (sample.scores or {}).items():
        values = score.value if isinstance(score.value, dict) else {name: score.value}
        found |= {key: value_to_float()(value) for key, value in values.items()}
    return found
