"""The contract's keys for `audit: command`."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, StringConstraints

from evolve.loop.kinds.base import AuditSettings
from evolve.policy import Surface

Argument = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v)]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class CommandAudit(AuditSettings):
    built_in: ClassVar[bool] = False

    run: tuple[Argument, ...] = Field(min_length=1)
    env: dict[Surface, Variable] = Field(default_factory=dict)
    receipts: bool = True
    batch: int = Field(8, ge=1)

    def pinned(self, root: Path) -> list[Path]:
        """Also each argument that names a file, or with `-m` a module, of the workspace."""
        named = [root / argument for argument in self.run if len(argument) < 256]
        for flag, module in zip(self.run, self.run[1:], strict=False):
            if flag == "-m":
                stem = root / module.replace(".", "/")
                named += [stem.with_suffix(".py"), stem / "__main__.py"]
        own = [path for path in named if path.is_file() and path.resolve().is_relative_to(root)]
        return super().pinned(root) + own
