"""The `llm` engine: any Inspect model, asked for JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    ChatMessageUser,
    Content,
    ContentImage,
    ContentText,
    GenerateConfig,
    Model,
    ModelOutput,
    ResponseSchema,
)

from evolve.decide.admission import is_number_within
from evolve.decide.decision import EngineReply
from evolve.decide.questions import Question, Score
from evolve.models.inspect_models import tokens_of
from evolve.models.reasoning import without_reasoning

_INSTRUCTIONS = files(__package__).joinpath("llm.md").read_text(encoding="utf-8")
_FENCED = re.compile(r"^[ \t]*```\w*[ \t]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
# OpenAI-compatible servers are left out, because some of them refuse a schema.
_STRUCTURED = ("anthropic", "google", "grok", "mistral", "openai")


async def ask_once(
    model: Model,
    instructions: str,
    data: object,
    images: Sequence[str] = (),
    schema: ResponseSchema | None = None,
) -> ModelOutput:
    """One call, with no tools and no retry. As JSON, `data` cannot pose as instructions.

    The reply is held to `schema` where the provider offers that.
    """
    text = json.dumps(data, ensure_ascii=False, indent=1)
    parts: list[Content] = [ContentText(text=text), *(ContentImage(image=url) for url in images)]
    messages: list[ChatMessage] = [
        ChatMessageSystem(content=instructions),
        ChatMessageUser(content=parts if images else text),
    ]
    schema = schema if str(model).partition("/")[0] in _STRUCTURED else None
    config = GenerateConfig(max_retries=0, response_schema=schema)
    return await model.generate(messages, config=config, cache=False)


def finished_text(output: ModelOutput) -> str:
    """The reply's text less any reasoning, or nothing if it was cut off or filtered."""
    finished = not output.empty and output.stop_reason in ("stop", "unknown")
    return without_reasoning(output.completion) if finished else ""


def json_object(text: str) -> dict[str, Any] | None:
    """The one JSON object in a reply, with or without a code fence or prose around it.

    A reply with two objects has none: one of them may be quoted from the text being judged.
    """
    fenced = _FENCED.findall(text)
    if len(fenced) == 1 and '{"' not in _FENCED.sub("", text):
        text = fenced[0]
    try:
        value = json.loads(text[text.index("{") : text.rindex("}") + 1])
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


@dataclass(frozen=True)
class LlmEngine:
    client: Model
    name: str = "llm"

    @property
    def model(self) -> str:
        return str(self.client)

    async def ask(
        self, state: Any, questions: Mapping[str, Question], timeout: float
    ) -> EngineReply:
        asked = {name: _shown(question) for name, question in questions.items()}
        output = await ask_once(self.client, _INSTRUCTIONS, {"state": state, "questions": asked})
        answers = json_object(finished_text(output))
        for name, answer in (answers or {}).items():
            if name in asked and isinstance(answer, dict):
                _complete(answer, asked[name])
        return EngineReply(answers, tokens_of(self.model, output))


def _shown(question: Question) -> dict[str, Any]:
    data = question.data()
    if isinstance(question, Score):
        data["criteria"] = {str(level): text for level, text in enumerate(question.levels)}
    return data


def _complete(answer: dict[str, Any], question: dict[str, Any]) -> None:
    """Fills in the fields that follow from the probabilities, unless the model gave them."""
    answer.setdefault("type", question["type"])
    given = answer.get("probabilities")
    if not isinstance(given, dict) or given.keys() != question.get("criteria", {}).keys():
        return
    if not given or not all(is_number_within(p, 0, 1) for p in given.values()):
        return
    if question["type"] == "choice":
        answer.setdefault("choice", max(given, key=given.__getitem__))
    else:
        expected = sum(int(level) * p for level, p in given.items())
        answer.setdefault("score", min(expected, len(given) - 1))
