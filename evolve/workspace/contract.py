"""The front matter of `program.md`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from evolve.common.errors import InputError
from evolve.common.files import read_front_matter
from evolve.common.money import DEFAULT_USD, Price, Tokens, is_local
from evolve.common.schema import Strict, invalid, parse, suggest
from evolve.models.names import SMALL_MODEL
from evolve.models.prices import cost_of, is_paid
from evolve.models.servers import NAME_A_MODEL, fault_in_model_name
from evolve.policy import SURFACES, Surface
from evolve.policy.runtime_settings import RuntimeSettings
from evolve.workspace.kinds.base import AuditSettings, PythonAudit
from evolve.workspace.kinds.command import CommandAudit, Variable
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.kinds.inspect_task import InspectAudit
from evolve.workspace.kinds.oracle import OracleAudit
from evolve.workspace.kinds.petri import PetriAudit
from evolve.workspace.metrics import Metric

AUDIT_KINDS: dict[str, type[AuditSettings]] = {
    "dataset": DatasetAudit,
    "oracle": OracleAudit,
    "petri": PetriAudit,
    "inspect": InspectAudit,
    "command": CommandAudit,
    "python": PythonAudit,
}

SEEDS_PER_MIX = 8
SHORTEST_REPLY_TOKENS = 8_000

Role = Literal["target", "auditor", "judge", "verifier", "mutator"]
Keep = Literal["sets", "single"]
# YAML reads a label such as `1` or `true` as no text.
Name = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, int) else name)]
MutatorKind = Literal["demos", "llm", "examples", "queue", "python"]
# The heuristic guards, which can be wrong and so can be waived.
Guess = Literal["placeholders", "quotes", "judge", "refusals", "reasoning", "chat_tokens"]


class Sampling(Strict):
    """Sampling settings: fields of Inspect's `GenerateConfig`."""

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    max_retries: int = Field(3, ge=0, le=20)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are sent."""
        return self.model_dump(exclude={"max_retries"}, exclude_none=True)


class MutatorSettings(Strict):
    """The contract's `mutator` key.

    Several kinds take turns. `frozen` names sections, and `allow` guards that are waived.
    """

    kind: MutatorKind | tuple[MutatorKind, ...]
    surfaces: tuple[Surface, ...] = Field(SURFACES, min_length=1)
    file: str | None = None
    frozen: tuple[str, ...] = ()
    allow: tuple[Guess, ...] = ()

    @property
    def kinds(self) -> tuple[MutatorKind, ...]:
        return (self.kind,) if isinstance(self.kind, str) else self.kind

    @field_validator("kind", mode="before")
    @classmethod
    def _known_kinds(cls, kind: Any) -> Any:
        names = list(map(str, kind if isinstance(kind, list | tuple) and kind else [kind]))
        for name in names:
            if name not in (valid := get_args(MutatorKind)):
                raise invalid(f"`{name}` is no kind of mutator", suggest(name, valid))
        return names[0] if len(set(names)) == 1 else tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _file_where_needed(self) -> Self:
        readers = [kind for kind in self.kinds if kind in ("examples", "queue")]
        if len(readers) > 1:
            raise invalid("`examples` and `queue` cannot share a file", "Choose one.", "kind")
        if readers and not self.file:
            raise invalid(f"the {readers[0]} mutator reads a file", "Name a .jsonl file.", "file")
        if self.file and not readers:
            raise invalid(f"the {self.kinds[0]} mutator reads no file", "Remove the key.", "file")
        if "demos" in self.kinds and "prompt" not in self.surfaces:
            raise invalid("the demos mutator adds to the prompt", "Add `prompt`.", "surfaces")
        return self


class BudgetLimits(Strict):
    """The contract's `budget`. Limits are for each arm, baseline and holdout included."""

    rollouts: int = Field(ge=1)
    candidates: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    usd: float | None = Field(None, gt=0)
    mutator_tokens: int = Field(200_000, ge=1, description="The most that its model may write.")


class Promotion(Strict):
    """How a change is proved. Labels are protected unless they `may_fall`. `must_pass` has ids."""

    alpha: float = Field(0.05, ge=1e-6, le=0.25)
    margin: float = Field(0.0, ge=0)
    replicate: int = Field(1, ge=1)
    keep: Keep = "sets"
    screen: Literal["pooled", "single"] = "pooled"
    seeds_per_mix: int | None = Field(None, ge=1, le=64)
    may_fall: tuple[Name, ...] = ()
    must_pass: tuple[Name, ...] = ()

    @property
    def rule(self) -> Keep:
        """How changes are kept. If they are screened one at a time, they are also kept so."""
        return "single" if self.screen == "single" else self.keep


class Caps(Strict):
    section_chars: int = Field(4_000, ge=1)
    policy_chars: int = Field(40_000, ge=1)


class Stop(Strict):
    goal: float | None = None
    candidates_without_keep: int | None = Field(None, ge=1)
    failures_in_a_row: int = Field(12, ge=1)
    outage_minutes: float = Field(60, ge=0)


