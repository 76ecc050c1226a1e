"""What the loop asks of every kind of audit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from evolve.common.files import digest
from evolve.common.schema import Strict, invalid
from evolve.datasets.cases import answers_of
from evolve.datasets.groups import groups_of
from evolve.datasets.seed import Seed, details, likeness
from evolve.policy.runtime_settings import RuntimeSettings
from evolve.workspace.layout import Layout
from evolve.workspace.rubric import Objective
from evolve.workspace.seeds import Seeds, read_seed_folder


@dataclass(frozen=True)
class Inventory:
    """The names that a mutation may use. None means that they are not known beforehand."""

    tools: frozenset[str] | None = None
    skills: frozenset[str] | None = None
    agents: frozenset[str] | None = None


class Resources(Strict):
    """What Ray sets aside for each rollout."""

    cpus: float = Field(0, ge=0)
    memory_gb: float = Field(0, ge=0)
    gpus: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _gpus_can_be_shared_out(self) -> Self:
        if self.gpus > 1 and self.gpus % 1:
            raise invalid("above 1, GPUs come whole", "Round it up.", "gpus")
        return self


class AuditSettings(Strict):
    """The contract's `audit` key. What only sets speed, place or cost is not in the epoch."""

    roles: ClassVar[tuple[str, ...]] = ()
    built_in: ClassVar[bool] = True
    # Of a built-in measurement: raised whenever its scores change. Golden tests hold it to that.
    version: ClassVar[int] = 1
    # Whether another version of Inspect could change its scores.
    scored_by_inspect: ClassVar[bool] = True

    kind: str
    timeout: float = Field(900, gt=0)
    concurrency: int = Field(8, ge=1, le=1024)
    worst_usd: float | None = Field(None, ge=0)
    pins: tuple[str, ...] = ()
    group: str | None = None
    executor: Literal["local", "ray"] = "local"
    resources: Resources = Field(default_factory=Resources)

    @model_validator(mode="after")
    def _function_stays_here(self) -> Self:
        if self.kind == "python" and self.executor != "local":
            remedy = "Set `audit.kind` to `command`, and use `evolve.agent.run_audit`."
            raise invalid(
                "a Python evaluation runs in the process that calls it", remedy, "executor"
            )
        return self

    def version_under(self, models: Mapping[Any, str]) -> int:
        """The version of the measurement that these models are held to."""
        return self.version

    def runtime_under(self, settings: RuntimeSettings) -> RuntimeSettings:
        """The contract's `runtime`, with this audit's own defaults."""
        return settings

    def check_models(self, layout: Layout, models: Mapping[Any, str]) -> None:
        """Raise an `InputError` if the audit cannot run with these models, or on this computer."""

    def load_seeds(self, root: Path) -> Seeds:
        folder = root / "state" / "seeds"
        return Seeds(read_seed_folder(folder / "search"), read_seed_folder(folder / "holdout"))

    def read_folder(self, folder: Path, notes: list[str]) -> tuple[Seed, ...]:
        """The seeds in a folder. What was left out is appended to `notes`."""
        return read_seed_folder(folder)

    def question_of(self, seed: Seed) -> str:
        """The key by which duplicates are found. Search and holdout may not share one."""
        return likeness(seed.text)

    def details_of(self, seed: Seed) -> str:
        """What tells apart two seeds with the same question."""
        return digest(details(seed.metadata))

    def groups_of(self, root: Path, seeds: Sequence[Seed]) -> list[str]:
        """For each seed, the name of its group."""
        known = self.right_answers(root, seeds)
        return groups_of(seeds, self.question_of, self.group, lambda seed: known[seed.id])

    def right_answers(self, root: Path, seeds: Iterable[Seed]) -> dict[str, list[str]]:
        """By id, the right answers, or the tools that should be called."""
        return {seed.id: answers_of(seed) or _tools_to_call(seed) for seed in seeds}

    def fields_of(self, seed: Seed) -> list[str]:
        """The parts of its right answer that get a score each."""
        return []

    def pinned(self, root: Path) -> list[Path]:
        """Files and folders, beside the seeds and the rubric, that define the measurement."""
        return [root / name for name in self.pins]

    def tools(self, root: Path, seeds: Seeds) -> frozenset[str] | None:
        """The tools that the audit offers the agent, if they are known beforehand."""
        return None

    def check(self, layout: Layout, seeds: Seeds, objective: Objective) -> None:
        """Raise an `InputError` if the seeds or the rubric do not suit this audit."""


def _tools_to_call(seed: Seed) -> list[str]:
    rule = seed.metadata.get("expect")
    called = rule.get("called") if isinstance(rule, dict) else None
    return [str(name) for name in (called if isinstance(called, list) else [called]) if name]


class PythonAudit(AuditSettings):
    """A function that is passed to `evolve.search`."""

    built_in: ClassVar[bool] = False

    concurrency: int = Field(1, ge=1, le=1024)
