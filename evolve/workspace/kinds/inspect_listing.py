"""What an Inspect task holds, learnt from a short child process and kept until a file changes."""

import hashlib
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from evolve.common.errors import InputError
from evolve.common.files import digest, write_atomically
from evolve.common.version import __version__
from evolve.workspace.layout import Layout

LISTING_SECONDS = 900


class ListedSample(BaseModel):
    """`content` is the hash of it all, and `details` of what tells it from a near copy."""

    id: str
    text: str
    content: str
    details: str
    targets: list[str]


class Listing(BaseModel):
    """`files` holds the hash of each file that loading the task read, by workspace path."""

    samples: list[ListedSample]
    models: list[str]
    roles: list[str]
    sandboxes: list[str]
    tools: frozenset[str] | None
    files: dict[str, str]


def file_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def listing_file(root: Path, task: str, args: dict[str, Any]) -> Path:
    """Named for the release too, so no release reads another's listing."""
    return root / ".evolve" / "tasks" / f"{digest([__version__, task, args])}.json"


def kept_listing(root: Path, task: str, args: dict[str, Any]) -> Listing | None:
    with suppress(OSError, ValidationError):
        listing = Listing.model_validate_json(listing_file(root, task, args).read_bytes())
        if all(file_hash(root / name) == known for name, known in listing.files.items()):
            return listing
    return None


def list_task(root: Path, task: str, args: dict[str, Any]) -> Listing:
    if listing := kept_listing(root, task, args):
        return listing
    listing = _ask_child(root, task, args)
    with suppress(OSError):
        Layout(root).local("tasks")
        write_atomically(listing_file(root, task, args), listing.model_dump_json())
    return listing


def _ask_child(root: Path, task: str, args: dict[str, Any]) -> Listing:
    remedy = "Name one task as `file.py`, `file.py@name` or `package/name`, as `inspect eval` does."
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "evolve.audit.inspect_loading"],
            input=json.dumps({"task": task, "args": args}),
            cwd=root,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=LISTING_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        cause = f"`{task}` did not load within {LISTING_SECONDS} s"
        raise InputError(root / "program.md", cause, "Shrink its dataset.", "audit.task") from None
    if child.returncode or not child.stdout:
        said = child.stderr.strip().rpartition("\n")[2] or "it ended the process"
        raise InputError(root / "program.md", f"cannot load `{task}`: {said}", remedy, "audit.task")
    return Listing.model_validate_json(child.stdout)
