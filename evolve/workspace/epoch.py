"""The epoch: a hash of all that can change a score. Scores of two epochs are never compared."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evolve.common.files import files_by_name
from evolve.workspace.contract import Contract
from evolve.workspace.rubric import Rubric
from evolve.workspace.seeds import Seeds, seeds_digest

# Version 1 of the built-in audits, on these libraries, keeps the name that stored epochs gave it.
FIRST_VERSION = (1, {"inspect-ai": "0.3.298", "inspect-petri": "3.1.1"})
FIRST_VERSION_NAME = "744c1bc4caedd67b"
NO_PART_OF_A_SCORE = ("concurrency", "worst_usd", "batch", "workers", "executor", "resources")


def measurement_of(
    contract: Contract, rubric: Rubric, seeds: Seeds, pinned: list[Path]
) -> dict[str, Any]:
    """All that can change a score. Budgets, prices, speed and the mutator cannot."""
    settings = settings_of(contract)
    roles = without(settings.get("sampling", {}), "mutator")
    sampling = {role: without(chosen, "max_retries") for role, chosen in roles.items()}
    parts: dict[str, Any] = {
        "audit": without(settings["audit"], *NO_PART_OF_A_SCORE),
        "models": without(settings.get("models", {}), "mutator"),
        "sampling": {role: chosen for role, chosen in sampling.items() if chosen},
        "rubric": {name: d.model_dump(exclude_defaults=True) for name, d in rubric.items()},
        "seeds": [seeds_digest(seeds.search), seeds_digest(seeds.holdout)],
        "pinned": [_content_of(path) for path in pinned],
    }
    if contract.audit.built_in:
        name = _code(contract, library_versions() if contract.audit.scored_by_inspect else {})
        runtime = contract.audit.runtime_under(contract.runtime)
        own = runtime.model_dump(mode="json", exclude_defaults=True)
        parts |= {"runtime": own or settings.get("runtime"), "code": name}
    return parts


def on_first_libraries(measurement: dict[str, Any], contract: Contract) -> dict[str, Any]:
    if not (contract.audit.built_in and contract.audit.scored_by_inspect):
        return measurement
    return measurement | {"code": _code(contract, FIRST_VERSION[1])}


def _code(contract: Contract, libraries: dict[str, str]) -> object:
    code = contract.audit.version_under(contract.models), libraries
    return FIRST_VERSION_NAME if code == FIRST_VERSION else code


def settings_of(contract: Contract) -> dict[str, Any]:
    """The keys that differ from their defaults, so that a key added later changes no hash."""
    settings = contract.model_dump(mode="json", exclude_defaults=True)
    if "agent" in settings:
        settings["agent"] = {key: sorted(names) for key, names in settings["agent"].items()}
    return settings


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("inspect-ai", "inspect-petri")}


def without(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _content_of(path: Path) -> object:
    """A content hash that ignores line ends, a byte-order mark and final blank lines."""
    if path.is_dir():
        return {name: _content_of(file) for name, file in files_by_name(path).items()}
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return hashlib.sha256(content.rstrip()).hexdigest()
