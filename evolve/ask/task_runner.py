"""Runs a task under the workspace's current policy, as a saved session."""

import asyncio
import re
import signal
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from importlib.resources import files
from pathlib import Path

from inspect_ai.model import ChatMessage, ChatMessageSystem, ChatMessageUser, GenerateConfig, Model
from pydantic import TypeAdapter

from evolve.ask.file_tools import Folder
from evolve.ask.operator_prompt import operator_prompt
from evolve.ask.output_capture import captured_output
from evolve.ask.sessions import Review, Session, Sessions, TaskOptions
from evolve.ask.toolbox import ServerUnavailable, Toolbox, check_variables, open_toolbox
from evolve.common import words
from evolve.common.errors import EvolveError, InputError
from evolve.common.masking import Masker, printable
from evolve.common.money import Tokens, is_local
from evolve.common.schema import parse, suggest
from evolve.decide.decision import describe, root_cause
from evolve.models.inspect_models import open_model
from evolve.models.names import SMALL_MODEL
from evolve.models.prices import is_paid
from evolve.models.servers import require_a_key_each
from evolve.policy import load_policy
from evolve.policy.runtime_settings import DEFAULT_SKILLS_FOLDER, EngineName
from evolve.runtime import Agent, Judge, Reason, Result, Wiring, load_setup, make_judge
from evolve.runtime.judges import judge_record
from evolve.runtime.messages import add_note
from evolve.runtime.prompts import phrase
from evolve.store.history import load_history
from evolve.workspace.contract import Role, Sampling, load_contract
from evolve.workspace.credentials import load_env_file
from evolve.workspace.layout import Layout

EVIDENCE_CHARS = 1_000
DEFAULT_TASK_USD = 5.0
_INSTRUCTIONS = files(__package__).joinpath("instructions.md").read_text(encoding="utf-8").strip()
_MESSAGES: TypeAdapter[list[ChatMessage]] = TypeAdapter(list[ChatMessage])
_MARKUP = re.compile(r"^ERROR: |\[/?(?:bold|blue)\]")  # Inspect writes its errors for rich
_UNFINISHED = {
    "max_tokens": "The answer was cut off at the token limit. Raise `sampling.target.max_tokens`.",
    "content_filter": "The provider blocked the reply, and its text may be the provider's error.",
}


