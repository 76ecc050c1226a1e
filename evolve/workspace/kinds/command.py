"""The contract's keys for `audit: command`."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from evolve.common.schema import invalid
from evolve.policy import Surface
from evolve.workspace.kinds.base import AuditSettings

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
        """Also the program, if it is in the workspace, and the scripts that its arguments name."""
        program, *arguments = self.run
        named = [root / name for name in arguments if SCRIPT.search(name) and len(name) < 256]
        for flag, module in pairwise(self.run):
            if flag == "-m":
                stem = root / module.replace(".", "/")
                named += [stem.with_name(f"{stem.name}.py"), stem / "__main__.py"]
        if (root / program).resolve().is_relative_to(root):
            named.append(root / program)
        return super().pinned(root) + [path for path in named if path.is_file()]
