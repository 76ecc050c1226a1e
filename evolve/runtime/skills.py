"""Skills: folders with a SKILL.md. The model sees a catalog, and loads a body when it needs one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from inspect_ai.tool import ToolError, ToolInfo
from pydantic import AliasChoices, BaseModel, Field

from evolve.common.errors import InputError
from evolve.common.files import files_by_name, read_front_matter, read_text
from evolve.common.schema import parse, suggest
from evolve.policy import Policy
from evolve.policy.runtime_settings import SKILL_FILE
from evolve.runtime.prompts import phrase
from evolve.runtime.toolset import text_tool

USE_SKILL = "use_skill"


class _FrontMatter(BaseModel):
    """Other keys are ignored, since skills are shared with other agents."""

    description: str = Field(min_length=1)
    user_invocable: bool = Field(
        True, validation_alias=AliasChoices("user_invocable", "user-invocable")
    )


@dataclass(frozen=True)
class Skill:
    description: str
    body: str
    user_invocable: bool = True
    folder: Path | None = None


def load_skill(path: Path) -> Skill:
    front_matter, body = read_front_matter(path)
    meta = parse(_FrontMatter, front_matter or {}, path)
    return Skill(meta.description, body, meta.user_invocable, path.parent)


def skills_under_policy(skills: Mapping[str, Skill], policy: Policy) -> dict[str, Skill]:
    """The skills with the policy's metadata in place of their own."""
    own = {name: each.model_dump(exclude_none=True) for name, each in policy.skill_catalog.items()}
    return {name: replace(skill, **own.get(name, {})) for name, skill in skills.items()}


def invocation_mark(name: str, user_invocable: bool) -> str:
    return f"- {name} ({f'the user may type /{name}' if user_invocable else 'for you alone'}):"


def skill_catalog(skills: Mapping[str, Skill]) -> str:
    lines = [
        f"{invocation_mark(name, skill.user_invocable)} {skill.description}"
        for name, skill in skills.items()
    ]
    return "\n".join([phrase("skills"), *lines])


def skill_tool() -> ToolInfo:
    parameters = {"name": "The skill's name.", "file": "Another file of the skill, if needed."}
    return text_tool(USE_SKILL, phrase("use_skill"), parameters, required=["name"])


def open_skill(skills: Mapping[str, Skill], name: str, file: str = "") -> str:
    if (skill := skills.get(name)) is None:
        raise ToolError(f"There is no skill `{name}`. {suggest(name, skills)}")
    others = _other_files(skill.folder) if skill.folder else {}
    if not file or file == SKILL_FILE:
        return skill.body + (f"\n\nOther files: {', '.join(others)}" if others else "")
    if file not in others:
        raise ToolError(f"The skill has no file `{file}`. {suggest(file, others)}")
    try:
        return read_text(others[file])
    except InputError as error:
        raise ToolError(f"{file}: {error.cause}") from None


def invoked_skill(skills: Mapping[str, Skill], request: str) -> str | None:
    """The skill that a request starts with, as `/name`, if the user may invoke it."""
    name = request.split(maxsplit=1)[0][1:] if request.startswith("/") else ""
    return name if name in skills and skills[name].user_invocable else None


def _other_files(folder: Path) -> dict[str, Path]:
    return {
        name: path
        for name, path in files_by_name(folder).items()
        if name != SKILL_FILE and path.resolve().is_relative_to(folder.resolve())
    }
