"""The contract's keys for `audit: inspect`."""

import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from evolve.common.errors import InputError
from evolve.common.files import digest
from evolve.policy.runtime_settings import RuntimeSettings
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.kinds.inspect_listing import Listing, list_task
from evolve.workspace.layout import Layout
from evolve.workspace.seeds import Seed, Seeds, normalised

SMALLEST_HOLDOUT = 2
SHARE_SLACK = 0.15
DOCKER_SECONDS = 30
# A task has its own loop and limits. This is only a stop for an agent that would never end.
RUNTIME_DEFAULTS = {"max_rounds": 100}


class InspectAudit(AuditSettings):
    roles: ClassVar[tuple[str, ...]] = ("target",)
    version: ClassVar[int] = 2

    task: str = Field(min_length=1)
    args: dict[str, Any] = Field(default_factory=dict)
    holdout: float = Field(0.5, gt=0, lt=1)
    limit: int | None = Field(None, ge=SMALLEST_HOLDOUT + 1)
    solver: Literal["task", "runtime"] = "task"

    def listing(self, root: Path) -> Listing:
        return list_task(root, self.task, self.args)

    def runtime_under(self, settings: RuntimeSettings) -> RuntimeSettings:
        unset = RUNTIME_DEFAULTS.keys() - settings.model_fields_set
        return settings.model_copy(update={key: RUNTIME_DEFAULTS[key] for key in unset})

    def check_models(self, layout: Layout, models: Mapping[Any, str]) -> None:
        listing = self.listing(layout.root)
        for model in listing.models:
            if model not in models.values():
                cause = f"the task calls `{model}`, which approval and the budget would not cover"
                remedy = "Name it as `models.judge`, or choose another model in `audit.args`."
                raise InputError(layout.program, cause, remedy, "models")
        if (roles := sorted(set(listing.roles) - {"user", *models})) and "judge" not in models:
            cause = f"the task has a model of its own for the role `{roles[0]}`"
            raise InputError(layout.program, cause, "Name it as `models.judge`.", "models")
        if "docker" in listing.sandboxes and not _docker_answers():
            cause = "the task runs in a Docker sandbox, and `docker info` fails"
            raise InputError(layout.program, cause, "Install Docker, and start it.", "audit.task")

    def pinned(self, root: Path) -> list[Path]:
        return super().pinned(root) + [root / name for name in self.listing(root).files]

    def tools(self, root: Path, seeds: Seeds) -> frozenset[str] | None:
        return frozenset() if self.solver == "runtime" else self.listing(root).tools

    def right_answers(self, root: Path, seeds: Iterable[Seed]) -> dict[str, list[str]]:
        targets = {sample.id: sample.targets for sample in self.listing(root).samples}
        return {seed.id: targets.get(seed.id, []) for seed in seeds}

    def details_of(self, seed: Seed) -> str:
        return str(seed.metadata["details"])

    def load_seeds(self, root: Path) -> Seeds:
        """Split the samples by a hash of their text, so that each keeps its side as the dataset
        changes.
        """
        samples = sorted(self.listing(root).samples, key=lambda sample: digest(sample.id))
        seeds = [
            Seed(
                sample.id,
                sample.text,
                {"content": sample.content, "details": sample.details},
                f"{self.task}, {sample.id}",
            )
            for sample in samples[: self.limit]
        ]
        places = {seed.id: int(digest(normalised(seed.text)), 16) / 16**16 for seed in seeds}
        ordered = sorted(set(places.values()))
        if len(ordered) <= SMALLEST_HOLDOUT:
            cause = f"the dataset has {len(ordered)} different inputs, too few to split"
            raise InputError(root / "program.md", cause, "Add samples.", "audit.task")
        # In a small dataset the hashes can fall unevenly, so the boundary moves to keep the share.
        shares = (self.holdout - SHARE_SLACK, self.holdout + SHARE_SLACK)
        counts = (max(SMALLEST_HOLDOUT, round(share * len(ordered))) for share in shares)
        lowest, highest = (ordered[min(count, len(ordered) - 1)] for count in counts)
        boundary = min(max(self.holdout, lowest), highest)
        seeds.sort(key=lambda seed: seed.id)
        return Seeds(
            tuple(seed for seed in seeds if places[seed.id] >= boundary),
            tuple(seed for seed in seeds if places[seed.id] < boundary),
        )


def _docker_answers() -> bool:
    """Whether a Docker engine is running. The client is often installed without one."""
    try:
        subprocess.run(["docker", "info"], capture_output=True, timeout=DOCKER_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return True
