"""`audit: oracle`: the runtime meets canned tools, and rules say whether it did right."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import cast

from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    ModelOutput,
)
from inspect_ai.tool import ToolCall, ToolCallError, ToolInfo, ToolParams

from evolve.audit.endings import rule_on_target
from evolve.audit.evidence import check_evidence
from evolve.audit.models import role_models
from evolve.audit.oracle_rules import describe, score
from evolve.audit.runner import RolloutFunction
from evolve.audit.target import Target, endings_of
from evolve.audit.trace import active_trace, labelled
from evolve.common.money import is_local
from evolve.common.protocol import Job, Outcome
from evolve.models.chat import Ending
from evolve.models.inspect_models import ending_of
from evolve.policy import Policy
from evolve.runtime import Agent, Judge, Result, Wiring
from evolve.workspace.kinds.oracle import OracleAudit, OracleTool, Scenario, Tools, read_scenario
from evolve.workspace.loading import Workspace


@dataclass(frozen=True)
class Episode:
    """The scores are those of the agent's last answer, even if the verifier held it back."""

    result: Result
    scores: dict[str, float]
    note: str
    tools: list[str]


class Oracle:
    def __init__(self, workspace: Workspace) -> None:
        self.target = Target(workspace, role_models(workspace))
        self._audit = cast(OracleAudit, workspace.contract.audit)
        self._rubric = workspace.rubric
        self._shared = self._audit.shared_tools(workspace.root)
        self._shared_infos = {name: _info(name, tool) for name, tool in self._shared.items()}

    async def rollout(self, job: Job, policy: Policy) -> Outcome:
        episode = await self.play(job, policy, self.target.judge)
        trace = active_trace()
        trace.charge_jev(episode.result.usage.get("verifier"))
        unreached = check_evidence(trace, policy, episode.tools, self.target.setup)
        scores, note = episode.scores, episode.note
        if forfeit := rule_on_target("oracle", endings_of(episode.result)):
            worst = {name: dimension.worst for name, dimension in self._rubric.items()}
            scores, note = forfeit.apply(scores, worst), f"{forfeit.cause}\n{note}"
        return Outcome(
            id=job.id,
            scores=scores,
            note=note,
            answer=", ".join(dict.fromkeys(call.tool for call in episode.result.observations)),
            unreached=unreached,
            delivery=episode.result.delivery,
        )

    async def play(self, job: Job, policy: Policy, judge: Judge | None) -> Episode:
        """One seed under any judge, with no check for gaps. A `Trace` must be active."""
        scenario = read_scenario(job.metadata, job.seed)
        tools = scenario.toolbox(self._shared)
        infos = [
            _info(name, tool) if name in scenario.tools else self._shared_infos[name]
            for name, tool in tools.items()
        ]
        wiring = Wiring(
            model=self.target.name,
            generate=self._generate,
            side_generate=labelled(self._generate),
            tools=lambda: infos,
            execute=_CannedTools(tools, scenario).execute,
            judge=judge,
            price=self.target.price,
        )
        system = self._audit.system if scenario.system is None else scenario.system
        messages: list[ChatMessage] = [ChatMessageSystem(content=system)] if system else []
        messages.append(ChatMessageUser(content=job.text))
        agent = Agent(policy, wiring, self.target.setup)
        result = await agent.run(messages, verify=judge is not None)
        # What stands in a blocked reply is the provider's error, and no answer of the agent's.
        blocked = result.output and ending_of(result.output) is Ending.FILTERED
        seen, answer = result.observations, "" if blocked else result.candidate
        scores, faults = score(self._audit.rules_for(scenario), self._rubric, seen, answer)
        return Episode(result, scores, describe(job.text, seen, answer, faults), list(tools))

    async def _generate(self, messages: list[ChatMessage], tools: list[ToolInfo]) -> ModelOutput:
        model = self.target.model
        if is_local(self.target.name):
            # Inspect's retries, pools and transcript take far longer than this model does.
            return cast(
                ModelOutput, await model.api.generate(messages, tools, "auto", model.config)
            )
        return await model.generate(messages, tools)


@asynccontextmanager
async def open_audit(workspace: Workspace) -> AsyncIterator[RolloutFunction]:
    oracle = Oracle(workspace)
    async with oracle.target.model:
        yield oracle.rollout


class _CannedTools:
    """A tool gives its results in order, and then repeats the last."""

    def __init__(self, tools: Tools, scenario: Scenario) -> None:
        self._results = {name: tool.result for name, tool in tools.items()} | scenario.results
        self._calls: Counter[str] = Counter()

    async def execute(self, output: ModelOutput, calls: Sequence[ToolCall]) -> list[ChatMessage]:
        return [self._answer(call) for call in calls]

    def _answer(self, call: ToolCall) -> ChatMessageTool:
        results = self._results[call.function]
        canned = results[min(self._calls[call.function], len(results) - 1)]
        self._calls[call.function] += 1
        return ChatMessageTool(
            content=canned.text,
            tool_call_id=call.id,
            function=call.function,
            error=ToolCallError("unknown", canned.error) if canned.error else None,
        )


def _info(name: str, tool: OracleTool) -> ToolInfo:
    # Some providers refuse a parameter that has no description.
    properties = {key: {"description": key, **schema} for key, schema in tool.parameters.items()}
    required = [key for key in properties if key not in tool.optional]
    parameters = ToolParams.model_validate({"properties": properties, "required": required})
    return ToolInfo(name=name, description=tool.description, parameters=parameters)
