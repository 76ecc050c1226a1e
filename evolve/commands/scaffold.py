"""Makes a new workspace from a template."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evolve.common.errors import InputError
from evolve.common.files import read_text, visible_files, write_atomically
from evolve.models.names import FAST_MODEL, STRONG_MODEL
from evolve.models.servers import NAME_A_MODEL, fault_in_model_name
from evolve.prompts.chat_files import is_chat, is_structured
from evolve.prompts.named import checked_name, prefixed
from evolve.prompts.sections import Outline, outline_of
from evolve.workspace.contract import Caps
from evolve.workspace.layout import Layout
from evolve.workspace.source import (
    LONGEST_SECTION,
    PROMPT_HEADER,
    read_prompt,
    save_source,
    write_prompt,
)

_PACKAGE = Path(__file__).parents[1]
_PROGRAM = Path("program.md")
_POLICIES = Path("state/policies")

# The router template is these inputs of the repository's own workspace, never its ledger or its
# tuned policy. pyproject.toml puts the same ones into the wheel.
ROUTER_INPUTS = (
    "program.md",
    "state/examples.jsonl",
    "state/rubric.yaml",
    "state/seeds",
    "state/tools.yaml",
)


class Prompt(NamedTuple):
    outline: Outline
    file: Path | None = None


@dataclass(frozen=True)
class Created:
    files: list[Path]
    sections: list[str]


def create_workspace(
    root: Path,
    template: str,
    prompt_files: Sequence[Path] = (),
    models: Mapping[str, str] | None = None,
) -> Created:
    """Adds to a folder that exists, but never replaces a file. On bad input nothing is written.

    `models` is for the Inspect template, which needs an LLM to read a prompt.
    """
    sources = _template_files(template)
    files = {name: read_text(source) for name, source in sources.items()}
    if template == "inspect" and (prompt_files or models):
        for fault in filter(None, map(fault_in_model_name, (models or {}).values())):
            raise InputError("init", fault, NAME_A_MODEL)
        named = {"target": FAST_MODEL, "mutator": (models or {}).get("target", STRONG_MODEL)}
        program = read_text(_PACKAGE / "templates" / "inspect-with-an-llm.md")
        files[_PROGRAM] = program.replace("MODELS", json.dumps(named | dict(models or {})))
        del files[Path("proposals.jsonl")]
    if prompt_files[1:] and template != "command":
        raise InputError(
            "--prompt", "only your own code can use several", "Add `--template command`."
        )
    prompts = _read_prompts(prompt_files)
    if prompts:
        files[_PROGRAM] = _with_room_for(all_sections(prompts), files[_PROGRAM], Caps())
    if prompt_files[1:]:
        files[Path("proposals.jsonl")] = _for_each_prompt(files[Path("proposals.jsonl")], prompts)
    return write_workspace(root, files, prompts)


def _read_prompts(paths: Sequence[Path]) -> dict[str, Prompt]:
    """Each of several is called after its file."""
    names = [checked_name(p.name.partition(".")[0], str(p)) if paths[1:] else "" for p in paths]
    if len(set(map(str.casefold, names))) < len(names):
        raise InputError("--prompt", "two of the files have one name", "Rename one of them.")
    return {name: Prompt(read_outline(path), path) for name, path in zip(names, paths, strict=True)}


def _for_each_prompt(proposals: str, names: Iterable[str]) -> str:
    ideas = list(map(json.loads, proposals.splitlines()))
    own = (idea | {"section": f"{name}:{idea['section']}"} for name in names for idea in ideas)
    return "".join(json.dumps(idea) + "\n" for idea in own)


def all_sections(prompts: Mapping[str, Prompt]) -> dict[str, str]:
    own = (prefixed(name, prompt.outline.sections) for name, prompt in prompts.items())
    return {section: text for sections in own for section, text in sections.items()}


def read_outline(prompt_file: Path) -> Outline:
    content = read_text(prompt_file) if prompt_file.is_file() else ""
    if is_structured(content, prompt_file) and not is_chat(content, prompt_file):
        cause = f"it is {prompt_file.suffix[1:].upper()}, and no list of chat messages"
        remedy = "Put the prompt in a text file, or write messages with a `role` and `content`."
        raise InputError(prompt_file, cause, remedy)
    if not (outline := outline_of(read_prompt(prompt_file), LONGEST_SECTION)).spans:
        raise InputError(prompt_file, "the file is empty", "Put your system prompt in it.")
    return outline


def write_workspace(root: Path, files: dict[Path, str], prompts: Mapping[str, Prompt]) -> Created:
    layout = Layout(root)
    if prompts:
        files = files | {_POLICIES / "prompt.yaml": PROMPT_HEADER}
    _check_free(root, files)
    layout.policies.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_atomically(root / name, text)
    if not prompts:
        return Created(sorted(files), [])
    write_prompt(layout, sections := all_sections(prompts))
    for prompt, (outline, file) in prompts.items():
        # A pipe, as in `--prompt <(command)`, cannot be read again.
        save_source(layout, file if file and file.is_file() else None, outline, prompt)
    return Created(sorted([*files, *(p.relative_to(root) for p in layout.sources)]), list(sections))


def caps_for(sections: Mapping[str, str], caps: Caps) -> Caps:
    """Raises the size caps where they would leave the user's prompt no room to change."""
    sizes = [len(text) for text in sections.values()] or [0]
    if max(sizes) <= caps.section_chars and sum(sizes) * 1.25 <= caps.policy_chars:
        return caps
    return Caps(
        section_chars=max(caps.section_chars, int(max(sizes) * 1.25)),
        policy_chars=max(caps.policy_chars, int(sum(sizes) * 1.5)),
    )


def _template_files(template: str) -> dict[Path, Path]:
    folder = _PACKAGE / "templates" / template
    if template == "router" and not folder.is_dir():
        folder = _PACKAGE.parent
        inputs = [folder / name for name in ROUTER_INPUTS]
        paths = [f for path in inputs for f in (visible_files(path) if path.is_dir() else [path])]
    else:
        paths = [folder / _PROGRAM, *visible_files(folder)]
    return {path.relative_to(folder): path for path in paths}


def _check_free(root: Path, files: dict[Path, str]) -> None:
    remedy = "Nothing was written. Choose another folder, or move that out of the way."
    for name in (*files, Path("state")):
        if (root / name).exists() or (root / name).is_symlink():
            raise InputError(root / name, "this already exists", remedy)
        for parent in (root / name).parents:
            if parent.exists() and not parent.is_dir():
                raise InputError(parent, "this is a file, not a folder", remedy)


def _with_room_for(sections: dict[str, str], program: str, caps: Caps) -> str:
    if (roomy := caps_for(sections, caps)) == caps:
        return program
    line = f"caps: {{section_chars: {roomy.section_chars}, policy_chars: {roomy.policy_chars}}}"
    kept = "".join(old for old in program.splitlines(True) if not old.startswith("caps:"))
    return kept.replace("\n---\n", f"\n{line}\n---\n", 1)
