"""Makes a new workspace from a template."""

from dataclasses import dataclass
from pathlib import Path

from evolve.errors import InputError
from evolve.files import read_text, visible_files, write_atomically
from evolve.policy import Policy
from evolve.policy.store import write_section
from evolve.prompt_sections import split_prompt
from evolve.workspace.contract import Caps, load_contract

_PACKAGE = Path(__file__).parent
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


@dataclass(frozen=True)
class Created:
    files: list[Path]
    sections: list[str]


def create_workspace(root: Path, template: str, prompt_file: Path | None = None) -> Created:
    """Adds to a folder that exists, but never replaces a file. On bad input nothing is written."""
    sources = _template_files(template)
    files = {name: read_text(source) for name, source in sources.items()}
    sections: dict[str, str] = {}
    if prompt_file is not None:
        caps = load_contract(sources[_PROGRAM])[0].caps
        sections = split_prompt(read_text(prompt_file), caps.section_chars)
        if not sections:
            raise InputError(prompt_file, "the file is empty", "Put your system prompt in it.")
        files[_POLICIES / "prompt.yaml"] = "# The system prompt. A mutation changes one section.\n"
        files[_PROGRAM] = _with_room_for(sections, files[_PROGRAM], caps)
    _check_free(root, files)
    (root / _POLICIES).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_atomically(root / name, text)
    policy = Policy(prompt=sections)
    for section in sections:
        write_section(root / _POLICIES, policy, "prompt", section)
    return Created(sorted(files), list(sections))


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
    """Raises the size caps where they would leave the user's prompt no room to change."""
    sizes = [len(text) for text in sections.values()]
    if max(sizes) <= caps.section_chars and sum(sizes) * 1.25 <= caps.policy_chars:
        return program
    section_chars = max(caps.section_chars, int(max(sizes) * 1.25))
    policy_chars = max(caps.policy_chars, int(sum(sizes) * 1.5))
    line = f"caps: {{section_chars: {section_chars}, policy_chars: {policy_chars}}}"
    kept = "".join(old for old in program.splitlines(True) if not old.startswith("caps:"))
    return kept.replace("\n---\n", f"\n{line}\n---\n", 1)
