"""What a judge is shown: the instructions, the candidate, and this request's observations."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageTool
from inspect_ai.tool import ToolCall

from evolve.common.masking import KEY_SHAPES, Masker
from evolve.runtime.messages import media_in, note_kind, request_index
from evolve.runtime.prompts import phrase

MAX_TEXT_CHARS = 24_000
MAX_EVIDENCE_CHARS = 48_000
MAX_OBSERVATIONS = 100
MAX_IMAGES = 20
EARLIER_MESSAGES = 6
EARLIER_MESSAGE_CHARS = 1_000


@dataclass(frozen=True)
class Observation:
    """A tool call and what came of it. A `refused` call never ran."""

    tool: str
    arguments: dict[str, Any]
    result: str = ""
    error: str | None = None
    refused: bool = False
    has_media: bool = False
    agent: str | None = None
    media: Sequence[str] = field(default=(), repr=False)
    """Each image as its data URL, and any other media as the name of its type."""

    def record(self, most_chars: int) -> dict[str, Any]:
        fields = asdict(self) | {"result": shorten(self.result, most_chars)}
        return {key: value for key, value in fields.items() if key != "media"}


@dataclass(frozen=True)
class Case:
    """A candidate answer, with all that is needed to judge it."""

    request: str
    candidate: str = ""
    observations: tuple[Observation, ...] = ()
    instructions: str = ""
    requirements: tuple[str, ...] = ()
    earlier: tuple[tuple[str, str], ...] = ()
    has_media: bool = False
    media: Sequence[str] = field(default=(), repr=False)
    """The request's own, in the form of `Observation.media`."""
    cut_off: bool = False

    def images(self) -> list[str]:
        """The images for a judge: the request's first, then the latest of the evidence."""
        seen = (url for each in self.observations[-MAX_OBSERVATIONS:] for url in each.media)
        asked, found = ([*filter(_is_image, dict.fromkeys(urls))] for urls in (self.media, seen))
        return [*dict.fromkeys([*asked, *reversed(found)])][:MAX_IMAGES]

    def state(self, masker: Masker | None = None, attached: Sequence[str] = ()) -> dict[str, Any]:
        """JSON data, redacted and then bounded. It names any media that is not `attached`."""
        secrets = masker or Masker()

        def safe(text: str, limit: int = MAX_TEXT_CHARS) -> str:
            encodable = text.encode(errors="replace").decode()
            return shorten(KEY_SHAPES.sub("[redacted]", secrets.text(encodable)), limit)

        shown = self.observations[-MAX_OBSERVATIONS:]
        texts = [
            (json.dumps(each.arguments, ensure_ascii=False, default=str), each.error or each.result)
            for each in shown
        ]
        share = _length_limit([len(text) for pair in texts for text in pair], MAX_EVIDENCE_CHARS)
        evidence = [
            {
                "tool": safe(each.tool, 200),
                "arguments": safe(arguments, share),
                "result" if each.error is None else "error": safe(outcome, share),
                **_media_notes("media", each.media, attached),
            }
            for each, (arguments, outcome) in zip(shown, texts, strict=True)
        ]
        left_out = len(self.observations) - len(shown)
        return {
            "task_contract": {
                "instructions": safe(self.instructions),
                "requirements": [safe(text) for text in self.requirements],
            },
            "earlier_conversation": [
                {"role": role, "text": safe(text, EARLIER_MESSAGE_CHARS)}
                for role, text in self.earlier[-EARLIER_MESSAGES:]
            ],
            "request": safe(self.request),
            **_media_notes("request_media", self.media, attached),
            "current_evidence": evidence,
            **({"older_evidence_left_out": left_out} if left_out else {}),
            **({"candidate": safe(self.candidate)} if self.candidate else {}),
            **({"candidate_cut_off": phrase("cut_off")} if self.cut_off else {}),
        }


def build_case(
    messages: Sequence[ChatMessage], candidate: str = "", requirements: Sequence[str] = ()
) -> Case:
    """The case for a judge. `messages` lacks the policy's prompt, so tuning cannot sway it."""
    start = request_index(messages)
    current = messages[start:]
    observations = observe(current)
    demands = [each.text for each in current if note_kind(each) in ("operator", "skill")]
    return Case(
        request=current[0].text,
        candidate=candidate,
        observations=observations,
        instructions="\n\n".join(each.text for each in messages if each.role == "system"),
        requirements=(*requirements, *demands),
        earlier=tuple(
            (each.role, each.text)
            for each in messages[:start]
            if each.role != "system" and each.text and not note_kind(each)
        ),
        has_media=bool(media_in(current[0])) or any(each.has_media for each in observations),
        media=_media(current[0]),
    )


def observe(messages: Sequence[ChatMessage], agent: str | None = None) -> tuple[Observation, ...]:
    """The tool calls in these messages. Those of a sub-agent come before its report."""
    calls: dict[str | None, ToolCall] = {}
    found: list[Observation] = []
    for message in messages:
        if isinstance(message, ChatMessageAssistant):
            calls = {call.id: call for call in message.tool_calls or ()}
        elif isinstance(message, ChatMessageTool) and (call := calls.get(message.tool_call_id)):
            metadata = message.metadata or {}
            found += [Observation(**each) for each in metadata.get("observations", ())]
            error = message.error.message if message.error else None
            refused, media = bool(metadata.get("refused")), _media(message)
            seen = call.function, call.arguments, message.text
            found.append(Observation(*seen, error, refused, bool(media), agent, media))
    return tuple(found)


def is_personal(messages: Sequence[ChatMessage], patterns: Sequence[str]) -> bool:
    """Whether a personal tool was used, in any request: the model can repeat what it saw."""
    used = [each.tool for each in observe(messages) if not each.refused] if patterns else []
    return any(fnmatchcase(tool, pattern) for tool in used for pattern in patterns)


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def _length_limit(lengths: list[int], total: int) -> int:
    """The longest that one text may be, so that short ones stay whole and all fit in `total`."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := total // (len(lengths) - done)):
            return share
        total -= length
    return MAX_EVIDENCE_CHARS


def _media(message: ChatMessage) -> tuple[str, ...]:
    return tuple(part.image if part.type == "image" else part.type for part in media_in(message))


def _is_image(entry: str) -> bool:
    return entry not in ("audio", "video", "document")


def _media_notes(key: str, media: Sequence[str], attached: Sequence[str]) -> dict[str, list[str]]:
    notes = [
        f"Attached image {attached.index(entry) + 1}."
        if entry in attached
        else f"One {'image' if _is_image(entry) else entry} was left out. You cannot see it."
        for entry in media
    ]
    return {key: notes} if notes else {}
