"""The one place where files become text or data, and where they are written safely."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent

from evolve.common.errors import InputError

MAX_DOCUMENT_BYTES = 1_000_000
MAX_LINES_FILE_BYTES = 200_000_000
MAX_YAML_DEPTH = 40
MAX_YAML_NODES = 200_000

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES, *, exactly: bool = False) -> str:
    """UTF-8 text: `exactly` as it is, or else with no byte-order mark and with LF line ends."""
    try:
        if (size := path.stat().st_size) > limit:
            cause = f"{size:,} bytes is over the limit of {limit:,}"
            raise InputError(path, cause, "Shorten or split the file.")
        return path.read_bytes().decode() if exactly else path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(path, "no such file", "Create it, or correct the path.") from None
    except UnicodeDecodeError as error:
        cause = f"not UTF-8 text (byte {error.start})"
        raise InputError(path, cause, "Save the file with the UTF-8 encoding.") from None
    except OSError as error:
        raise InputError(path, f"{error.strerror}", "Make it a readable file.") from None


def read_yaml(path: Path, *, scalars_as_text: bool = False) -> Any:
    return parse_yaml(read_text(path), path, scalars_as_text=scalars_as_text)


def parse_yaml(text: str, where: Path, *, scalars_as_text: bool = False) -> Any:
    """Plain data. With `scalars_as_text`, `1.0` and `true` stay the text that was written."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _BoundedComposer
    yaml.Constructor = _TextConstructor if scalars_as_text else _DataConstructor
    remedy = "Correct the YAML. Text that holds `: ` or starts with `{`, `[` or `*` needs quotes."
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        if isinstance(error, _TooLarge):
            remedy = "Write the values out more simply."
        elif re.search(r"^<<<<<<< ", text, re.MULTILINE):
            remedy = "Git has marked a conflict. Keep the lines you want, and delete its marks."
        elif "\u00a0" in text or re.search(r"^ *\t", text, re.MULTILINE):
            remedy = f"The file has tabs or no-break spaces, and YAML needs plain spaces. {remedy}"
        raise InputError(f"{where}{line}", f"invalid YAML: {error.problem}", remedy) from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(where, f"invalid YAML: {str(error).splitlines()[0]}", remedy) from None


def read_front_matter(path: Path) -> tuple[Any, str]:
    """A Markdown file's front matter (None if it has none) and its trimmed body."""
    text = read_text(path)
    if found := _FRONT_MATTER.match(text):
        keep_line_numbers = "\n" * text.count("\n", 0, found.start(1))
        return parse_yaml(keep_line_numbers + found[1], path), text[found.end() :].strip()
    if text.lstrip().startswith("---\n"):
        raise InputError(path, "the front matter is never closed", "End it with a line of `---`.")
    return None, text.strip()


def read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each value of a user's JSON Lines file, with its place as `file:line`."""
    for number, line in enumerate(read_text(path, MAX_LINES_FILE_BYTES).split("\n"), 1):
        if line.strip():
            yield f"{path}:{number}", parse_json(line, f"{path}:{number}")


def parse_json(text: str, where: str | Path) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = f"invalid JSON: {getattr(error, 'msg', error)}"
        remedy = "Write complete JSON with double quotes; in a .jsonl file, one object a line."
        raise InputError(where, cause, remedy) from None


def visible_files(folder: Path) -> list[Path]:
    """The files below a folder, less what editors and operating systems leave there."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not path.name.endswith("~")
        and path.name not in ("Thumbs.db", "desktop.ini")
        and not any(
            part.startswith(".") or part in ("__pycache__", "__MACOSX")
            for part in path.relative_to(folder).parts
        )
    )


def files_by_name(folder: Path) -> dict[str, Path]:
    """The visible files, by their paths from the folder."""
    return {path.relative_to(folder).as_posix(): path for path in visible_files(folder)}


def write_atomically(path: Path, text: str) -> None:
    """After a crash the file holds the old text or the new, never a mix."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def save_as_an_editor_would(path: Path, text: str) -> None:
    """For a file of the user's own: a read-only one is refused, and all its names get the text."""
    status = path.stat()
    if not status.st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
        raise InputError(path, "the file is read-only", "Make it writable. Nothing was written.")
    if status.st_nlink > 1 or not os.access(path.resolve().parent, os.W_OK):
        path.write_text(text, encoding="utf-8", newline="")
    else:
        write_atomically(path, text)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def digest(value: object) -> str:
    """A short name for JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class _TooLarge(ComposerError):
    pass


class _BoundedComposer(Composer):
    """Counts an alias as all that it expands to, so that a small file cannot explode."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._level = self._nodes = 0
        self._sizes: dict[str, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.parser.peek_event(), self._nodes
        is_alias = isinstance(event, AliasEvent)
        open_anchor = is_alias and event.anchor in self.anchors and event.anchor not in self._sizes
        self._nodes += self._sizes.get(event.anchor, 1) if is_alias else 1
        self._level += 1
        if self._level > MAX_YAML_DEPTH or open_anchor:
            raise _TooLarge(None, None, f"nested over {MAX_YAML_DEPTH} deep", event.start_mark)
        if self._nodes > MAX_YAML_NODES:
            problem = f"over {MAX_YAML_NODES:,} values, aliases expanded"
            raise _TooLarge(None, None, problem, event.start_mark)
        node = super().compose_node(parent, index)
        self._level -= 1
        if event.anchor and not is_alias:
            self._sizes[event.anchor] = self._nodes - before
        return node


class _DataConstructor(SafeConstructor):
    pass


class _TextConstructor(SafeConstructor):
    pass


_DataConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_scalar)
for _tag in ("bool", "int", "float", "timestamp", "value"):
    _TextConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_scalar)
