"""Writes one rollout as an Inspect log of its own, with credentials masked."""

import re
from datetime import UTC, datetime
from uuid import uuid4

from inspect_ai.log import (
    EvalLog,
    EvalMetric,
    EvalResults,
    EvalSample,
    EvalScore,
    EvalStats,
    write_eval_log_async,
)
from pydantic import BaseModel

from evolve.common.masking import Masker
from evolve.common.protocol import Outcome
from evolve.policy import Policy
from evolve.workspace.loading import Workspace

FORMAT = 1


async def write_rollout_log(
    workspace: Workspace, header: EvalLog, sample: EvalSample, policy: Policy, outcome: Outcome
) -> str:
    """The log's path in the workspace. It is whole on disk before the outcome is reported."""
    now, name = datetime.now(UTC).replace(microsecond=0), uuid4().hex[:16]
    ours = {"format": FORMAT, "job": outcome.id, "policy": policy.hash, "gap": outcome.gap}
    dataset = {"samples": 1, "sample_ids": [sample.id]}
    spec = header.eval.model_copy(
        update={
            "eval_id": name,
            "task_id": name,
            "created": now.isoformat(),
            # The viewer's list of logs shows the arguments, and not the sample.
            "task_args": {"seed": sample.id} | header.eval.task_args,
            "task_args_passed": {"seed": sample.id} | header.eval.task_args_passed,
            "tags": [f"policy:{policy.hash}", *([f"gap:{outcome.gap}"] if outcome.gap else [])],
            "metadata": (header.eval.metadata or {}) | {"evolve": ours},
            "config": header.eval.config.model_copy(update={"log_samples": True}),
            "dataset": header.eval.dataset.model_copy(update=dataset),
        }
    )
    masker = workspace.masker.with_shapes()
    log = EvalLog(
        status="success",
        eval=_masked(spec, masker),
        plan=_masked(header.plan, masker),
        results=_results(outcome, workspace.contract.goal),
        stats=EvalStats(
            started_at=sample.started_at or "",
            completed_at=sample.completed_at or "",
            model_usage=sample.model_usage,
            role_usage=sample.role_usage,
        ),
    )
    log.samples = [_masked(sample.model_copy(update={"epoch": 1}), masker)]
    seed = re.sub(r"[^A-Za-z0-9]+", "-", masker.text(str(sample.id)))[:60]
    path = workspace.layout.local("logs") / f"{now:%Y-%m-%dT%H-%M-%S}+00-00_{seed}_{name}.eval"
    await write_eval_log_async(log, path)
    return path.relative_to(workspace.root).as_posix()


def _results(outcome: Outcome, goal: str) -> EvalResults:
    """The viewer's list shows the first score, so the goal leads."""
    scores = sorted((outcome.scores or {}).items(), key=lambda item: item[0] != goal)
    means = {name: {"mean": EvalMetric(name="mean", value=value)} for name, value in scores}
    return EvalResults(
        total_samples=1,
        completed_samples=int(outcome.gap is None),
        scores=[EvalScore(name=name, scorer=name, metrics=mean) for name, mean in means.items()],
    )


def _masked[T: BaseModel](record: T, masker: Masker) -> T:
    data = record.model_dump(mode="json", exclude_none=True, fallback=lambda _: None)
    masked = masker.data(data)
    return record if masked == data else record.model_validate(masked)
