"""The policy that an argument of `compare` stands for. Reading one changes nothing."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evolve.common.errors import InputError
from evolve.common.files import read_text, read_yaml
from evolve.policy import SURFACES, Policy, Surface, load_policy
from evolve.policy.store import parse_surface, surface_file
from evolve.prompts.chat_files import is_chat
from evolve.prompts.named import replacing, sections_of
from evolve.store.vcs import files_at
from evolve.workspace.contract import load_contract
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace
from evolve.workspace.source import (
    LONGEST_SECTION,
    load_source,
    read_prompt,
    source_file,
    spacing_of,
)

LIVE = "live"
_CHOICES = (
    "Give a prompt file, a folder of policy files, a git revision, `REVISION:FILE` or `live`."
)


def policy_named(name: str, workspace: Workspace) -> Policy:
    """Resolve `live`, a path (from here, then from the workspace), or else a git revision."""
    reader = _Reader(workspace, name)
    if name == LIVE:
        policy = workspace.policy
    elif path := _path_named(name, workspace):
        policy = reader.folder(path) if path.is_dir() else reader.file(path)
    else:
        policy = reader.revision()
    if secret := workspace.masker.found_in(str(policy.data())):
        remedy = "Remove it: policies are stored in the ledger and sent to models."
        raise InputError(name, f"it holds the value of {secret}", remedy)
    return policy


def targets_at(names: Sequence[str], workspace: Workspace) -> list[str | None]:
    """The target model of each, if both are git revisions and those differ."""
    a, b = (_Reader(workspace, name).target() for name in names)
    return [a, b] if a and b and a != b else [None, None]


def _path_named(name: str, workspace: Workspace) -> Path | None:
    paths = (Path(name), workspace.root / name) if name else ()
    return next(filter(Path.exists, paths), None)


@dataclass(frozen=True)
class _Reader:
    workspace: Workspace
    name: str

    def file(self, path: Path, prompt: str | None = None) -> Policy:
        """The live policy, with this file in place of one surface, or of one of several prompts."""
        live, layout = self.workspace.policy, self.workspace.layout
        own = source_file(layout, prompt or layout.prompts[0])
        is_a_prompt = (own and own.suffix == path.suffix) or is_chat(read_text(path), path)
        if path.suffix.lower() in (".yaml", ".yml") and not is_a_prompt:
            surface: Surface = next((each for each in SURFACES if each == path.stem), "prompt")
            found = parse_surface(surface, read_yaml(path, scalars_as_text=True) or {}, path)
            return Policy.model_validate(live.data() | {surface: found.data().get(surface, {})})
        if not (text := read_prompt(path)).strip("\ufeff \t\r\n"):
            raise InputError(self.name, "the prompt file is empty", "Put a system prompt in it.")
        # Sections keep the names that they have here, and so the spacing between them.
        prompt = self._prompt_in(path) if prompt is None else prompt
        base = spacing_of(layout, prompt).holding(sections_of(prompt, live.prompt))
        sections = replacing(prompt, base.edited(text, LONGEST_SECTION).sections, live.prompt)
        return Policy.model_validate(live.data() | {"prompt": sections})

    def _prompt_in(self, path: Path) -> str:
        names, stem = self.workspace.layout.prompts, path.name.partition(".")[0]
        if names != [""] and stem not in names:
            remedy = f"Call it after one of {', '.join(names)}, as in `{names[0]}.new.txt`."
            raise InputError(self.name, "it is not clear which prompt this is", remedy)
        return stem if stem in names else ""

    def folder(self, path: Path) -> Policy:
        folder = Layout(path).policies if Layout(path).policies.is_dir() else path
        if not any(surface_file(folder, surface).exists() for surface in SURFACES):
            raise InputError(path, "this folder has no policy file, such as prompt.yaml", _CHOICES)
        return load_policy(folder)

    def revision(self) -> Policy:
        """What that revision would ship: its prompt file if it has one, and its other surfaces."""
        revision, _, file = self.name.partition(":")
        with tempfile.TemporaryDirectory() as folder:
            try:
                if file:
                    return self.file(self._copied(revision, Path(file), folder))
                return self._shipped_at(revision, folder)
            except InputError as error:
                if error.where == self.name:
                    raise
                where = f"{revision}:{Path(error.where).name}"
                raise InputError(where, error.cause, error.remedy, error.key) from None

    def target(self) -> str | None:
        """The model that its program.md names, if it is a revision."""
        workspace, name = self.workspace, self.name
        if name == LIVE or _path_named(name, workspace) or not workspace.contract.audit.built_in:
            return None
        with tempfile.TemporaryDirectory() as folder, suppress(InputError):
            program = self._copied(name, workspace.layout.program, folder)
            return load_contract(program)[0].models.get("target")
        return None

    def _shipped_at(self, revision: str, folder: str) -> Policy:
        layout = self.workspace.layout
        surfaces = (surface_file(layout.policies, surface) for surface in SURFACES)
        self._copies(revision, [*surfaces, *map(layout.source_of, layout.prompts)], folder)
        then = Layout(_copy_of(layout.root, folder))
        policy = load_policy(then.policies) if then.state.exists() else None
        for name in layout.prompts:
            source = load_source(then, name) or load_source(layout, name)
            if source and source.path:
                path = self._copied(revision, layout.root / source.path, folder)
                own, policy = self.file(path, name).prompt, policy or self.workspace.policy
                text = replacing(name, sections_of(name, own), policy.prompt)
                policy = Policy.model_validate(policy.data() | {"prompt": text})
        if not policy:
            cause = "git does not have this workspace's policy at that revision"
            raise InputError(self.name, cause, _CHOICES)
        return policy

    def _copied(self, revision: str, path: Path, folder: str) -> Path:
        if not (copies := self._copies(revision, [path], folder)):
            remedy = "If it was renamed, name it as `REVISION:FILE`, or correct state/source.json."
            raise InputError(self.name, f"git does not have {path.name} at that revision", remedy)
        return copies[0]

    def _copies(self, revision: str, paths: list[Path], folder: str) -> list[Path]:
        if (found := files_at(self.workspace.root, revision, paths)) is None:
            remedy = f"{_CHOICES} A shallow clone may lack a revision: fetch it first."
            raise InputError(self.name, "there is no such file, folder or git revision", remedy)
        for path, content in found.items():
            _copy_of(path, folder).parent.mkdir(parents=True, exist_ok=True)
            _copy_of(path, folder).write_bytes(content)
        return [_copy_of(path, folder) for path in found]


def _copy_of(path: Path, folder: str) -> Path:
    return Path(folder, path.relative_to(path.anchor))
