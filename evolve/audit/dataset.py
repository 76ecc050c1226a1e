"""`audit: dataset`: one model call for each case, with the prompt as its user would send it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import cast

from evolve.audit.account import active_account
from evolve.audit.gaps import GapError, classify
from evolve.audit.judge import judged
from evolve.audit.runner import LONGEST_WAIT_SHARE, RolloutFunction
from evolve.common.money import CHARS_PER_TOKEN, Tokens
from evolve.common.protocol import Flaw, Gap, Job, Outcome
from evolve.datasets.cases import answers_of
from evolve.datasets.seed import Seed
from evolve.models.chat import Chat, Ending, Message, Reply, Request
from evolve.models.opening import open_chat
from evolve.models.reasoning import without_reasoning
from evolve.policy import Policy
from evolve.scoring.scorer import Criterion, Grade
from evolve.workspace.contract import Role, Sampling
from evolve.workspace.credentials import key_variables
from evolve.workspace.kinds.dataset import CORRECT, DatasetAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.source import spacing_of

_FLAWS: dict[Ending | None, Flaw] = {
    Ending.CUT: "cut",
    Ending.CUT_UNHEARD: "cut",
    Ending.OVERFLOW: "too_long",
}


@asynccontextmanager
async def open_audit(workspace: Workspace) -> AsyncIterator[RolloutFunction]:
    contract, chats = workspace.contract, dict[Role, Chat]()
    async with AsyncExitStack() as stack:
        for role in contract.models.keys() & {"target", "judge"}:
            retries = contract.sampling.get(role, Sampling()).max_retries
            chat = open_chat(
                contract.models[role], retries, LONGEST_WAIT_SHARE * contract.audit.timeout
            )
            chats[role] = await stack.enter_async_context(chat)
        yield _Dataset(workspace, chats).rollout


class _Dataset:
    def __init__(self, workspace: Workspace, chats: dict[Role, Chat]) -> None:
        self._contract, self._chats = workspace.contract, chats
        self._audit = cast(DatasetAudit, workspace.contract.audit)
        self._spacing, self._scorer = spacing_of(workspace.layout), workspace.scorer

    async def rollout(self, job: Job, policy: Policy) -> Outcome:
        seed = Seed(job.seed, job.text, job.metadata)
        prompt = self._spacing.holding(policy.prompt).text.replace("\r\n", "\n")
        reply = await self._ask("target", self._audit.request(prompt, seed))
        said, ending = without_reasoning(reply.text), reply.ending
        unanswered = (
            f"The target {ending.value}." if ending and ending is not Ending.DECLINED else ""
        )
        # With `max_tokens: 1` every reply is cut, and one that is just the label is still right.
        whole = self._audit.scorer == "exact" and "checks" not in seed.metadata
        if unanswered and not (whole and ending is Ending.CUT):
            grade = Grade(0.0)
        else:
            grade = await self._with_the_judge(self._scorer.grade(seed, said), seed, said)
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
            flaw=None if grade.score else _FLAWS.get(ending) or self._flaw_in(seed, said),
            note="\n".join([*filter(None, lines), f"assistant: {reply.text}"]),
            unreached=[f"{on}.{name}" for on, name in policy.sections() if on != "prompt"],
        )

    def _flaw_in(self, seed: Seed, said: str) -> Flaw | None:
        return "empty" if not said else "misread" if self._scorer.looks_right(seed, said) else None

    async def _with_the_judge(self, grade: Grade, seed: Seed, said: str) -> Grade:
        criteria = list(grade.criteria)
        if self._audit.rubric and grade.score and "checks" not in seed.metadata:
            criteria = [Criterion("\n".join([self._audit.rubric, *(c.text for c in criteria)]))]
        turns = [*seed.metadata.get("turns", ()), {"role": "user", "content": seed.text}]
        case = {"conversation": turns, "given": self._audit.variables_of(seed), "reply": said}
        for criterion in criteria:
            ruling = await judged(partial(self._ask, "judge"), case, criterion.text)
            grade = replace(
                grade, score=float(ruling.met != criterion.negated), reason=ruling.reason
            )
            if not grade.score:
                break
        return grade

    async def _ask(self, role: Role, messages: Sequence[Message]) -> Reply:
        account, chat = active_account(), self._chats[role]
        size = sum(len(str(message["content"])) for message in messages) // CHARS_PER_TOKEN
        account.admit(chat.name, size)
        settings = self._contract.sampling.get(role, Sampling()).settings
        try:
            reply = await chat.ask(Request(messages, settings))
        except Exception as error:
            raise classify(error, role, key_variables(chat.name)) from None
        account.charge(
            role, reply.tokens, Tokens(chat.name, size, len(reply.text) // CHARS_PER_TOKEN)
        )
        if reply.cached:
            raise GapError(Gap.CACHED, f"A gateway's cache served the {role} model's reply.")
        return reply
