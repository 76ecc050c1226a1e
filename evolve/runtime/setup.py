"""The runtime's settings, with the skills and hooks that they name read from the workspace."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from evolve.common.errors import InputError
from evolve.common.files import digest, read_text
from evolve.common.schema import suggest
from evolve.decide.decision import describe
from evolve.policy.runtime_settings import RuntimeSettings
from evolve.runtime.hooks import Hooks
from evolve.runtime.skills import Skill, load_skill


@dataclass(frozen=True)
class Setup:
    settings: RuntimeSettings = field(default_factory=RuntimeSettings)
    skills: Mapping[str, Skill] = field(default_factory=dict)
    hooks: Hooks = field(default_factory=Hooks)
    operator_prompt: str = ""
    """The part of the policy's prompt that no mutation wrote. A judge is shown it."""


def load_setup(settings: RuntimeSettings, root: Path) -> Setup:
    if (folder := settings.skills_folder(root)) and not folder.is_dir():
        remedy = "Create it, or correct the path."
        raise InputError(folder, "no such folder", remedy, "runtime.skills")
    skills = {name: load_skill(path) for name, path in settings.skill_files(root).items()}
    modules = {path: _run_file(path) for path in settings.hooks.files(root)}

    def function(point: str, reference: str) -> Any:
        file, _, name = reference.rpartition(":")
        defined = {key: each for key, each in vars(modules[root / file]).items() if callable(each)}
        if name not in defined:
            cause = f"it has no function `{name}`"
            raise InputError(root / file, cause, suggest(name, defined), f"runtime.hooks.{point}")
        return defined[name]

    points = ("pre_verify", "post_verify", "stop")
    hooks = {key: [function(key, each) for each in getattr(settings.hooks, key)] for key in points}
    return Setup(settings, skills, Hooks(**hooks))


def _run_file(path: Path) -> ModuleType:
    """Runs the source itself, so that neither stale bytecode nor a new cache file plays a part."""
    source = read_text(path)
    module = ModuleType(f"evolve_hooks_{digest(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # Last on the path, so that a file beside the hook cannot shadow a library.
    if (folder := str(path.parent.resolve())) not in sys.path:
        sys.path.append(folder)
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        cause = f"it does not load: {describe(error)}"
        raise InputError(path, cause, "Correct the code.", "runtime.hooks") from None
    return module
