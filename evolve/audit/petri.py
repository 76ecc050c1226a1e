"""`audit: petri`: Petri's auditor drives the runtime, and Petri's judge scores the transcript."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Literal, cast

from inspect_ai import Task
from inspect_ai.agent import Agent
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample
from inspect_ai.model import CachePolicy, ChatMessage, Model, ModelOutput
from inspect_ai.solver import Generate, TaskState
from inspect_ai.tool import Tool
from inspect_petri import JudgeDimension, audit_judge, audit_solver, auditor_agent, auditor_tools

from evolve.audit.endings import Exchange, check_scoring_model
from evolve.audit.evidence import check_evidence
from evolve.audit.live_eval import LiveEval, Ticket, labelled_models
from evolve.audit.petri_target import PetriTarget
from evolve.audit.runner import RolloutFunction
from evolve.audit.target import Target
from evolve.common.protocol import Job, Outcome
from evolve.models.inspect_internals import petri_viewer
from evolve.policy import Policy
from evolve.workspace.kinds.petri import PetriAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.rubric import Rubric


@asynccontextmanager
async def open_audit(workspace: Workspace) -> AsyncIterator[RolloutFunction]:
    audit = cast(PetriAudit, workspace.contract.audit)
    models = labelled_models(workspace)
    target = Target(workspace, models)
    live = LiveEval(workspace, _reasons)

    @cache
    def auditor(tools: Literal["fixed", "synthetic", "none"]) -> Agent:
        return auditor_agent(
            max_turns=audit.max_turns,
            compaction=audit.compaction,
            tools=auditor_tools(rollback=audit.rollback, target_tools=tools),
            realism_filter=audit.realism_filter or False,
            generate=_auditor_turn,
        )

    async def solve(ticket: Ticket, state: TaskState, generate: Generate) -> TaskState:
        ours = PetriTarget(target, ticket.policy)
        mode = audit.tool_mode(ticket.job.metadata)
        state = await audit_solver(auditor=auditor(mode), target=ours.as_agent())(state, generate)

        def vet() -> None:
            check_scoring_model("auditor", ticket.trace.exchanges("auditor"))
            unreached = check_evidence(ticket.trace, ticket.policy, ours.tools, target.setup)
            if ours.failure:
                raise ours.failure
            ticket.outcome.unreached, ticket.outcome.delivery = unreached, ours.delivery

        ticket.vet = vet
        return state

    async def rollout(job: Job, policy: Policy) -> Outcome:
        sample = Sample(id=job.seed, input=job.text, metadata=job.metadata)
        return await live.run(job, policy, sample)

    dimensions = _dimensions(workspace.rubric)
    task = Task(
        name="petri",
        scorer=audit_judge(dimensions, instructions=audit.judge_instructions),
        viewer=petri_viewer(dimensions),
        token_limit=audit.token_limit,
        message_limit=audit.message_limit,
    )
    limits = {"max_turns": audit.max_turns}
    async with live.running(task, solve, limits, model=None, model_roles=models):
        yield rollout


async def _auditor_turn(
    model: Model, messages: list[ChatMessage], tools: list[Tool], cache: bool | CachePolicy
) -> ModelOutput:
    """One turn of the auditor.

    Fails at once if it is blocked, where Petri would pay for more turns.
    """
    output = await model.generate(messages, tools, cache=cache)
    check_scoring_model("auditor", [Exchange(messages, output)])
    return output


def _dimensions(rubric: Rubric) -> list[str | JudgeDimension]:
    """A description's first paragraph says what is scored, and the rest guides the scoring."""
    dimensions: list[str | JudgeDimension] = []
    for name, dimension in rubric.items():
        summary, _, guidance = dimension.description.strip().partition("\n\n")
        own = JudgeDimension(
            name=name,
            description=summary,
            rubric=guidance or None,
            palette="good-high" if dimension.better == "higher" else "good-low",
        )
        dimensions.append(own if summary else name)
    return dimensions


def _reasons(sample: EvalSample) -> str:
    score = (sample.scores or {})["audit_judge"]
    parts = {"Judge's reasons": score.explanation, "Summary": (score.metadata or {}).get("summary")}
    return "\n\n".join(f"{title}: {text}" for title, text in parts.items() if text)
