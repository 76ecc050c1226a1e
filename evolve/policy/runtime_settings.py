"""How the agent runtime is set up: the contract's `runtime` key. No mutation can change it."""

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evolve.common.schema import Strict, invalid
from evolve.policy.surfaces import AgentContract, Name, Texts

DEFAULT_SKILLS_FOLDER = "skills"
SKILL_FILE = "SKILL.md"
LONGEST_JUDGEMENT_SECONDS = 120


def _switch(value: object) -> object:
    return ("on" if value else "off") if isinstance(value, bool) else value


def _engine(value: object) -> object:
    """The judge cannot be switched off."""
    return "llm" if value is False or value in ("off", "rule_based") else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _hook_reference(reference: str) -> str:
    if not re.fullmatch(r".+\.py:[A-Za-z_]\w*", reference):
        raise invalid(f"{reference!r:.60} names no function", "Write it as `hooks.py:function`.")
    return reference


Switch = Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)]
EngineName = Annotated[Literal["llm", "jev"], BeforeValidator(_engine)]
HookReferences = Annotated[
    tuple[Annotated[str, AfterValidator(_hook_reference)], ...], BeforeValidator(_listed)
]


class HookSettings(Strict):
    """Functions in the workspace, each written `file.py:function`."""

    pre_verify: HookReferences = ()
    post_verify: HookReferences = ()
    stop: HookReferences = ()
    timeout: float = Field(10, gt=0)

    def files(self, root: Path) -> list[Path]:
        references = (*self.pre_verify, *self.post_verify, *self.stop)
        return sorted({root / reference.rpartition(":")[0] for reference in references})

    def sources(self, root: Path) -> list[Path]:
        """Their files, and the modules and packages beside them that these import."""
        found = self.files(root)
        waiting = [(file, file.parent) for file in found]
        while waiting:
            file, folder = waiting.pop()
            for name in _imported(file):
                modules = [folder / f"{name}.py", *sorted((folder / name).glob("**/*.py"))]
                new = [module for module in modules if module.is_file() and module not in found]
                found += new
                waiting += [(module, folder) for module in new]
        return found


def _imported(file: Path) -> list[str]:
    """The top-level names. A file that cannot be read is explained when it is run."""
    names = []
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return sorted({name.partition(".")[0] for name in names} - {"evolve"})


class JevSettings(Strict):
    provider: Literal["auto", "typesafe", "openrouter"] = "auto"
    model: str | None = None
    base_url: str | None = None


class McpServer(Strict):
    """A program to start, or an address. `env` and `token` name variables, never their values."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    url: str | None = None
    token: str | None = None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise invalid("a server needs one way to reach it", "Give either `command` or `url`.")
        if self.url and (self.args or self.env):
            raise invalid("`args` and `env` go with `command`", "Use `token` with `url`.")
        if self.command and self.token:
            raise invalid("`token` goes with `url`", "Use `env` with `command`.")
        return self


class RuntimeSettings(Strict):
    """A limit that is None is not applied. `auto` runs a step when its surface is not empty."""

    max_rounds: int | None = Field(12, ge=1)
    max_seconds: float | None = Field(900, gt=0)
    max_usd: float | None = Field(None, gt=0)
    max_context_tokens: int | None = Field(None, ge=1)
    max_failures: int | None = Field(5, ge=1)
    planning: Switch = "auto"
    reflection: Switch = "auto"
    skills: str | None = None
    agents: dict[Name, AgentContract] = Field(default_factory=dict)
    mcp_servers: dict[Name, McpServer] = Field(default_factory=dict)
    personal_tools: Texts = Field(default_factory=list)
    requirements: Texts = Field(default_factory=list)
    repairs: int = Field(2, ge=0, le=20)
    judgment_engine: EngineName = "llm"
    judge_seconds: float = Field(LONGEST_JUDGEMENT_SECONDS, gt=0, le=LONGEST_JUDGEMENT_SECONDS)
    jev: JevSettings = Field(default_factory=JevSettings)
    hooks: HookSettings = Field(default_factory=HookSettings)

    def skills_folder(self, root: Path) -> Path | None:
        """The folder that `skills` names, else the default one if it is there."""
        folder = root / (self.skills or DEFAULT_SKILLS_FOLDER)
        return folder if self.skills or folder.is_dir() else None

    def skill_files(self, root: Path) -> dict[str, Path]:
        """A skill is named by its folder."""
        folder = self.skills_folder(root)
        found = sorted(folder.glob(f"[!.]*/{SKILL_FILE}")) if folder else []
        return {path.parent.name: path for path in found}

    def skill_names(self, root: Path) -> frozenset[str]:
        return frozenset(self.skill_files(root))

    def agent_names(self) -> frozenset[str]:
        """The sub-agents declared here. An entry of `agent_contracts` declares one as well."""
        return frozenset(self.agents)

    def pinned(self, root: Path) -> list[Path]:
        """The files and folders that shape the agent, and so belong in the epoch."""
        folder = self.skills_folder(root)
        return [*([folder] if folder else []), *self.hooks.sources(root)]