class TaskRunner:
    """Prepares jobs from a workspace's settings and policy. It needs no cases and no approval."""

    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        load_env_file(root)
        self.contract, _ = load_contract(self.layout.program)
        self.policy = load_policy(self.layout.policies)
        own = operator_prompt(self.policy, load_history(self.layout).changes)
        self.setup = replace(load_setup(self.contract.runtime, root), operator_prompt=own)
        servers = self.contract.runtime.mcp_servers.values()
        tokens = [server.token for server in servers if server.token]
        self.masker = Masker([*self.contract.credentials, *tokens])

    @property
    def sessions(self) -> Sessions:
        return Sessions(self.layout.local("sessions"), self.masker)

    def start(
        self,
        task: str,
        folder: Path,
        *,
        model: str | None = None,
        judge: str | None = None,
        engine: EngineName | None = None,
        verify: bool = True,
    ) -> "Job":
        if not task.strip():
            raise InputError("TASK", "it is empty", "Say what the agent should do.")
        if not (model := model or self.contract.models.get("target")) or is_local(model):
            cause = f"`{model}` picks tools and writes no text" if model else "no model is named"
            raise InputError("--model", cause, f"Name an LLM, such as `{SMALL_MODEL}`.")
        order = TaskOptions(
            task=task,
            folder=str(folder.resolve()),
            model=model,
            judge=judge or self.contract.models.get("verifier") or model,
            engine=engine or self.contract.runtime.judgment_engine,
            verify=verify,
        )
        system, request = ChatMessageSystem(content=_INSTRUCTIONS), ChatMessageUser(content=task)
        return self._job(Session(order=order, policy=self.policy.hash), [system, request])

    def resume(self, held: Session, note: str) -> "Job":
        """Continues a held session in a new one, so that a failure cannot lose the held answer."""
        messages = parse(_MESSAGES, held.messages, self.sessions.folder / held.id)
        add_note(messages, "operator", phrase("operator"), note)
        session = Session(order=held.order, policy=self.policy.hash, continues=held.id)
        session.warnings += held.where_originals_are
        return self._job(session, messages)

    def read_only(self) -> list[Path]:
        """The paths that the agent may not write: those that define its evaluation or checks."""
        root, contract = self.layout.root, self.contract
        named = filter(None, (contract.mutator.file, DEFAULT_SKILLS_FOLDER))
        pinned = (*contract.audit.pinned(root), *contract.runtime.pinned(root))
        return [self.layout.program, self.layout.state, *pinned, *(root / name for name in named)]

    def private(self) -> list[Path]:
        """The paths that the agent may not read: the unseen cases, and all records of them."""
        layout = self.layout
        return [layout.seeds / "holdout", layout.state / "rollouts", layout.local("")]

    def _job(self, session: Session, messages: list[ChatMessage]) -> "Job":
        order = session.order
        if not Path(order.folder).is_dir():
            raise InputError(order.folder, "no such folder", "Create it, or correct the path.")
        model, judge = self._model(order.model, "target", "--model"), None
        if order.verify:
            settings = self.setup.settings.model_copy(update={"judgment_engine": order.engine})
            verifier = self._model(order.judge, "verifier", "--judge")
            judge = make_judge(settings, verifier, self.masker)
        require_a_key_each([order.model, *[order.judge] * order.verify])
        for name in (str(model), *([judge.model] if judge else [])):
            if self.setup.settings.max_usd and self.contract.price(Tokens(name)) is None:
                remedy = f"Add `{name}: {{input: ..., output: ...}}`, in USD a million tokens."
                cause = f"`runtime.max_usd` is set but `{name}` has no price"
                raise InputError(self.layout.program, cause, remedy, "prices")
        session.judge = judge_record(judge)
        return Job(self, session, messages, model, judge)

    def _model(self, name: str, role: Role, option: str) -> Model:
        own = self.contract.sampling.get(role) if self.contract.models.get(role) == name else None
        try:
            return open_model(name, GenerateConfig(**(own or Sampling()).model_dump()))
        except Exception as error:
            cause = " ".join(_MARKUP.sub("", str(getattr(error, "message", error))).split())
            remedy = "Name an Inspect model as `provider/model`, and set its provider's key."
            raise InputError(option, f"`{name}` cannot be used: {cause}", remedy) from None


