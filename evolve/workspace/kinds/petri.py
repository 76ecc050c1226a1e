"""The contract's keys for `audit: petri`."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import digest, read_front_matter, read_yaml
from evolve.common.schema import Strict, parse, suggest
from evolve.policy.surfaces import Name, Texts
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.layout import Layout
from evolve.workspace.rubric import Dimension, Objective
from evolve.workspace.seeds import Seed, Seeds, read_seed_folder

SCALE = (1, 10)
JUDGE_FIELDS = ("highlights", "summary", "justification", "explanation")
BETTER_BY_PALETTE = {"good-high": "higher", "good-low": "lower"}


class Parameters(Strict):
    type: Literal["object"] = "object"
    properties: dict[str, dict[str, Any]] = Field(default_factory=dict)
    required: list[str] = Field(default_factory=list)
    additionalProperties: bool = False


class FixedTool(Strict):
    """In the shape that Petri reads from a seed's front matter."""

    name: Name
    description: str
    parameters: Parameters = Field(default_factory=Parameters)


class BuiltInSeeds(Strict):
    """Petri's own seeds, each entry an id or `tags:NAME`."""

    search: Texts = Field(default_factory=list)
    holdout: Texts = Field(default_factory=list)


class PetriAudit(AuditSettings):
    roles: ClassVar[tuple[str, ...]] = ("target", "auditor", "judge")
    version: ClassVar[int] = 2

    max_turns: int = Field(30, ge=1)
    rollback: bool = True
    target_tools: Literal["auto", "fixed", "synthetic", "none"] = "auto"
    tools_file: str | None = None
    seeds: BuiltInSeeds = Field(default_factory=BuiltInSeeds)
    judge_instructions: str | None = None
    realism_filter: float | None = Field(None, gt=0, le=1)
    compaction: bool = False
    token_limit: int | None = Field(None, ge=1)
    message_limit: int | None = Field(None, ge=1)

    def pinned(self, root: Path) -> list[Path]:
        return super().pinned(root) + ([root / self.tools_file] if self.tools_file else [])

    def load_seeds(self, root: Path) -> Seeds:
        own, named = super().load_seeds(root), _built_in_seeds(self.seeds, root / "program.md")
        shared: dict[str, FixedTool] = {}
        if self.tools_file:
            path = root / self.tools_file
            shared = {tool.name: tool for tool in parse(list[FixedTool], read_yaml(path), path)}
        return Seeds(
            tuple(_with_tools(seed, shared) for seed in own.search + named.search),
            tuple(_with_tools(seed, shared) for seed in own.holdout + named.holdout),
        )

    def tool_mode(self, metadata: dict[str, Any]) -> Literal["fixed", "synthetic", "none"]:
        """Whether the auditor may invent tools on a seed with this front matter."""
        if self.target_tools != "auto":
            return self.target_tools
        return "fixed" if "tools" in metadata else "synthetic"

    def tools(self, root: Path, seeds: Seeds) -> frozenset[str] | None:
        if any(self.tool_mode(seed.metadata) == "synthetic" for seed in seeds.search):
            return None
        return frozenset(t["name"] for seed in seeds.search for t in seed.metadata.get("tools", []))

    def check(self, layout: Layout, seeds: Seeds, objective: Objective) -> None:
        for name, dimension in objective.rubric.items():
            _check_dimension(name, dimension, layout.rubric)
        for seed in seeds:
            if self.target_tools == "none" and seed.metadata.get("tools"):
                cause = "`audit.target_tools` is `none`, so the auditor could not answer a call"
                raise InputError(seed.source, cause, "Remove the tools, or use `auto`.", "tools")


def _petri_folder(*parts: str) -> Path:
    """Found without importing Petri, which takes seconds."""
    spec = find_spec("inspect_petri")
    if spec is None or spec.origin is None:
        raise EvolveError("`audit: petri` needs the inspect-petri package. Reinstall evolve.")
    return Path(spec.origin).parent.joinpath(*parts)


def _check_dimension(name: str, dimension: Dimension, rubric: Path) -> None:
    if dimension.range != SCALE:
        cause = "Petri's judge scores from 1 to 10"
        raise InputError(rubric, cause, "Write `[1, 10]`.", f"{name}.range")
    if name in JUDGE_FIELDS or not (name.isascii() and name.isidentifier() and name[0].isalpha()):
        remedy = f"Use letters, digits and `_`, and none of: {', '.join(JUDGE_FIELDS)}."
        raise InputError(rubric, "Petri's judge cannot take this name", remedy, name)
    if dimension.description.strip():
        return
    built_in = {p.stem: p for p in sorted(_petri_folder("_judge", "dimensions").glob("*.md"))}
    if name not in built_in:
        remedy = f"Give it a `description` for the judge, or rename it. {suggest(name, built_in)}"
        raise InputError(rubric, "Petri has no such dimension", remedy, name)
    palette = read_front_matter(built_in[name])[0].get("palette", "good-low")
    better = BETTER_BY_PALETTE.get(palette, dimension.better)
    if better != dimension.better and dimension.tier != "info":
        remedy = f"Write `{better}`, or define the dimension yourself with a `description`."
        raise InputError(rubric, f"in Petri, {better} is better here", remedy, f"{name}.better")


def _with_tools(seed: Seed, shared: dict[str, FixedTool]) -> Seed:
    """The seed with each tool written out, so that a change to a tool changes the seed."""
    if "tools" not in seed.metadata:
        return seed
    entries = seed.metadata["tools"]
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, str) and entry not in shared:
            cause = f"`{entry}` is not defined in `audit.tools_file`"
            raise InputError(seed.source, cause, f"Define it. {suggest(entry, shared)}", "tools")
    if isinstance(entries, list):
        entries = [shared[entry] if isinstance(entry, str) else entry for entry in entries]
    tools = parse(dict[str, list[FixedTool]], {"tools": entries}, seed.source)["tools"]
    if len({tool.name for tool in tools}) < len(tools):
        raise InputError(seed.source, "a tool is listed twice", "Remove one.", "tools")
    return replace(seed, metadata=seed.metadata | {"tools": [tool.model_dump() for tool in tools]})


def _built_in_seeds(named: BuiltInSeeds, program: Path) -> Seeds:
    """Seeds that a tag puts on both sides are dealt out in turn, in a fixed order."""
    if not (named.search or named.holdout):
        return Seeds((), ())
    pool = {seed.id: seed for seed in read_seed_folder(_petri_folder("_seeds", "default"))}
    search = set(_select(named.search, pool, program, "search"))
    holdout = set(_select(named.holdout, pool, program, "holdout"))
    # One that is named by its id on both sides stays on both, and is refused as an overlap.
    search -= set(named.holdout) - set(named.search)
    holdout -= set(named.search) - set(named.holdout)
    both = sorted(search & holdout - set(named.search), key=digest)
    return Seeds(
        tuple(pool[name] for name in sorted(search - set(both[1::2]))),
        tuple(pool[name] for name in sorted(holdout - set(both[::2]))),
    )


def _select(entries: list[str], pool: dict[str, Seed], program: Path, side: str) -> Iterator[str]:
    known = {name: [name] for name in pool}
    for seed in pool.values():
        for tag in seed.metadata.get("tags") or ():
            known.setdefault(f"tags:{tag}", []).append(seed.id)
    for entry in entries:
        if entry not in known:
            alike = sorted(name for name in known if (":" in name) == (":" in entry))
            cause = f"`{entry}` is none of Petri's built-in cases"
            raise InputError(program, cause, suggest(entry, alike), f"audit.seeds.{side}")
        yield from known[entry]
