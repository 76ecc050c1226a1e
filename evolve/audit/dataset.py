"""`audit: dataset`: one model call for each case, with the prompt as its user would send it."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

from inspect_ai.model import ChatMessage
from pydantic import TypeAdapter

from evolve.agent import chat_messages
from evolve.audit.dataset_scorers import Grade, Grader
from evolve.audit.endings import Ending, ending_of
from evolve.audit.gaps import GapError
from evolve.audit.models import role_models
from evolve.audit.runner import RolloutFunction
from evolve.audit.trace import active_trace
from evolve.common.protocol import Gap, Job, Outcome
from evolve.datasets.cases import Turn, answers_of, values_of
from evolve.datasets.columns import column_key
from evolve.datasets.rows import is_blank
from evolve.datasets.seed import Seed
from evolve.policy import Policy
from evolve.prompts.templating import fill
from evolve.workspace.kinds.dataset import CORRECT, DatasetAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.source import spacing_of

_MESSAGES = TypeAdapter(list[ChatMessage])


@asynccontextmanager
async def open_audit(workspace: Workspace) -> AsyncIterator[RolloutFunction]:
    audit, models = cast(DatasetAudit, workspace.contract.audit), role_models(workspace)
    spacing, grader = spacing_of(workspace.layout), Grader(audit, models.get("judge"))

    async def rollout(job: Job, policy: Policy) -> Outcome:
        seed = Seed(job.seed, job.text, job.metadata)
        sent = request(audit, spacing.holding(policy.prompt).text.replace("\r\n", "\n"), seed)
        output = await models["target"].generate(_MESSAGES.validate_python(sent))
        reply = "" if output.empty else output.completion
        ending = ending_of(output)
        unanswered = (
            f"The target {ending.value}." if ending and ending is not Ending.DECLINED else ""
        )
        # With `max_tokens: 1` every reply is cut, and one that is just the label is still right.
        whole = audit.scorer == "exact" and "checks" not in seed.metadata
        # A thinking model on a plain server puts its reasoning in the reply.
        said = re.split(r"</think(?:ing)?>", reply)[-1]
        if unanswered and not (whole and ending is Ending.CUT):
            grade = Grade(0.0)
        else:
            grade = await grader.grade(seed, said)
        if failure := active_trace().failure:
            raise failure
        if cached := next((call for call in active_trace().calls if call.cached), None):
            raise GapError(Gap.CACHED, f"A gateway's cache served the {cached.role} model's reply.")
        expected = " | ".join(answers_of(seed))
        lines = [
            unanswered,
            grade.reason,
            expected and f"Expected: {expected}",
            f"user: {seed.text}",
        ]
        return Outcome(
            id=job.id,
            scores={CORRECT: grade.score},
            answer=grade.answer or said,
            note="\n".join([*filter(None, lines), f"assistant: {reply}"]),
            unreached=[f"{on}.{name}" for on, name in policy.sections() if on != "prompt"],
        )

    async with AsyncExitStack() as stack:
        for model in models.values():
            await stack.enter_async_context(model)
        yield rollout


def request(audit: DatasetAudit, prompt: str, seed: Seed) -> list[Turn]:
    """The prompt is filled after its demos are taken out, so that no case can pose as one."""
    messages = chat_messages(prompt, None if audit.holds_input else "")
    if audit.template != "none":
        cells = values_of(seed)
        values = {name: cells[column_key(name)] for name in audit.variables}
        values = {name: "" if is_blank(cell) else cell for name, cell in values.items()}
        values |= {audit.input_variable: seed.text} if audit.input_variable else {}
        for message in messages:
            message["content"] = fill(message["content"], audit.template, values)
    last = messages.pop() | ({} if audit.holds_input else {"content": seed.text})
    earlier = list(seed.metadata.get("turns", ()))
    # Many chat templates take one system message, at the start.
    systems = [turn["content"] for turn in (*messages, *earlier) if turn["role"] == "system"]
    first = [{"role": "system", "content": "\n\n".join(systems)}] if systems else []
    return [*first, *(turn for turn in (*messages, *earlier) if turn["role"] != "system"), last]
