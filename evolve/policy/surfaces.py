"""A policy: seven typed surfaces, immutable and named by their content."""

import hashlib
import json
import re
from copy import copy
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from evolve.common.schema import Strict, invalid

Surface = Literal[
    "prompt",
    "tool_policy",
    "decomposition",
    "reflection",
    "skill_catalog",
    "agent_contracts",
    "tool_descriptions",
]
SURFACES: tuple[Surface, ...] = get_args(Surface)
# In place of a section's name, this stands for all sections of the prompt.
WHOLE = "*"


@lru_cache(maxsize=4096)
def check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .:-]{0,127}", name) or ".." in name:
        remedy = "Use up to 128 letters, digits, spaces and `_ - . :`, starting with a letter."
        raise invalid(f"{name!r:.60} is not a usable name", remedy)
    return name


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(check_name)]
Texts = Annotated[list[str], BeforeValidator(_one_or_many)]


class ToolPolicy(Strict):
    allowed_tools: list[Name] | None = None
    forbidden_tools: list[Name] | None = None
    priority_order: list[Name] | None = None


class Decomposition(Strict):
    system_prompt: str | None = None
    prefix: str | None = None
    suffix: str | None = None


class Reflection(Strict):
    description: str | None = None
    system_prompt: str | None = None


class SkillEntry(Strict):
    description: str | None = None
    user_invocable: bool | None = None


class AgentContract(Strict):
    role: str | None = None
    system_prompt: str | None = None
    tools: list[Name] | None = None


class ToolDescription(Strict):
    description: str | None = None
    hints: Texts | None = None


FLAT: dict[Surface, type[Strict]] = {
    "tool_policy": ToolPolicy,
    "decomposition": Decomposition,
    "reflection": Reflection,
}
NESTED: dict[Surface, type[Strict]] = {
    "skill_catalog": SkillEntry,
    "agent_contracts": AgentContract,
    "tool_descriptions": ToolDescription,
}


def section_path(surface: Surface, section: str) -> list[str]:
    """The keys that lead to a section: `name.field` on a nested surface, else the name alone."""
    return section.rsplit(".", 1) if surface in NESTED else [section]


class Policy(Strict):
    """A field that is None, like a missing section, leaves the runtime's default in place."""

    prompt: dict[Name, str] = Field(default_factory=dict)
    tool_policy: ToolPolicy = Field(default_factory=ToolPolicy)
    decomposition: Decomposition = Field(default_factory=Decomposition)
    reflection: Reflection = Field(default_factory=Reflection)
    skill_catalog: dict[Name, SkillEntry] = Field(default_factory=dict)
    agent_contracts: dict[Name, AgentContract] = Field(default_factory=dict)
    tool_descriptions: dict[Name, ToolDescription] = Field(default_factory=dict)

    def data(self) -> dict[Surface, dict[str, Any]]:
        """The surfaces that are not empty, as a fresh copy of plain data."""
        dumped = self.model_dump(exclude_none=True)
        for surface in NESTED:
            dumped[surface] = {name: entry for name, entry in dumped[surface].items() if entry}
        return {surface: dumped[surface] for surface in SURFACES if dumped[surface]}

    @cached_property
    def hash(self) -> str:
        """A content hash.

        Order counts only in the prompt, since only there does it reach the model.
        """
        content = {**self.data(), "prompt": list(self.prompt.items())}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

    def sections(self) -> dict[tuple[Surface, str], Any]:
        """Every section that is set, by surface and section name."""
        found: dict[tuple[Surface, str], Any] = {}
        for surface, content in self.data().items():
            for name, value in content.items():
                if surface in NESTED:
                    found |= {(surface, f"{name}.{field}"): v for field, v in value.items()}
                else:
                    found[surface, name] = value
        return found

    def get(self, surface: Surface, section: str) -> Any:
        if (surface, section) == ("prompt", WHOLE):
            return dict(self.prompt)
        return self.sections().get((surface, section))

    def with_sections(self, *changes: tuple[Surface, str, Any]) -> Self:
        """A validated copy with each (surface, section, value) set. None deletes the section."""
        data = self.data()
        for surface, section, value in changes:
            if (surface, section) == ("prompt", WHOLE):
                data[surface] = {"prompt": value} if isinstance(value, str) else copy(value)
                continue
            *parents, key = section_path(surface, section)
            holder = data.setdefault(surface, {})
            for parent in parents:
                holder = holder.setdefault(parent, {})
            if value is None:
                holder.pop(key, None)
            else:
                holder[key] = value
        return self.model_validate(data)
