"""The two hashes: the epoch names the measurement, and the contract hash all that is approved."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evolve.files import digest, read_json_lines, visible_files
from evolve.workspace.contract import Contract
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import seeds_digest

_PACKAGE = Path(__file__).parents[1]


def epoch_of(workspace: Workspace, audit: Callable[..., object] | None = None) -> str:
    """Covers all that can change a score. Budgets, prices, speed and the mutator cannot."""
    contract, settings = workspace.contract, settings_of(workspace.contract)
    sampling = {
        role: {key: value for key, value in chosen.items() if key != "max_retries"}
        for role, chosen in settings.get("sampling", {}).items()
    }
    parts: dict[str, Any] = {
        "audit": _without(settings["audit"], "concurrency", "worst_usd", "batch"),
        "models": _without(settings.get("models", {}), "mutator"),
        "sampling": {
            role: chosen for role, chosen in _without(sampling, "mutator").items() if chosen
        },
        "rubric": {
            name: d.model_dump(exclude_defaults=True) for name, d in workspace.rubric.items()
        },
        "seeds": [seeds_digest(workspace.seeds.search), seeds_digest(workspace.seeds.holdout)],
        "pinned": [_content_of(path) for path in workspace.pinned],
    }
    if contract.audit.built_in:
        parts |= {"runtime": settings.get("runtime"), "code": _built_in_code()}
    elif audit:
        parts["code"] = _source_of(audit)
    return digest(parts)


def contract_hash(workspace: Workspace, epoch: str) -> str:
    file = workspace.contract.mutator.file
    ideas = [line for _, line in read_json_lines(workspace.root / file)] if file else None
    return digest([epoch, settings_of(workspace.contract), workspace.prose, ideas])


def settings_of(contract: Contract) -> dict[str, Any]:
    """The keys that differ from their defaults, so that a key added later changes no hash."""
    settings = contract.model_dump(mode="json", exclude_defaults=True)
    if "agent" in settings:
        settings["agent"] = {key: sorted(names) for key, names in settings["agent"].items()}
    return settings


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("inspect-ai", "inspect-petri")}


def _without(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _content_of(path: Path) -> object:
    """Blind to line ends, a byte-order mark and blank lines at the end."""
    if path.is_dir():
        return {
            file.relative_to(path).as_posix(): _content_of(file) for file in visible_files(path)
        }
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return hashlib.sha256(content.rstrip()).hexdigest()


@cache
def _built_in_code() -> str:
    """`evolve noise` lives beside the audits, but measures nothing."""
    files = [
        path for layer in ("audit", "runtime", "decide") for path in visible_files(_PACKAGE / layer)
    ]
    layers = [_content_of(path) for path in files if not path.name.startswith("noise")]
    return digest([layers, library_versions()])


def _source_of(function: Callable[..., object]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return getattr(function, "__qualname__", type(function).__qualname__)
