"""A prompt file that is chat messages in JSON or YAML, as one text and back.

In the text the system message stands first, each earlier exchange is a `<demo>` block, and the
user's last message is a `<last_turn>` block.
"""

import ast
import io
import json
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import LiteralScalarString

from evolve.agent import DEMO, LAST_TURN, chat_messages
from evolve.common.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")
_SYSTEM = ("system", "developer")
_CODE = (".js", ".mjs", ".cjs", ".ts", ".jsx", ".tsx", ".go", ".java", ".rb", ".jsonl", ".prompty")
# Where the requests of Anthropic and of OpenAI's Responses keep their system message.
_SYSTEM_KEYS = ("system", "instructions")
_PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".py": ast.parse,
    **dict.fromkeys(YAML_SUFFIXES, lambda text: YAML(typ="safe", pure=True).load(text)),
}


def is_chat(content: str, path: Path) -> bool:
    return _messages_in(_document(content, path)) is not None


def as_text(content: str, path: Path) -> str:
    """The file's own text, unless it is chat messages."""
    if (messages := _messages_in(document := _document(content, path))) is None:
        return content
    if key := _system_key(document):
        messages = [{"role": "system", "content": document[key]}, *messages]
    remedy = "Give one system message, pairs of user and assistant, and a last user message."
    for message in (
        m for m in messages if not isinstance(m.get("content"), str) or "tool_calls" in m
    ):
        raise InputError(path, f"a `{message['role']}` message holds more than text", remedy)
    turns = [(str(m["role"]), str(m["content"])) for m in messages]
    parts = [turns.pop(0)[1].strip()] if turns[0][0] in _SYSTEM else []
    for exchange in batched(turns, 2):
        lines = "".join(f"<{role}>{text}</{role}>\n" for role, text in exchange)
        roles, demo = [role for role, _ in exchange], f"<demo>\n{lines}</demo>"
        if roles == ["user"]:
            parts.append(f"<last_turn>\n{exchange[0][1]}\n</last_turn>")
        elif roles == ["user", "assistant"] and DEMO.fullmatch(demo):
            parts.append(demo)
        else:
            cause = f"these messages cannot be tuned: {', '.join(m['role'] for m in messages)}"
            raise InputError(path, cause, remedy)
    return "\n\n".join(parts)


def as_saved(text: str, content: str, path: Path) -> str:
    """The prompt in the form of a file that now has this `content`. Raises if it would break."""
    document = _document(content, path)
    if (old := _messages_in(document)) is None:
        if is_structured(content, path) and not is_structured(text, path):
            cause = f"with the tuned prompt it would no longer be valid {path.suffix[1:].upper()}"
            raise InputError(path, cause, "Keep the prompt in a text file, or as chat messages.")
        return text
    if (new := messages_of(text)) == messages_of(as_text(content, path)):
        return content
    is_yaml, left = path.suffix.lower() in YAML_SUFFIXES, list(old)
    if key := _system_key(document):
        system = new.pop(0)["content"] if new and new[0]["role"] == "system" else ""
        if system.strip() != document[key].strip():
            document[key] = _as_scalar(system, is_yaml)
    old[:] = [_in_its_place(message, left, new, is_yaml) for message in new]
    if is_yaml:
        yaml, stream = _yaml(), io.StringIO()
        yaml.dump(document, stream)
        saved = stream.getvalue()
    else:
        indent = re.search(r"\n([ \t]+)", content)
        saved = json.dumps(document, indent=indent and indent[1], ensure_ascii=False) + "\n"
    return "\ufeff" * content.startswith("\ufeff") + saved.replace(
        "\n", "\r\n" if "\r\n" in content else "\n"
    )


def messages_of(text: str) -> list[dict[str, str]]:
    return chat_messages(text, None) if LAST_TURN.search(text) else chat_messages(text, "")[:-1]


def is_structured(content: str, path: Path) -> bool:
    """Whether it is a document or a program of the kind that its name says, and no mere text."""
    if path.suffix.lower() in _CODE:
        return True
    with suppress(KeyError, ValueError, SyntaxError, YAMLError, RecursionError):
        found = _PARSERS[path.suffix.lower()](text := content.lstrip("\ufeff"))
        is_quoted = text.lstrip().startswith(("|", ">", '"', "'"))
        return is_quoted or not isinstance(found, str | None)
    return False


def _in_its_place(message: dict[str, str], left: list[Any], new: list[Any], is_yaml: bool) -> Any:
    """The file's own message for it, with its other keys and comments, if it has one."""
    role, text = message["role"], message["content"]
    for at, own in enumerate(left):
        same = (own["role"], own["content"].strip()) == (role, text.strip())
        first = role == "system" and own["role"] in _SYSTEM
        last = message is new[-1] and at == len(left) - 1 and own["role"] == role == "user"
        if same or first or last:
            message = left.pop(at)
            break
    if message["content"].strip() != text.strip():
        message["content"] = _as_scalar(text, is_yaml)
    return message


def _as_scalar(text: str, is_yaml: bool) -> str:
    return LiteralScalarString(text) if is_yaml and "\n" in text else text


def _system_key(document: Any) -> str | None:
    keys = _SYSTEM_KEYS if isinstance(document, dict) else ()
    return next((key for key in keys if document.get(key) is not None), None)


def _document(content: str, path: Path) -> Any:
    text = content.lstrip("\ufeff")
    try:
        if path.suffix.lower() in YAML_SUFFIXES:
            return _yaml().load(text)
        return json.loads(text) if text.lstrip()[:1] in ("[", "{") else None
    except (ValueError, YAMLError, RecursionError) as error:
        if path.suffix.lower() in (".json", *YAML_SUFFIXES) and re.search(r"\brole\W*:", text):
            cause = f"its messages cannot be read: {' '.join(str(error).split())}"
            raise InputError(path, cause, "Correct the file.") from None
        return None


def _messages_in(document: Any) -> list[Any] | None:
    found = document.get("messages") if isinstance(document, dict) else document
    if not isinstance(found, list) or not found:
        return None
    return found if all(isinstance(each, dict) and "role" in each for each in found) else None


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1 << 16
    return yaml
