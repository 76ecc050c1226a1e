"""The workspace's files that a script imports, found without running it."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?")
_RELATIVE_PATH = re.compile(r"""\b(?:from|import|require)[\s(]*["'](\.\.?/[^"'\n]*)["']""")
_ENDINGS = ("", ".js", ".ts", ".jsx", ".tsx", ".json", "/index.js", "/index.ts")


def imported_by(script: Path, folder: Path, root: Path) -> set[Path]:
    """Directly or not. `folder` is the first on Python's path."""
    found, waiting = set[Path](), [script]
    while waiting:
        files = (Path(os.path.normpath(each)) for each in _imports(waiting.pop(), folder, root))
        new = {file for file in files if file.is_relative_to(root)} - found
        found |= new
        waiting += new
    return found


def module_files(folder: Path, parts: Sequence[str]) -> list[Path]:
    """What importing a dotted name from a folder runs: each package on the way, and the module."""
    files = []
    for part in parts:
        folder /= part
        choices = (folder / "__init__.py", folder.parent / f"{part}.py")
        files += [file for file in choices if file.is_file()][:1]
    return files


def _imports(file: Path, folder: Path, root: Path) -> list[Path]:
    # A file that cannot be read or parsed is explained when the command runs.
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if _JAVASCRIPT.fullmatch(file.suffix):
            return list(_javascript_imports(file))
        if file.suffix in (".py", ""):
            return list(_python_imports(file, folder, root))
    return []


def _python_imports(file: Path, folder: Path, root: Path) -> Iterator[Path]:
    for level, parts in _dotted_names(file):
        if level:
            for package in file.parents[level - 1 : level]:
                yield from module_files(package.parent, [package.name, *parts])
        elif beside := module_files(folder, parts):
            yield from beside
        elif parts[0] not in sys.stdlib_module_names:
            # A script in a subfolder often has the workspace on its path too.
            yield from module_files(root, parts)


def _dotted_names(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each with its count of leading dots. In `from a import b`, `b` may be a module."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, alias.name]) for alias in node.names)


def _javascript_imports(file: Path) -> Iterator[Path]:
    for name in _RELATIVE_PATH.findall(file.read_text(encoding="utf-8", errors="replace")):
        # TypeScript names a `.ts` file by the `.js` that it compiles to.
        names = [*(name + ending for ending in _ENDINGS), re.sub(r"js$", "ts", name)]
        yield from [path for each in names if (path := file.parent / each).is_file()][:1]
