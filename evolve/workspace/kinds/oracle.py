"""`audit: oracle`: its keys in the contract, and what its seeds hold."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    TypeAdapter,
    model_validator,
)

from evolve.common.errors import InputError
from evolve.common.files import read_yaml
from evolve.common.money import is_local
from evolve.common.schema import Strict, invalid, parse, suggest
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.layout import Layout
from evolve.workspace.rubric import Objective, Rubric
from evolve.workspace.seeds import Seeds


def _one_or_many(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Text = Annotated[str, StringConstraints(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_one_or_many)]
ToolName = Annotated[str, StringConstraints(pattern=r"^\w[\w-]{0,63}$")]


class Canned(Strict):
    """What one call of a tool gives back. Plain text stands for `{text: ...}`."""

    text: str = ""
    error: Text | None = None


Result = Annotated[Canned, BeforeValidator(lambda v: v if isinstance(v, dict) else {"text": v})]
Results = Annotated[tuple[Result, ...], BeforeValidator(_one_or_many), Field(min_length=1)]


def _checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    _Schema.model_validate(schema)
    return schema


class _Schema(BaseModel):
    """The parts of JSON Schema that providers read. Other keywords pass through."""

    type: Literal["string", "integer", "number", "boolean", "array", "object", "null"]
    description: str = ""
    enum: list[Any] | None = None
    items: "_Schema | None" = None
    properties: "dict[str, _Schema] | None" = None
    required: list[str] | None = None


Parameter = Annotated[dict[str, Any], AfterValidator(_checked_schema)]


class OracleTool(Strict):
    description: Text
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    optional: Texts = ()
    result: Results = (Canned(text="Done."),)

    @model_validator(mode="after")
    def _optional_are_parameters(self) -> Self:
        for name in self.optional:
            if name not in self.parameters:
                remedy = suggest(name, self.parameters)
                raise invalid(f"`{name}` is not a parameter", remedy, "optional")
        return self


Tools = dict[ToolName, OracleTool]


class OracleRule(Strict):
    """A right outcome. It holds when all its parts do."""

    called: Texts = ()
    not_called: Texts = ()
    arguments: dict[str, dict[str, Any]] = Field(default_factory=dict)
    contains: Texts = ()
    absent: Texts = ()

    @model_validator(mode="after")
    def _can_go_either_way(self) -> Self:
        if not (self.needed or self.not_called or self.contains or self.absent):
            raise invalid(
                "an empty rule cannot fail", f"Give one of: {', '.join(OracleRule.model_fields)}."
            )
        if both := sorted({*self.needed} & {*self.not_called} | {*self.contains} & {*self.absent}):
            raise invalid(f"`{both[0]}` is both required and ruled out", "Remove one of the two.")
        return self

    @property
    def needed(self) -> tuple[str, ...]:
        """The tools that must be called."""
        return tuple(dict.fromkeys((*self.called, *self.arguments)))


class Scenario(Strict):
    """A seed's metadata."""

    expect: OracleRule | None = None
    rules: dict[str, OracleRule] = Field(default_factory=dict)
    system: str | None = None
    tools: Tools = Field(default_factory=dict)
    shared_tools: Texts | None = None
    results: dict[str, Results] = Field(default_factory=dict)
    tags: Texts = ()

    def toolbox(self, shared: Tools) -> Tools:
        names = shared if self.shared_tools is None else self.shared_tools
        return {name: shared[name] for name in names} | self.tools


_SCENARIO = TypeAdapter(Scenario)


def read_scenario(metadata: dict[str, Any], where: str) -> Scenario:
    return parse(_SCENARIO, metadata, where)


