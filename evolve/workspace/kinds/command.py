"""The contract's keys for `audit: command`."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from evolve.common.files import visible_files
from evolve.common.schema import invalid
from evolve.policy import Surface
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.kinds.imports import imported_by, module_files

Argument = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v)]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

# Other arguments may be files that the command writes, so they count only if `pins` names them.
SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|sh|bash|rb|pl|php|lua|go|R|jl|jar|wasm)$")
# All the jobs of a worker are lost if it crashes.
JOBS_A_WORKER = 64


class CommandAudit(AuditSettings):
    built_in: ClassVar[bool] = False

    run: tuple[Argument, ...] = Field(min_length=1)
    env: dict[Surface, Variable] = Field(default_factory=dict)
    receipts: bool = True
    batch: int = Field(1, ge=1)
    workers: bool = False

    @model_validator(mode="after")
    def _renamed_only_without_workers(self) -> Self:
        if self.workers and self.env:
            cause = "a loader with variables of its own reads one policy, and a worker serves many"
            raise invalid(cause, "Set `workers: false`.", "env")
        return self

    @property
    def jobs_a_worker(self) -> int:
        return self.batch if "batch" in self.model_fields_set else JOBS_A_WORKER

    def pinned(self, root: Path) -> list[Path]:
        """Also the scripts that `run` names, and the workspace's files that they import."""
        scripts = self._scripts(root)
        named = super().pinned(root) + [script for script, _ in scripts]
        packages = [(file, root) for name in self._modules() for file in _packages(root, name)]
        imported = {file for file, _ in packages}
        imported.update(*(imported_by(file, folder, root) for file, folder in scripts + packages))
        # Listing a file twice would change the hash of a workspace that pins its imports already.
        covered = {*named, *(file for path in named for file in visible_files(path))}
        return named + sorted(imported - covered)

    def _scripts(self, root: Path) -> list[tuple[Path, Path]]:
        """Each with the folder that Python puts first on its path."""
        program, *arguments = self.run
        files = [root / name for name in arguments if SCRIPT.search(name) and len(name) < 256]
        scripts = [(file, file.resolve().parent) for file in files]
        for module in self._modules():
            stem = root / module.replace(".", "/")
            scripts += [(stem.with_name(f"{stem.name}.py"), root), (stem / "__main__.py", root)]
        if (resolved := (root / program).resolve()).is_relative_to(root):
            scripts.append((root / program, resolved.parent))
        return [(script, folder) for script, folder in scripts if script.is_file()]

    def _modules(self) -> list[str]:
        return [module for flag, module in pairwise(self.run) if flag == "-m"]


def _packages(root: Path, module: str) -> list[Path]:
    """The `__init__.py` files that `python -m` runs first, less the empty ones."""
    files = module_files(root, module.split("."))
    return [file for file in files if file.name == "__init__.py" and file.stat().st_size]
