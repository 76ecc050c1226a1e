"""Runs an Inspect task's own solvers and agents as written, with the policy on their model calls.

The task keeps its loop and runs its own tools. So with an empty policy the model is sent what
`inspect eval` would send it.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from inspect_ai import Task
from inspect_ai.model import (
    ChatMessage,
    ChatMessageUser,
    GenerateConfig,
    ModelOutput,
    execute_tools,
)
from inspect_ai.solver import Generate, Plan, TaskState, generate
from inspect_ai.tool import ToolCall, ToolChoice, ToolDef, ToolFunction, ToolInfo, ToolSource
from inspect_ai.util import LimitExceededError

from evolve.audit.endings import rule_on_target, target_endings
from evolve.audit.evidence import check_evidence
from evolve.audit.gaps import GapError
from evolve.audit.inspect_loading import solver_steps
from evolve.audit.live_eval import Ticket
from evolve.audit.router import seed_sampling
from evolve.audit.target import GAVE_UP, Target, charged, check_errors
from evolve.audit.trace import labelled, playing
from evolve.common.protocol import Gap
from evolve.models.chat import Ending
from evolve.runtime import Agent, Wiring
from evolve.runtime.evidence import observe
from evolve.runtime.toolloop import HandedBack

Send = Callable[..., Awaitable[ModelOutput]]

_solver: ContextVar["RuntimeSolver | None"] = ContextVar("solver", default=None)


def task_plan(task: Task, solver: Literal["task", "runtime"]) -> Plan:
    steps = solver_steps(task.setup)
    if solver == "runtime":
        return Plan([*steps, generate()], internal=True)
    own = task.solver if isinstance(task.solver, Plan) else Plan([], internal=True)
    steps += solver_steps(task.solver)
    return Plan(steps, finish=own.finish, cleanup=own.cleanup, internal=True)


def running_solver() -> "RuntimeSolver | None":
    """The rollout whose solvers are making this call. None inside the runtime."""
    return _solver.get()


@contextmanager
def _as_solver(solver: "RuntimeSolver | None") -> Iterator[None]:
    token = _solver.set(solver)
    try:
        yield
    finally:
        _solver.reset(token)


class RuntimeSolver:
    """One rollout. `generate` stands in for the target model's."""

    def __init__(self, target: Target, ticket: Ticket) -> None:
        self._target, self._ticket = target, ticket
        self._tools: set[str] = set()
        self._rounds, self._most_rounds = 0, target.setup.settings.max_rounds
        self._gave_up = False
        # By the id of a reply: what the runtime added before it, which the task never sees,
        # and the reply as it was if the runtime answered some of its calls.
        self._before: dict[str | None, list[ChatMessage]] = {}
        self._whole: dict[str | None, list[ChatMessage]] = {}

    async def solve(self, plan: Plan, state: TaskState, generate: Generate) -> TaskState:
        seed_sampling(self._ticket.job.rng)
        if (state.message_limit or state.token_limit) and not self._target.rounds_chosen:
            self._most_rounds = None
        # A limit is part of the task, and Inspect scores what the agent had done by then.
        self._ticket.vet = self._vet
        with _as_solver(self):
            return await plan(state, generate)

    def _vet(self) -> None:
        ticket = self._ticket
        if not ticket.trace.calls_of("target") and ticket.trace.calls:
            cause = "The task's solvers never called the target, so the policy reached nothing."
            raise GapError(Gap.WRONG_RECEIPT, f"{cause} Have them use `get_model()`, unnamed.")
        ticket.outcome.unreached = check_evidence(
            ticket.trace, ticket.policy, self._tools, self._target.setup
        )
        endings = [*target_endings(ticket.trace.exchanges("target"))]
        ticket.forfeit = rule_on_target("inspect", endings + [Ending.GAVE_UP] * self._gave_up)

    async def generate(
        self,
        send: Send,
        input: str | list[ChatMessage],
        tools: Any = (),
        tool_choice: ToolChoice | None = None,
        config: GenerateConfig | None = None,
        *_: Any,
        **__: Any,
    ) -> ModelOutput:
        """The runtime acts until the model answers, or calls a tool that the task must run."""
        self._count_round()
        given = [ChatMessageUser(content=input)] if isinstance(input, str) else input
        messages = [each for message in given for each in self._as_it_was(message)]
        start, target = len(messages), self._target
        settings = (config or GenerateConfig()).model_copy(update={"cache": False})
        wiring = self._wiring(send, await _by_name(tools), tool_choice, settings)
        agent = Agent(self._ticket.policy, wiring, target.setup)
        try:
            with _as_solver(None):
                result = await agent.run(messages, verify=target.judge is not None)
        except HandedBack as turn:
            return self._hand_over(turn.output, messages[start:], turn.calls)
        self._ticket.outcome.delivery = result.delivery
        check_errors(result)
        assert result.output is not None
        if result.reason in GAVE_UP:
            raise self._giving_up(result.rounds)
        return self._hand_over(result.output, messages[start:], [])

    def _count_round(self) -> None:
        self._rounds += 1
        if (most := self._most_rounds) and self._rounds > most:
            raise self._giving_up(most)

    def _giving_up(self, rounds: int) -> LimitExceededError:
        self._gave_up, self._ticket.outcome.delivery = True, "stopped"
        cause = "The agent reached `runtime.max_rounds` or `runtime.max_failures`."
        return LimitExceededError("custom", value=rounds, limit=rounds, message=cause)

    def _as_it_was(self, message: ChatMessage) -> list[ChatMessage]:
        return [*self._before.get(message.id, ()), *self._whole.get(message.id, [message])]

    def _hand_over(
        self, output: ModelOutput, added: list[ChatMessage], calls: list[ToolCall]
    ) -> ModelOutput:
        self._ticket.remarks += [f"{each.error}" for each in observe(added) if each.refused]
        reply = output.message
        place = next((n for n, each in enumerate(added) if each is reply), len(added))
        self._before[reply.id] = added[:place]
        if len(calls) == len(reply.tool_calls or ()):
            return output
        self._whole[reply.id] = added[place:]
        shown = output.model_copy(deep=True)
        shown.message.tool_calls = calls or None
        return shown

    def _wiring(
        self,
        send: Send,
        tools: dict[str, tuple[ToolInfo, Any]],
        choice: ToolChoice | None,
        config: GenerateConfig,
    ) -> Wiring:
        target, forced = self._target, choice.name if isinstance(choice, ToolFunction) else None
        if choice != "none":
            self._tools.update(name for name in tools if forced in (None, name))

        async def act(messages: list[ChatMessage], offered: list[ToolInfo]) -> ModelOutput:
            # A tool that the policy leaves alone goes as the task gave it, with its handlers.
            own = {id(info): tool for info, tool in tools.values()}
            sent = [own.get(id(info), info) for info in offered]
            allowed = forced is None or any(info.name == forced for info in offered)
            with playing("target"):
                return await send(messages, sent, choice if allowed else None, config, False)

        async def aside(messages: list[ChatMessage], offered: list[ToolInfo]) -> ModelOutput:
            with playing("target"):
                return await send(messages, offered)

        async def execute(output: ModelOutput, calls: list[ToolCall]) -> list[ChatMessage]:
            asking = output.message.model_copy(update={"tool_calls": calls})
            runnable = [tool for _, tool in tools.values() if not isinstance(tool, ToolInfo)]
            return (await execute_tools([asking], runnable, config.max_tool_output)).messages

        return Wiring(
            model=target.name,
            generate=act,
            tools=lambda: [info for info, _ in tools.values()],
            execute=execute,
            hands_back=True,
            side_generate=labelled(aside),
            judge=target.judge,
            aside=charged,
            price=target.price,
        )


async def _by_name(tools: Any) -> dict[str, tuple[ToolInfo, Any]]:
    """Each tool that `Model.generate` takes, in any of its forms, with what it says of itself."""
    found = {}
    for entry in tools if isinstance(tools, Sequence) else [tools]:
        for tool in await entry.tools() if isinstance(entry, ToolSource) else [entry]:
            known = tool if isinstance(tool, ToolInfo | ToolDef) else ToolDef(tool)
            fields = {key: getattr(known, key) for key in ToolInfo.model_fields}
            found[known.name] = ToolInfo(**fields), tool
    return found
