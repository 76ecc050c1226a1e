"""How a candidate reaches another process: a JSON file and two variables for each surface."""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evolve.common.errors import InputError
from evolve.common.files import parse_json, read_text
from evolve.policy.store import parse_surface
from evolve.policy.surfaces import SURFACES, Policy, Surface


@dataclass(frozen=True)
class OverrideFiles:
    """A policy on disk: the variables that point to it, and the SHA-256 of each file."""

    variables: dict[str, str]
    receipt: dict[str, str]


@dataclass(frozen=True)
class Loaded:
    """A policy read from overrides, and the SHA-256 of each file that was read."""

    policy: Policy
    receipt: dict[str, str]


def variable_stem(surface: Surface, renamed: Mapping[Surface, str] | None = None) -> str:
    return (renamed or {}).get(surface, f"EVOLVE_{surface.upper()}")


def write_overrides(
    policy: Policy,
    folder: Path,
    surfaces: tuple[Surface, ...] = SURFACES,
    renamed: Mapping[Surface, str] | None = None,
) -> OverrideFiles:
    """Write these surfaces as read-only files that are named by their content."""
    folder.mkdir(parents=True, exist_ok=True)
    # This runs for each rollout, and `Path` would be most of its cost.
    data, place = policy.data(), folder.absolute()
    variables: dict[str, str] = {}
    receipt: dict[str, str] = {}
    for surface in surfaces:
        content = json.dumps(data.get(surface, {})).encode()
        receipt[surface] = sha256 = hashlib.sha256(content).hexdigest()
        path = f"{place}/{surface}-{sha256[:24]}.json"
        if not os.access(path, os.F_OK):
            Path(path).write_bytes(content)
            Path(path).chmod(0o444)
        stem = variable_stem(surface, renamed)
        variables |= {f"{stem}_OVERRIDE": path, f"{stem}_STRICT": "1"}
    return OverrideFiles(variables, receipt)


def load_overrides(
    variables: Mapping[str, str] = os.environ,
    default: Policy | None = None,
    renamed: Mapping[Surface, str] | None = None,
) -> Loaded:
    """`default` with each overridden surface replaced. Under strict, a bad file is an error."""
    data: dict[Surface, Any] = default.data() if default else {}
    receipt: dict[str, str] = {}
    for surface in SURFACES:
        stem = variable_stem(surface, renamed)
        strict = variables.get(f"{stem}_STRICT") == "1"
        if not (name := variables.get(f"{stem}_OVERRIDE")):
            if strict:
                cause = f"it is not set, but {stem}_STRICT=1"
                raise InputError(f"{stem}_OVERRIDE", cause, "Set it to a JSON file.")
            continue
        path = Path(name)
        try:
            loaded = parse_surface(surface, parse_json(read_text(path), path), path)
        except InputError as error:
            if strict:
                raise
            warnings.warn(f"{stem}_OVERRIDE is ignored. {error}", stacklevel=2)
            continue
        data[surface] = loaded.data().get(surface, {})
        receipt[surface] = hashlib.sha256(path.read_bytes()).hexdigest()
    return Loaded(Policy.model_validate(data), receipt)
