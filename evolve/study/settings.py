"""`study.yaml`: what is compared, the margin, and the budgets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evolve.common.errors import InputError
from evolve.common.files import read_yaml
from evolve.common.money import Price
from evolve.common.schema import Strict, invalid, parse, suggest
from evolve.models.names import SMALL_MODEL
from evolve.policy.runtime_settings import JevSettings, RuntimeSettings
from evolve.study.paired import Criterion
from evolve.workspace.contract import Sampling
from evolve.workspace.credentials import load_env_file
from evolve.workspace.kinds.command import Variable
from evolve.workspace.layout import Layout

FORMAT = 1
JEV = "jev"


@dataclass(frozen=True)
class StudyLayout(Layout):
    """A study's folder. It may be a workspace as well."""

    @property
    def program(self) -> Path:
        return self.root / "study.yaml"

    @property
    def studies(self) -> Path:
        return self.state / "studies"

    def report(self, name: str) -> Path:
        return self.local("reports") / f"study-{name}.html"


def _model_name(name: str) -> str:
    if "/" not in name:
        raise invalid(f"`{name}` names no provider", "Write it as `provider/model`.")
    return name


ModelName = Annotated[str, AfterValidator(_model_name)]


class EngineSettings(Strict):
    """`jev`, or an Inspect model. A name alone stands for `{model: name}`."""

    model: Annotated[str, AfterValidator(lambda name: name if name == JEV else _model_name(name))]
    sampling: Sampling = Field(default_factory=Sampling)
    jev: JevSettings = Field(default_factory=JevSettings)

    @model_validator(mode="after")
    def _keys_suit_the_model(self) -> Self:
        if (key := "sampling" if self.model == JEV else "jev") in self.model_fields_set:
            raise invalid(f"`{self.model}` takes no such settings", "Remove the key.", key)
        return self


NamedEngine = Annotated[
    EngineSettings, BeforeValidator(lambda v: {"model": v} if isinstance(v, str) else v)
]


class Budget(Strict):
    """In a panel, a rollout is one call to one engine."""

    rollouts: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    usd: float | None = Field(None, gt=0)


class Limits(Strict):
    """Spending limits. They change no figure, so a study resumes once new ones are approved."""

    budget: Budget = Field(default_factory=Budget)
    worst_usd: float | None = Field(None, gt=0)
    concurrency: int = Field(4, ge=1, le=256)


class PanelSettings(Limits):
    engines: dict[Annotated[str, Field(min_length=1)], NamedEngine]
    baseline: str | None = None
    file: str = "study/panel.jsonl"
    question: dict[str, Any] | None = None
    questions: dict[str, Any] | None = None
    tolerance: float | None = Field(None, ge=0, lt=1)
    timeout: float = Field(120, gt=0)

    @model_validator(mode="after")
    def _two_engines(self) -> Self:
        if len(self.engines) != 2:
            remedy = f"Write, for example, `{{llm: {SMALL_MODEL}, jev: jev}}`."
            raise invalid("a panel compares exactly two engines", remedy, "engines")
        if self.question is not None and self.questions is not None:
            raise invalid("`question` is given as well", "Keep one of the two.", "questions")
        if self.baseline is not None and self.baseline not in self.engines:
            cause = f"there is no engine `{self.baseline}`"
            raise invalid(cause, suggest(self.baseline, self.engines), "baseline")
        return self


class Models(Strict):
    target: ModelName
    verifier: ModelName


class RunsSettings(Limits):
    models: Models
    sampling: dict[Literal["target", "verifier"], Sampling] = Field(default_factory=dict)
    candidate: NamedEngine = Field(default_factory=lambda: EngineSettings(model=JEV))
    verdict: Literal["choice", "nouls"] = "choice"
    threshold: float = Field(0.8, ge=0, le=1)
    tasks: str = "study/tasks"
    tools_file: str | None = None
    system: str = ""
    repeats: int = Field(1, ge=1, le=1000)
    runtime: RuntimeSettings = Field(default_factory=RuntimeSettings)
    timeout: float = Field(900, gt=0)

    @model_validator(mode="after")
    def _routes_choose_the_judge(self) -> Self:
        for key in sorted(self.runtime.model_fields_set & {"judgment_engine", "jev"}):
            remedy = "Remove it. `runs.candidate` sets up the cheaper judge."
            raise invalid("each route has its own judge", remedy, f"runtime.{key}")
        return self


class StudySettings(Criterion):
    format: Literal[1] = 1
    label: str = ""
    panel: PanelSettings | None = None
    runs: RunsSettings | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    credentials: tuple[Variable, ...] = ()


def load_settings(layout: StudyLayout) -> StudySettings:
    if not (path := layout.program).exists():
        remedy = "Make one with `evolve study init`, or point to its folder with `evolve -C DIR`."
        raise InputError(path, "no such file", remedy)
    load_env_file(layout.root)
    data = read_yaml(path)
    if isinstance(data, dict) and isinstance(found := data.get("format"), int) and found > FORMAT:
        raise InputError(path, f"format {found} is newer than this evolve", "Upgrade it.", "format")
    return parse(StudySettings, data, path)
