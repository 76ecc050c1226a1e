"""Messages that the runtime adds. Their ids depend on position, so a replay repeats them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    ContentAudio,
    ContentDocument,
    ContentImage,
    ContentVideo,
)
from inspect_ai.tool import ToolCall, ToolCallError

from evolve.agent import split_demos
from evolve.common.files import digest

NoteKind = Literal["plan", "reflection", "repair", "operator", "skill", "last_round"]
Media = ContentImage | ContentAudio | ContentVideo | ContentDocument
_KIND = "runtime_note"


def add_note(messages: list[ChatMessage], kind: NoteKind, *paragraphs: str) -> None:
    text = "[runtime] " + "\n\n".join(filter(None, paragraphs))
    name = digest([messages[-1].id, text])
    messages.append(ChatMessageUser(id=name, content=text, metadata={_KIND: kind}))


def note_kind(message: ChatMessage) -> NoteKind | None:
    return (message.metadata or {}).get(_KIND)


def media_in(message: ChatMessage) -> list[Media]:
    parts = [] if isinstance(message.content, str) else message.content
    return [part for part in parts if isinstance(part, Media)]


def request_index(messages: Sequence[ChatMessage]) -> int:
    """The index of the user's last message. A task may have its request in the system message."""
    for index in reversed(range(len(messages))):
        if messages[index].role == "user" and not note_kind(messages[index]):
            return index
    return 0


def tool_reply(
    asking: ChatMessage, call: ToolCall, content: str | ToolCallError, **metadata: Any
) -> ChatMessageTool:
    failed = isinstance(content, ToolCallError)
    return ChatMessageTool(
        id=digest([asking.id, call.id]),
        content="" if failed else str(content),
        error=content if isinstance(content, ToolCallError) else None,
        tool_call_id=call.id,
        function=call.function,
        metadata=metadata or None,
    )


def with_system(
    messages: Sequence[ChatMessage], before: Sequence[str], after: Sequence[str]
) -> list[ChatMessage]:
    """A copy of the conversation whose system prompt stands between these paragraphs."""
    if not any((*before, *after)):
        return list(messages)
    own = messages[0] if messages[0].role == "system" else None
    text = "\n\n".join(filter(None, [*before, own.text if own else "", *after]))
    system = ChatMessageSystem(id=own.id if own else digest(text), content=text)
    return [system, *messages[1 if own else 0 :]]


def with_demos(messages: Sequence[ChatMessage], demos: Iterable[str]) -> list[ChatMessage]:
    """A copy of the conversation with these `<demo>` sections as its first turns."""
    kinds = {"user": ChatMessageUser, "assistant": ChatMessageAssistant}
    turns = [
        kinds[turn["role"]](id=digest([demo, place]), content=turn["content"])
        for demo in demos
        for place, turn in enumerate(split_demos(demo)[1])
    ]
    start = next((at for at, each in enumerate(messages) if each.role != "system"), len(messages))
    return [*messages[:start], *turns, *messages[start:]]


def fresh_conversation(origin: str | None, system: str, user: str) -> list[ChatMessage]:
    return [
        ChatMessageSystem(id=digest([origin, "system", system]), content=system),
        ChatMessageUser(id=digest([origin, "user", user]), content=user),
    ]
