"""`audit: inspect`: an existing task's samples and scorers, with the runtime as its agent."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from functools import partial
from typing import Any, cast
from unittest.mock import patch

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample
from inspect_ai.model import GenerateConfig, Model, ModelOutput
from inspect_ai.solver import Generate, TaskState

from evolve.audit.gaps import GapError
from evolve.audit.inspect_loading import content_hash, load_task, named_samples
from evolve.audit.inspect_media import with_media_inline
from evolve.audit.inspect_solver import RuntimeSolver, running_solver, task_plan
from evolve.audit.live_eval import LiveEval, Ticket, labelled_models
from evolve.audit.runner import RolloutFunction
from evolve.audit.target import Target
from evolve.audit.trace import active_trace, part_played, playing
from evolve.common.errors import InputError
from evolve.common.protocol import Gap, Job, Outcome
from evolve.models.inspect_internals import set_role
from evolve.policy import Policy
from evolve.workspace.contract import Sampling
from evolve.workspace.kinds.inspect_listing import listing_file
from evolve.workspace.kinds.inspect_task import InspectAudit
from evolve.workspace.loading import Workspace


@asynccontextmanager
async def open_audit(workspace: Workspace) -> AsyncIterator[RolloutFunction]:
    audit = cast(InspectAudit, workspace.contract.audit)
    models = labelled_models(workspace)
    target = Target(workspace, models)
    task, samples = _load(workspace, audit)
    plan = task_plan(task, audit.solver)
    live = LiveEval(workspace, _reasons)

    async def solve(ticket: Ticket, state: TaskState, generate: Generate) -> TaskState:
        return await RuntimeSolver(target, ticket).solve(plan, state, generate)

    async def rollout(job: Job, policy: Policy) -> Outcome:
        sample = await with_media_inline(samples[job.seed], task)
        sample.id = job.seed if sample.id is None else sample.id
        return await live.run(job, policy, sample)

    roles = _roles(task, models)
    task.model = task.model_roles = None
    # As `eval(max_tokens=...)` does, the contract wins over the task's own settings.
    sampling = workspace.contract.sampling.get("target", Sampling())
    task.config = task.config.merge(GenerateConfig(**sampling.model_dump()))
    task.config.max_retries = task.config.max_connections = task.config.cache = None
    with _only_models_of(workspace, models):
        async with live.running(task, solve, {}, model=target.model, model_roles=roles):
            yield rollout


def _roles(task: Task, models: dict[str, Model]) -> dict[str, Model]:
    """The contract names the models. A simulated user must not be under the policy."""
    user = copy(models.get("auditor", models["target"]))
    set_role(user, "user")
    graders = ["grader", *(task.model_roles or ())]
    roles = dict.fromkeys(graders, models["judge"]) if "judge" in models else {}
    return roles | {"user": user} | models


def _load(workspace: Workspace, audit: InspectAudit) -> tuple[Task, dict[str, Sample]]:
    """The task, once its samples are known to be the ones that the epoch was made from."""
    program = workspace.layout.program
    try:
        task = load_task(audit.task, audit.args)
        samples = named_samples(task)
    except Exception as error:
        cause = f"cannot load `{audit.task}`: {error}"
        raise InputError(program, cause, "Try it with `inspect eval`.", "audit.task") from None
    for seed in workspace.seeds:
        if (
            seed.id not in samples
            or content_hash(samples[seed.id], task) != seed.metadata["content"]
        ):
            listing_file(workspace.root, audit.task, audit.args).unlink(missing_ok=True)
            cause = f"the dataset has changed since it was listed (sample `{seed.id}`)"
            remedy = (
                "Run `evolve check` again. If this recurs, make the dataset load alike each time."
            )
            raise InputError(program, cause, remedy, "audit.task")
    return task, samples


@contextmanager
def _only_models_of(workspace: Workspace, models: dict[str, Model]) -> Iterator[None]:
    """A model that the task's code names would escape the approval and the `usd` cap.

    One that the contract names too is swapped for the contract's, which is metered. The solvers'
    calls to the target go through the runtime.
    """
    generate = Model.generate
    named = {
        name: models[role] for role, name in workspace.contract.models.items() if role in models
    }
    if "judge" in models:
        named[workspace.contract.models["judge"]] = models["judge"]

    async def guarded(model: Model, *args: Any, **kwargs: Any) -> ModelOutput:
        solver, scoring = running_solver(), part_played("") == "judge"
        if solver and model.role == "target" and not scoring:
            return await solver.generate(partial(generate, model), *args, **kwargs)
        if not any(model.api is ours.api for ours in models.values()):
            if str(model) not in named:
                cause = f"The task calls `{model}`, which program.md does not name."
                refusal = GapError(Gap.ERROR, f"{cause} Name it as `models.judge`.")
                # Kept, because the task may catch it and score the sample without that model.
                active_trace().failures[str(model), "act"] = refusal
                raise refusal
            model = named[str(model)]
        with playing("judge" if scoring else "helper"):
            return await generate(model, *args, **kwargs)

    with patch.object(Model, "generate", guarded):
        yield


def _reasons(sample: EvalSample) -> str:
    lines = [
        f"{name}: {score.value}. {score.explanation or ''}".strip()
        for name, score in (sample.scores or {}).items()
    ]
    if sample.target:
        lines.append(f"Expected: {sample.target}")
    for message in sample.messages:
        if message.role == "tool" and message.error:
            lines.append(f"tool error: {message.error.message}")
        elif message.role != "system" and message.text:
            lines.append(f"{message.role}: {message.text}")
        for call in (message.tool_calls or []) if message.role == "assistant" else []:
            lines.append(
                f"called {call.function}({json.dumps(call.arguments, ensure_ascii=False)})"
            )
    return "\n".join(lines)
