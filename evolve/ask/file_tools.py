"""Read, list, search and write files, inside one folder and nowhere else."""

import asyncio
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from inspect_ai.tool import ToolDef, ToolError

from evolve.ask.originals import Originals
from evolve.common.errors import InputError
from evolve.common.files import read_text, write_atomically
from evolve.common.masking import printable

PAGE_CHARS = 15_000
MAX_FILE_BYTES = 20_000_000
MAX_ENTRIES = 500
MAX_MATCHES = 100
MAX_SKIPPED = 20
MATCH_CHARS = 240
# Held answers and approvals are in .evolve, and keys are in .env.
UNREADABLE = {".evolve", ".env", ".envrc"}
ENV_EXAMPLES = {".env.example", ".env.sample", ".env.template"}
# What is written to .git is run by the next git command.
UNWRITABLE = {*UNREADABLE, ".git"}
UNSEARCHED = {*UNWRITABLE, ".venv", "node_modules", "__pycache__"}


class Folder:
    """The file tools for one folder. Their docstrings are what the model reads."""

    def __init__(
        self,
        root: Path,
        read_only: Iterable[Path] = (),
        private: Iterable[Path] = (),
        originals: Originals | None = None,
    ) -> None:
        self.root, self._originals = root.resolve(), originals
        self._read_only, self._private = _places(read_only), _places(private)

    def tools(self) -> list[ToolDef]:
        methods = (self.read_file, self.list_files, self.search_files, self.write_file)
        return [ToolDef(method, name=method.__name__, parallel=False) for method in methods]

    async def read_file(self, path: str, start_line: int = 1, offset: int = 0) -> str:
        """Read a UTF-8 text file. A long file comes a page at a time.

        Args:
            path: The file, relative to the folder.
            start_line: The line to start from, counted from 1.
            offset: How many characters to skip after that, to get a later page.
        """
        if start_line < 1 or offset < 0:
            raise ToolError("`start_line` is at least 1, and `offset` at least 0.")
        with _as_tool_error(path):
            if not (file := self._inside(path)).is_file():
                raise ToolError(f"{path}: {'not a file' if file.exists() else 'no such file'}.")
            text = "\n".join(read_text(file, MAX_FILE_BYTES).split("\n")[start_line - 1 :])
        end = offset + PAGE_CHARS
        more = f"\n[More follows: read again with start_line={start_line}, offset={end}.]"
        return text[offset:end] + (more if len(text) > end else "")

    async def list_files(self, path: str = ".") -> str:
        """List a folder. The names of folders end in a slash.

        Args:
            path: The folder, relative to the working folder.
        """
        with _as_tool_error(path):
            entries = sorted(self._inside(path).iterdir())
            names = [each.name + "/" * each.is_dir() for each in entries if self._readable(each)]
        more = f"\n[and {len(names) - MAX_ENTRIES} more]" if len(names) > MAX_ENTRIES else ""
        return printable("\n".join(names[:MAX_ENTRIES])) + more or "The folder is empty."

    async def search_files(self, query: str, path: str = ".") -> str:
        """Find the lines of text files that hold some text, in any letter case.

        Folders such as .git, .venv and node_modules are searched only if `path` names them.

        Args:
            query: The plain text to find. It is not a pattern.
            path: The file or folder to search, relative to the working folder.
        """
        if not query:
            raise ToolError("`query` is empty.")
        with _as_tool_error(path):
            (start := self._inside(path)).stat()
        matches: list[str] = []
        skipped: list[str] = []
        for file in self._files_below(start):
            await asyncio.sleep(0)  # lets the time limit or a signal end a long search
            name = printable(str(file.relative_to(self.root)))
            try:
                text = read_text(file, MAX_FILE_BYTES)
            except InputError as error:
                skipped.append(f"{name}: {error.cause}")
                continue
            if "\0" in text:  # UTF-16 with no byte-order mark can pass for UTF-8
                skipped.append(f"{name}: not UTF-8 text")
                continue
            matches += (f"{name}:{line}" for line in _matching_lines(text, query.lower()))
            if len(matches) > MAX_MATCHES:
                matches[MAX_MATCHES:] = ["[More follow: narrow the search.]"]
                break
        if not skipped:
            return "\n".join(matches) or "Nothing matches."
        more = [f"and {len(skipped) - MAX_SKIPPED} more"] if len(skipped) > MAX_SKIPPED else []
        found = matches or ["No match in the files that could be read."]
        return "\n".join([*found, "", "Not searched:", *skipped[:MAX_SKIPPED], *more])

    async def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all of one. Missing folders are made.

        Args:
            path: The file, relative to the folder.
            content: The whole text of the file.
        """
        with _as_tool_error(path):
            file = self._inside(path)
            if _is_within(file, self._read_only) or UNWRITABLE.intersection(_caseless(file).parts):
                raise ToolError(f"{path}: this is protected, and may not be written.")
            if file.exists() and not (file.is_file() and os.access(file, os.W_OK)):
                raise ToolError(f"{path}: not a writable file.")
            if self._originals:
                self._originals.keep(file, file.relative_to(self.root))
            mode = file.stat().st_mode if file.exists() else None
            # Replacing the file, unlike writing into it, leaves a hard link's other name alone.
            write_atomically(file, content)
            if mode is not None:
                file.chmod(mode)
        return f"Wrote {len(content)} characters to {path}."

    def _inside(self, path: str) -> Path:
        resolved = (self.root / path).resolve()
        if not resolved.is_relative_to(self.root):
            raise ToolError(f"{path}: this is outside the folder.")
        # At a link that loops, `resolve` gives up and leaves the later links in place.
        if any(each.is_symlink() for each in (resolved, *resolved.parents)):
            raise ToolError(f"{path}: a link on this path loops.")
        if _is_private(_caseless(resolved)) or _is_within(resolved, self._private):
            raise ToolError(f"{path}: this is private.")
        return resolved

    def _readable(self, path: Path) -> bool:
        with suppress(ToolError, OSError, RuntimeError):
            return self._inside(str(path)).exists()
        return False

    def _files_below(self, start: Path) -> Iterator[Path]:
        if start.is_file():
            yield start
        for folder, folders, names in start.walk():
            folders[:] = sorted(set(folders) - UNSEARCHED)
            files = (folder / name for name in sorted(names))
            yield from (file for file in files if self._readable(file) and file.is_file())


def _matching_lines(text: str, query: str) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), 1):
        if (found := line.lower().find(query)) >= 0:
            start = max(0, found - MATCH_CHARS // 2)
            yield f"{number}: {line[start : start + MATCH_CHARS]}"


def _is_private(path: Path) -> bool:
    holds_keys = path.name.startswith(".env.") and path.name not in ENV_EXAMPLES
    return holds_keys or not UNREADABLE.isdisjoint(path.parts)


def _places(paths: Iterable[Path]) -> set[Path]:
    """Where the paths really are, and where the links in them lead."""
    return {_caseless(each.resolve()) for path in paths for each in (path, *_links_in(path))}


def _is_within(path: Path, places: set[Path]) -> bool:
    return not places.isdisjoint((caseless := _caseless(path), *caseless.parents))


def _links_in(path: Path) -> Iterator[Path]:
    return (each for each in path.rglob("*") if each.is_symlink())


def _caseless(path: Path) -> Path:
    """The path in lower case, since macOS file names ignore case."""
    return Path(str(path).casefold())


@contextmanager
def _as_tool_error(path: str) -> Iterator[None]:
    """Turns a file error into a tool error, which the model sees, so the request goes on."""
    try:
        yield
    except InputError as error:
        raise ToolError(f"{path}: {error.cause}.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise ToolError(f"{path!r}: {getattr(error, 'strerror', None) or error}.") from None