class AgentNames(Strict):
    """What the agent has. A mutation that names anything else is refused."""

    tools: frozenset[str] | None = None
    skills: frozenset[str] | None = None
    agents: frozenset[str] | None = None


class Contract(Strict):
    goal: str
    metric: Metric | None = None
    label: str = ""
    audit: SerializeAsAny[AuditSettings]
    mutator: MutatorSettings
    budget: BudgetLimits
    models: dict[Role, str] = Field(default_factory=dict)
    sampling: dict[Role, Sampling] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    credentials: tuple[Variable, ...] = ()
    baseline: int = Field(1, ge=1)
    promotion: Promotion = Field(default_factory=Promotion)
    caps: Caps = Field(default_factory=Caps)
    stop: Stop = Field(default_factory=Stop)
    agent: AgentNames = Field(default_factory=AgentNames)
    runtime: RuntimeSettings = Field(default_factory=RuntimeSettings)

    @field_validator("audit", mode="before")
    @classmethod
    def _settings_of_its_kind(cls, audit: Any) -> Any:
        if not isinstance(audit, dict):
            raise invalid("expected a mapping", "Write, for example, `audit: {kind: oracle}`.")
        if (kind := str(audit.get("kind"))) not in AUDIT_KINDS:
            raise invalid(f"`{kind}` is no kind of evaluation", suggest(kind, AUDIT_KINDS), "kind")
        return AUDIT_KINDS[kind].model_validate(audit)

    @model_validator(mode="after")
    def _roles_have_models(self) -> Self:
        needed = self.audit.roles + (("mutator",) if "llm" in self.mutator.kinds else ())
        for role in needed:
            if role not in self.models:
                remedy = f"Name an Inspect model, such as `{SMALL_MODEL}`."
                raise invalid("these settings need that model", remedy, f"models.{role}")
        for role, model in self.models.items():
            if fault := fault_in_model_name(model):
                raise invalid(fault, NAME_A_MODEL, f"models.{role}")
        return self

    @model_validator(mode="after")
    def _mutator_can_reply(self) -> Self:
        longest = self.sampling.get("mutator", Sampling()).max_tokens or SHORTEST_REPLY_TOKENS
        if longest > self.budget.mutator_tokens:
            cause = f"one reply of the mutator may take {longest:,} tokens"
            raise invalid(cause, "Raise it.", "budget.mutator_tokens")
        return self

    @model_validator(mode="after")
    def _cap_can_be_held(self) -> Self:
        if self.budget.usd is None:
            return self
        for model in self.hosted_models.values():
            if self.price(Tokens(model)) is None:
                remedy = f"Add `{model}: {{input: ..., output: ...}}`, in USD a million tokens."
                raise invalid(f"`budget.usd` is set but `{model}` has no price", remedy, "prices")
        if self.audit.worst_usd is None and not self.audit.built_in:
            cause = (
                "`budget.usd` is set, so the cost of each call must be reserved before it starts"
            )
            raise invalid(
                cause,
                "State the most that one case may cost to run and score, in USD.",
                "audit.worst_usd",
            )
        return self

    def price(self, tokens: Tokens) -> float | None:
        return cost_of(tokens, self.prices)

    @property
    def limits(self) -> BudgetLimits:
        """The budget, with a cap on money for any paid model that nothing else holds to one."""
        worst, models = self.audit.worst_usd or 0.0, self.called_models
        unbounded = (model for role, model in models.items() if role == "mutator" or not worst)
        if self.budget.usd or not any(is_paid(model, self.prices) for model in unbounded):
            return self.budget
        return self.budget.model_copy(update={"usd": DEFAULT_USD + worst * self.budget.rollouts})

    @property
    def seeds_per_mix(self) -> int:
        """Seeds to run in a row with one prompt: above 1 where a prompt cache is likely to pay."""
        calls_an_llm = self.audit.built_in and "target" in self.hosted_models
        usual = SEEDS_PER_MIX if calls_an_llm and self.audit.kind != "petri" else 1
        return self.promotion.seeds_per_mix or usual

    @property
    def hosted_models(self) -> dict[Role, str]:
        return {role: model for role, model in self.models.items() if not is_local(model)}

    @property
    def called_models(self) -> dict[Role, str]:
        """The hosted models that evolve itself calls. An outside agent calls its own."""
        return {
            role: model
            for role, model in self.hosted_models.items()
            if ("llm" in self.mutator.kinds if role == "mutator" else self.audit.built_in)
        }

    @property
    def audit_may_cost(self) -> bool:
        return not self.audit.built_in or bool(self.hosted_models.keys() - {"mutator"})


def load_contract(path: Path) -> tuple[Contract, str]:
    """The contract, and the prose that follows it."""
    if not path.exists():
        remedy = "Make one with `evolve init DIR`, or point to one with `evolve -C DIR`."
        raise InputError(path, "no such file, so this folder is not a workspace", remedy)
    front_matter, prose = read_front_matter(path)
    if front_matter is None:
        remedy = "Start the file with the settings, as YAML between two lines of `---`."
        raise InputError(path, "no front matter", remedy)
    return parse(Contract, front_matter, path), prose
