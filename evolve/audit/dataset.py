"""`audit: dataset`: one model call for each case, with the prompt as its user would send it."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import cast

from evolve.audit.account import active_account
from evolve.audit.gaps import GapError, classify
from evolve.audit.judge import Ruling, brevity, judged
from evolve.audit.runner import LONGEST_WAIT_SHARE, RolloutFunction
from evolve.common.money import CHARS_PER_TOKEN, Tokens
from evolve.common.protocol import Flaw, Gap, Job, Outcome
from evolve.datasets.cases import answers_of
from evolve.datasets.messages import Tool
from evolve.datasets.rows import as_text
from evolve.datasets.seed import Seed
from evolve.datasets.tools import describable
from evolve.models.chat import Chat, Ending, Message, Reply, Request
from evolve.models.opening import open_chat
from evolve.models.reasoning import without_reasoning
from evolve.policy import Policy
from evolve.scoring.calls import with_parsed_arguments
from evolve.scoring.scorer import Criterion, Grade
from evolve.workspace.contract import Role, Sampling
from evolve.workspace.credentials import key_variables
from evolve.workspace.kinds.dataset import CORRECT, DatasetAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.rubric import BREVITY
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


def _unreached(policy: Policy, tools: Sequence[Tool]) -> Iterator[str]:
    offered = describable(tools)
    for surface, section in policy.sections():
        described = surface == "tool_descriptions" and section.rpartition(".")[0] in offered
        if surface != "prompt" and not described:
            yield f"{surface}.{section}"


class _Dataset:
    def __init__(self, workspace: Workspace, chats: dict[Role, Chat]) -> None:
        self._contract, self._chats = workspace.contract, chats
        self._audit = cast(DatasetAudit, workspace.contract.audit)
        self._spacing, self._scorer = spacing_of(workspace.layout), workspace.scorer
        self._objective, self._critical = workspace.objective, workspace.objective.critical

    async def rollout(self, job: Job, policy: Policy) -> Outcome:
        seed = Seed(job.seed, job.text, job.metadata)
        prompt = self._spacing.holding(policy.prompt).text.replace("\r\n", "\n")
        tools = self._audit.offered([seed], policy)
        reply = await self._ask("target", self._audit.request(prompt, seed), tools)
        calls, ending = with_parsed_arguments(reply.calls), reply.ending
        said = as_text(calls) if calls else without_reasoning(reply.text)
        unanswered = (
            f"The target {ending.value}." if ending and ending is not Ending.DECLINED else ""
        )
        # With `max_tokens: 1` every reply is cut, and one that is just the label is still right.
        whole = self._audit.scorer == "exact" and "checks" not in seed.metadata
        if unanswered and not (whole and ending is Ending.CUT):
            grade = Grade(0.0)
        else:
            grade = await self._with_the_judge(self._scorer.grade(seed, said, calls), seed, said)
        rulings = await self._rulings(seed, said)
        scores = self._scores(grade.score, rulings, said)
        expected = " | ".join(answers_of(seed))
        lines = [
            unanswered,
            grade.reason,
            *(
                f"Not met, {name} ({self._audit.criteria[name]}): {ruling.reason}"
                for name, ruling in rulings.items()
                if ruling.reason and not ruling.met
            ),
            expected and f"Expected: {expected}",
            f"user: {seed.text}",
        ]
        return Outcome(
            id=job.id,
            scores=scores,
            answer=grade.answer or said,
            fields=dict(grade.fields) or dict.fromkeys(self._audit.fields_of(seed), grade.score),
            flaw=None if grade.score else _FLAWS.get(ending) or self._flaw_in(seed, said),
            note="\n".join([*filter(None, lines), f"assistant: {said if calls else reply.text}"]),
            unreached=list(_unreached(policy, tools)),
        )

    def _flaw_in(self, seed: Seed, said: str) -> Flaw | None:
        return "empty" if not said else "misread" if self._scorer.looks_right(seed, said) else None

    async def _with_the_judge(self, grade: Grade, seed: Seed, said: str) -> Grade:
        criteria = list(grade.criteria)
        if self._audit.rubric and grade.score and "checks" not in seed.metadata:
            criteria = [Criterion("\n".join([self._audit.rubric, *(c.text for c in criteria)]))]
        for criterion in criteria:
            ruling = await self._judged(seed, said, criterion.text)
            grade = replace(
                grade, score=float(ruling.met != criterion.negated), reason=ruling.reason
            )
            if not grade.score:
                break
        return grade

    async def _rulings(self, seed: Seed, said: str) -> dict[str, Ruling]:
        """Each is a call of its own, so that no criterion colours another."""
        return {
            name: await self._judged(seed, said, text)
            if said or name in self._critical
            else Ruling(False, "")
            for name, text in self._audit.criteria.items()
        }

    def _scores(self, graded: float, rulings: dict[str, Ruling], said: str) -> dict[str, float]:
        met = {name: float(ruling.met) for name, ruling in rulings.items()}
        share = fmean([score for name, score in met.items() if name not in self._critical] or [1.0])
        length = {BREVITY: brevity(said)} if BREVITY in self._objective.rubric else {}
        return {CORRECT: graded * share, **met, **length}

    async def _judged(self, seed: Seed, said: str, criterion: str) -> Ruling:
        turns = [*seed.metadata.get("turns", ()), {"role": "user", "content": seed.text}]
        case = {"conversation": turns, "given": self._audit.variables_of(seed), "reply": said}
        return await judged(partial(self._ask, "judge"), case, criterion)

    async def _ask(
        self, role: Role, messages: Sequence[Message], tools: Sequence[Tool] = ()
    ) -> Reply:
        account, chat = active_account(), self._chats[role]
        size = (
            sum(len(str(each.get("content") or each)) for each in (*messages, *tools))
            // CHARS_PER_TOKEN
        )
        account.admit(chat.name, size)
        settings = self._contract.sampling.get(role, Sampling()).settings
        try:
            reply = await chat.ask(Request(messages, settings, tools=tools))
        except Exception as error:
            raise classify(error, role, key_variables(chat.name)) from None
        account.charge(
            role, reply.tokens, Tokens(chat.name, size, len(reply.text) // CHARS_PER_TOKEN)
        )
        if reply.cached:
            raise GapError(Gap.CACHED, f"A gateway's cache served the {role} model's reply.")
        return reply
