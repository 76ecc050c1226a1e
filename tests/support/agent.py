"""The runtime with a scripted model in this process, and small workspaces for `evolve ask`."""

import asyncio
import itertools
import json

from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    ModelOutput,
    ModelUsage,
)
from inspect_ai.tool import ToolCall, ToolCallError, ToolInfo

from evolve.policy import Policy
from evolve.policy.runtime_settings import RuntimeSettings
from evolve.runtime import Agent, Request, Setup, Verdict, Wiring
from evolve.runtime.hooks import Hooks
from tests.support.chat_server import Reply

PASS = Verdict(True)
FAIL = Verdict(False, ("wrong",), "Look again.", should_retry=True)
FINAL_FAIL = Verdict(False, ("hopeless",))
HANG = object()


async def play(step):
    """A scripted step is a value, an exception to raise, or HANG."""
    if step is HANG:
        await asyncio.Event().wait()
    if isinstance(step, BaseException):
        raise step
    return step


def endless(steps):
    return itertools.chain(steps, itertools.repeat(steps[-1]))


class ScriptedJudge:
    def __init__(self, *verdicts, model="scripted/judge"):
        self.model, self._verdicts = model, endless(verdicts)
        self.cases, self.timeouts, self.given = [], [], []

    async def verify(self, case, timeout):
        self.cases.append(case)
        self.timeouts.append(timeout)
        self.given.append(next(self._verdicts))
        return await play(self.given[-1])


class Rig:
    """`replies` go to the main agent in turn, and `side` to the other calls. The last repeats.

    A tool named `broken` always fails.
    """

    def __init__(self, *replies, side=("",), tools=("look", "wipe", "broken"), **options):
        self._replies, self._side = endless(replies), endless(side)
        self.tools, self.requests, self.executed, self.events = list(tools), [], [], []
        self.messages = [ChatMessageSystem(id="system", content="Be useful.")]
        self.policy = Policy.model_validate(options.pop("policy", {}))
        settings = RuntimeSettings.model_validate(options.pop("settings", {}))
        self.setup = Setup(settings, options.pop("skills", {}), options.pop("hooks", Hooks()))
        wiring = {
            "model": "scripted/actor",
            "generate": lambda messages, tools: self._generate(Request("act", messages, tools)),
            "side_generate": self._generate,
            "execute": self._execute,
            "tools": lambda: [ToolInfo(name=name, description=f"{name}s") for name in self.tools],
            "judge": ScriptedJudge(PASS),
            "timeline": lambda event, data: self.events.append((event, data)),
        }
        self.wiring = Wiring(**wiring | options)

    @property
    def judge(self):
        return self.wiring.judge

    def sent(self, purpose="act"):
        return [request for request in self.requests if request.purpose == purpose]

    def turn(self, text="Do it.", **options):
        self.messages.append(ChatMessageUser(id=f"user{len(self.messages)}", content=text))
        return Agent(self.policy, self.wiring, self.setup).run(self.messages, **options)

    def run(self, text="Do it.", **options):
        return asyncio.run(self.turn(text, **options))

    async def _generate(self, request):
        self.requests.append(request)
        reply = await play(next(self._replies if request.purpose == "act" else self._side))
        reply = Reply(reply) if isinstance(reply, str) else reply
        name = f"{request.purpose}{len(self.sent(request.purpose))}"
        calls = [ToolCall(f"{name}-{index}", *pair) for index, pair in enumerate(reply.calls)]
        message = ChatMessageAssistant(id=name, content=reply.text, tool_calls=calls or None)
        output = ModelOutput.from_message(message, stop_reason=reply.finish_reason or "stop")
        output.usage = ModelUsage(input_tokens=reply.usage[0], output_tokens=reply.usage[1])
        return output

    async def _execute(self, output, calls):
        self.executed += [call.function for call in calls]
        return [
            ChatMessageTool(
                id=f"{call.id}-result",
                content=f"{call.function} says 42",
                tool_call_id=call.id,
                error=ToolCallError("unknown", "it broke") if call.function == "broken" else None,
            )
            for call in calls
        ]


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def write_ask_workspace(root, policy=None, files=None, **contract):
    """Its audit has nothing to do with the runtime, and it has no seeds."""
    contract = {
        "goal": "errors",
        "audit": {"kind": "python"},
        "mutator": {"kind": "python"},
        "budget": {"rollouts": 400},
        "models": {"target": "openai-api/loop/actor", "verifier": "openai-api/loop/judge"},
        "sampling": {"target": {"max_retries": 0}},
    } | contract
    surfaces = {f"state/policies/{k}.yaml": json.dumps(v) for k, v in (policy or {}).items()}
    program = f"---\n{json.dumps(contract)}\n---\nMake fewer errors.\n"
    return write_files(root, {"program.md": program, **surfaces, **(files or {})})
