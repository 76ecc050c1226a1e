"""Runs an Inspect task's own solvers, with the runtime wherever they would call the model."""

from typing import Any, Literal

from inspect_ai import Task
from inspect_ai._util.registry import registry_kwargs, registry_params
from inspect_ai.model import ChatMessage, GenerateConfig, ModelOutput, execute_tools
from inspect_ai.model._call_tools import get_tools_info
from inspect_ai.solver import Plan, Solver, TaskState, generate, system_message, use_tools
from inspect_ai.tool import ToolCall, ToolInfo
from inspect_ai.tool._tool_def import tool_defs

from evolve.audit.evidence import check_evidence
from evolve.audit.gaps import GapError
from evolve.audit.inspect_loading import inspect_name, solver_steps
from evolve.audit.live_eval import Ticket
from evolve.audit.router import seed_sampling
from evolve.audit.target import Target, check_finished
from evolve.audit.trace import labelled
from evolve.protocol import Gap
from evolve.runtime import Agent, Wiring


def task_plan(task: Task, solver: Literal["task", "runtime"]) -> Plan:
    """The task's steps, with Inspect's own agents reduced to their prompt and their tools."""
    steps = solver_steps(task.setup)
    if solver == "runtime":
        return Plan([*steps, generate()], internal=True)
    for step in solver_steps(task.solver):
        steps += _without_own_loop(step)
    own = task.solver if isinstance(task.solver, Plan) else Plan([], internal=True)
    return Plan(steps, finish=own.finish, cleanup=own.cleanup, internal=True)


def _without_own_loop(step: Solver) -> list[Solver]:
    """The runtime's final text is the answer, so these agents lose their `submit` tool."""
    match inspect_name(step):
        case "submit_tool":
            return []
        case "system_message" if "submit" in registry_params(step):
            return []
        case "basic_agent_loop":
            return [generate()]
        case "react":
            given = registry_params(step)
            tools = registry_kwargs(tools=given.get("tools") or [])["tools"]
            prompt = given.get("prompt")
            text = prompt if isinstance(prompt, str) else _instructions(prompt)
            literal = text.replace("{", "{{").replace("}", "}}")
            return [*([system_message(literal)] if text else []), use_tools(tools), generate()]
    return [step]


def _instructions(prompt: Any) -> str:
    """An `AgentPrompt` is recorded as a list of its fields, or as a mapping."""
    if isinstance(prompt, dict):
        return str(prompt.get("instructions") or "")
    return str(prompt[0] or "") if prompt else ""


class RuntimeSolver:
    """One rollout. `generate` stands in for Inspect's."""

    def __init__(self, target: Target, ticket: Ticket) -> None:
        self._target, self._ticket = target, ticket
        self._tools: set[str] = set()
        self._own_calls = 0

    async def solve(self, plan: Plan, state: TaskState) -> TaskState:
        ticket = self._ticket
        seed_sampling(ticket.job.rng)
        state = await plan(state, self.generate)
        if len(ticket.trace.calls) > self._own_calls:
            raise GapError(
                Gap.WRONG_RECEIPT,
                "The task's solver called a model itself, out of the policy's reach. Have it call "
                "`generate`, or set `audit.solver: runtime`.",
            )
        ticket.outcome.unreached = check_evidence(
            ticket.trace, ticket.policy, self._tools, self._target.setup
        )
        return state

    async def generate(
        self, state: TaskState, tool_calls: str = "loop", **settings: Any
    ) -> TaskState:
        target, trace = self._target, self._ticket.trace
        config = GenerateConfig(**settings | {"cache": False})
        offered = [] if tool_calls == "none" else get_tools_info(await tool_defs(state.tools))
        self._tools.update(tool.name for tool in offered)
        choice = state.tool_choice

        async def act(messages: list[ChatMessage], tools: list[ToolInfo]) -> ModelOutput:
            nonlocal choice
            # A forced choice holds for one call, or the agent could never answer.
            forced, choice = choice, choice if choice == "none" else None
            return await target.model.generate(messages, tools, forced, config)

        async def execute(output: ModelOutput, calls: list[ToolCall]) -> list[ChatMessage]:
            asking = output.message.model_copy(update={"tool_calls": calls})
            return (await execute_tools([asking], state.tools, config.max_tool_output)).messages

        wiring = Wiring(
            model=target.name,
            generate=act,
            tools=lambda: offered,
            execute=execute,
            side_generate=labelled(target.model.generate),
            judge=target.judge,
            price=target.price,
        )
        before = len(trace.calls)
        agent = Agent(self._ticket.policy, wiring, target.setup)
        result = await agent.run(state.messages, verify=target.judge is not None)
        self._own_calls += len(trace.calls) - before
        trace.charge_jev(result.usage.get("verifier"))
        check_finished(result)
        assert result.output is not None
        state.output, self._ticket.outcome.delivery = result.output, result.delivery
        return state