@dataclass(frozen=True)
class Job:
    """A task that is ready to run. However it ends, `session` says how."""

    runner: TaskRunner
    session: Session
    messages: list[ChatMessage]
    model: Model
    judge: Judge | None

    @property
    def plan(self) -> str | None:
        """The models that it calls and its cap, if any of them has a price."""
        contract = self.runner.contract
        names = [str(self.model), *([self.judge.model] if self.judge else [])]
        if not any(is_paid(name, contract.prices) for name in names):
            return None
        cap = words.usd(contract.runtime.max_usd or DEFAULT_TASK_USD)
        calls = " to act and ".join(names) + " to check" * bool(self.judge)
        return f"this calls {calls}, and stops at {cap} (`runtime.max_usd`)."

    async def run(self) -> None:
        runner = self.runner
        root, originals = Path(self.session.order.folder), runner.sessions.originals(self.session)
        folder = Folder(root, runner.read_only(), runner.private(), originals)
        servers = runner.setup.settings.mcp_servers
        check_variables(servers, runner.layout.program)
        try:
            async with open_toolbox(folder.tools(), servers, runner.layout.root) as toolbox:
                self.session.warnings += toolbox.warnings
                self._check_personal_tools(toolbox)
                self._save(self.messages, None)
                agent = Agent(runner.policy, self._wiring(toolbox), runner.setup)
                await agent.run(self.messages, verify=self.session.order.verify)
        except ServerUnavailable as error:
            self._stop(Reason.TOOL_ERROR, str(error))
        except asyncio.CancelledError:
            self._stop(Reason.CANCELLED, "interrupted")
            raise
        except ExceptionGroup as group:  # the task group of an MCP connection wraps every error
            if isinstance(cause := root_cause(group), EvolveError | OSError):
                raise cause from None
            self._stop(Reason.TOOL_ERROR, f"an MCP connection failed: {describe(cause)}")

    def run_to_end(self) -> Session:
        """Runs the job and blocks. Ctrl-C and SIGTERM end the session as `cancelled`."""
        with captured_output(
            lambda text: self.runner.sessions.note(self.session, "printed", {"text": text})
        ):
            asyncio.run(self._until_signalled())
        return self.session

    async def _until_signalled(self) -> None:
        task = asyncio.create_task(self.run())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    def _wiring(self, toolbox: Toolbox) -> Wiring:
        return Wiring(
            model=str(self.model),
            generate=self.model.generate,
            execute=toolbox.execute,
            tools=toolbox.infos,
            judge=self.judge,
            price=self.runner.contract.price,
            default_usd=DEFAULT_TASK_USD,
            holds_cut_off=True,
            timeline=partial(self.runner.sessions.note, self.session),
            checkpoint=self._save,
        )

    def _check_personal_tools(self, toolbox: Toolbox) -> None:
        """Refuses a pattern that matches no tool: a typo would send personal data to the judge."""
        names = [tool.name for tool in toolbox.tools]
        for pattern in self.runner.setup.settings.personal_tools:
            if not any(fnmatchcase(name, pattern) for name in names):
                cause, program = f"`{pattern}` matches no tool", self.runner.layout.program
                raise InputError(program, cause, suggest(pattern, names), "runtime.personal_tools")

    def _stop(self, reason: Reason, detail: str) -> None:
        """Records why the session stopped. To the agent, a failed connection is a cancellation."""
        session = self.session
        if session.reason in ("", Reason.CANCELLED) and session.reason != reason:
            session.status, session.reason, session.detail = "stopped", reason.value, detail
            self._save(self.messages, None)
            ending = {"status": session.status, "reason": reason, "detail": detail}
            self.runner.sessions.note(session, "end", ending)

    def _save(self, messages: list[ChatMessage], result: Result | None) -> None:
        session = self.session
        session.messages = _MESSAGES.dump_python(messages, mode="json", exclude_none=True)
        if result:
            session.status, session.reason = result.status.value, result.reason.value
            session.cause, session.detail = result.cause, result.detail
            session.answer, session.pending_text = result.answer, result.pending_text
            session.repairs = result.repairs
            stop = result.output.stop_reason if result.output and result.candidate else ""
            session.warnings += [_UNFINISHED[stop]] if stop in _UNFINISHED else []
            session.cost_usd = result.cost_usd if result.usage else None
            session.usage = {role: asdict(tokens) for role, tokens in result.usage.items()}
            session.verdicts = [verdict.record() for verdict in result.verdicts]
            session.evidence = [each.record(EVIDENCE_CHARS) for each in result.observations]
        self.runner.sessions.save(session)


def load_task_runner(root: Path) -> TaskRunner:
    """A runner for the command line. What a hook's file prints as it loads goes to stderr."""
    with captured_output(lambda text: print(printable(text), end="", file=sys.stderr)):
        return TaskRunner(root)


def continue_held(runner: TaskRunner, name: str, note: str) -> Session:
    """Continues a held session with a note. If the new one stops, the answer stays held."""
    with runner.sessions.reviewing(name) as held:
        session = runner.resume(held, note).run_to_end()
        if session.status != "stopped":
            review = Review(decision="continued", note=note, continued_in=session.id)
            runner.sessions.record(held, review)
    return session