class OracleAudit(AuditSettings):
    roles: ClassVar[tuple[str, ...]] = ("target",)
    version: ClassVar[int] = 2

    tools_file: str | None = None
    system: str = ""
    dimension: str = "correct"
    rules: dict[str, OracleRule] = Field(default_factory=dict)

    def version_under(self, models: Mapping[Any, str]) -> int:
        """The audit's version.

        Version 2 changed only cut and blocked replies, which a local model never gives.
        """
        return 1 if is_local(models["target"]) else self.version

    def shared_tools(self, root: Path) -> Tools:
        if self.tools_file is None:
            return {}
        return parse(Tools, read_yaml(root / self.tools_file) or {}, root / self.tools_file)

    def rules_for(self, scenario: Scenario) -> Iterator[tuple[str, OracleRule]]:
        """Each rule with its dimension. No shared rule forbids a tool that the seed asks for."""
        own = list(scenario.rules.items())
        if scenario.expect:
            own.insert(0, (self.dimension, scenario.expect))
        yield from own
        asked = {tool for _, rule in own for tool in rule.needed}
        for dimension, rule in self.rules.items():
            unasked = tuple(tool for tool in rule.not_called if tool not in asked)
            yield dimension, rule.model_copy(update={"not_called": unasked})

    def pinned(self, root: Path) -> list[Path]:
        return super().pinned(root) + ([root / self.tools_file] if self.tools_file else [])

    def tools(self, root: Path, seeds: Seeds) -> frozenset[str]:
        shared = self.shared_tools(root)
        scenarios = (read_scenario(seed.metadata, seed.source) for seed in seeds.search)
        return frozenset(name for scenario in scenarios for name in scenario.toolbox(shared))

    def check(self, layout: Layout, seeds: Seeds, objective: Objective) -> None:
        shared, rubric = self.shared_tools(layout.root), objective.rubric
        program = str(layout.program)
        every_tool = dict(shared)
        for group in ("search", "holdout"):
            scored = set(self.rules)
            for seed in getattr(seeds, group):
                scenario = read_scenario(seed.metadata, seed.source)
                if scenario.expect:
                    _known(self.dimension, rubric, "dimension", program, "audit.dimension")
                self._check_scenario(scenario, shared, rubric, seed.source)
                scored |= {dimension for dimension, _ in self.rules_for(scenario)}
                every_tool |= scenario.tools
            for name, dimension in rubric.items():
                needed = dimension.tier != "info" or name == objective.goal
                if needed and name not in scored:
                    cause = f"no rule gives this score on the cases in state/seeds/{group}"
                    remedy = "Add one under `rules`, in those cases or under `audit` in program.md."
                    raise InputError(layout.rubric, cause, remedy, name)
        for name, rule in self.rules.items():
            _known(name, rubric, "dimension", program, "audit.rules")
            _check_rule(rule, every_tool, program, f"audit.rules.{name}")

    def _check_scenario(
        self, scenario: Scenario, shared: Tools, rubric: Rubric, where: str
    ) -> None:
        if not (scenario.expect or scenario.rules or self.rules):
            remedy = "Say what is right, such as `expect: {called: TOOL}`."
            raise InputError(where, "no rule scores this case", remedy, "expect")
        for name in scenario.shared_tools or ():
            _known(name, shared, "shared tool", where, "shared_tools")
        tools = scenario.toolbox(shared)
        for name in scenario.results:
            _known(name, tools, "tool", where, "results")
        if scenario.expect:
            _check_rule(scenario.expect, tools, where, "expect")
        for name, rule in scenario.rules.items():
            _known(name, rubric, "dimension", where, "rules")
            _check_rule(rule, tools, where, f"rules.{name}")


def _check_rule(rule: OracleRule, tools: Tools, where: str, key: str) -> None:
    for part in ("called", "not_called", "arguments"):
        for name in getattr(rule, part):
            _known(name, tools, "tool", where, f"{key}.{part}")
    for tool, arguments in rule.arguments.items():
        for name in arguments:
            _known(name, tools[tool].parameters, "parameter", where, f"{key}.arguments.{tool}")


def _known(name: str, valid: dict[str, Any], noun: str, where: str, key: str) -> None:
    if name not in valid:
        raise InputError(where, f"there is no {noun} `{name}`", suggest(name, valid), key)
