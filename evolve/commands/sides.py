"""The policy that an argument of `compare` stands for. Reading one changes nothing."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from evolve.common.errors import InputError
from evolve.common.files import read_yaml
from evolve.policy import SURFACES, Policy, Surface, load_policy
from evolve.policy.store import parse_surface, surface_file
from evolve.prompts.sections import outline_of
from evolve.store.vcs import files_at
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace
from evolve.workspace.source import (
    LONGEST_SECTION,
    load_source,
    pending_edit,
    read_prompt,
    source_file,
)

LIVE = "live"
_CHOICES = (
    "Give a prompt file, a folder of policy files, a git revision, `REVISION:FILE` or `live`."
)


def policy_named(name: str, workspace: Workspace) -> Policy:
    """Resolve `live`, a path (from here, then from the workspace), or else a git revision."""
    reader = _Reader(workspace, name)
    paths = (path for path in (Path(name), workspace.root / name) if name and path.exists())
    if name == LIVE:
        policy = workspace.policy
    elif path := next(paths, None):
        policy = reader.folder(path) if path.is_dir() else reader.file(path)
    else:
        policy = reader.revision()
    if secret := workspace.masker.found_in(str(policy.data())):
        remedy = "Remove it: policies are stored in the ledger and sent to models."
        raise InputError(name, f"it holds the value of {secret}", remedy)
    return policy


@dataclass(frozen=True)
class _Reader:
    workspace: Workspace
    name: str

    def file(self, path: Path) -> Policy:
        """The live policy, with this file in place of one surface."""
        live, own = self.workspace.policy, source_file(self.workspace.layout)
        if path.suffix.lower() in (".yaml", ".yml") and not (own and own.suffix == path.suffix):
            surface: Surface = next((each for each in SURFACES if each == path.stem), "prompt")
            found = parse_surface(surface, read_yaml(path, scalars_as_text=True) or {}, path)
            return Policy.model_validate(live.data() | {surface: found.data().get(surface, {})})
        if not (text := read_prompt(path)).strip("\ufeff \t\r\n"):
            raise InputError(self.name, "the file is empty", "Put a system prompt in it.")
        # Sections keep the names that they have here, and so the spacing between them.
        source = load_source(self.workspace.layout)
        base = (source.outline if source else outline_of("", LONGEST_SECTION)).holding(live.prompt)
        sections = base.edited(text, LONGEST_SECTION).sections
        return Policy.model_validate(live.data() | {"prompt": sections})

    def folder(self, path: Path) -> Policy:
        folder = Layout(path).policies if Layout(path).policies.is_dir() else path
        if not any(surface_file(folder, surface).exists() for surface in SURFACES):
            raise InputError(path, "this folder has no policy file, such as prompt.yaml", _CHOICES)
        return load_policy(folder)

    def revision(self) -> Policy:
        revision, _, file = self.name.partition(":")
        layout, own = self.workspace.layout, source_file(self.workspace.layout)
        wanted = [*(surface_file(layout.policies, s) for s in SURFACES), layout.source]
        wanted = [Path(file)] if file else [*wanted, *filter(None, [own])]
        if (found := files_at(layout.root, revision, wanted)) is None:
            remedy = f"{_CHOICES} A shallow clone may lack a revision: fetch it first."
            raise InputError(self.name, "there is no such file, folder or git revision", remedy)
        if not found:
            lacks = file or "this workspace's policy"
            raise InputError(self.name, f"git does not have {lacks} at that revision", _CHOICES)
        with tempfile.TemporaryDirectory() as folder:

            def copy_of(path: Path) -> Path:
                return Path(folder, path.relative_to(path.anchor))

            for path, content in found.items():
                copy_of(path).parent.mkdir(parents=True, exist_ok=True)
                copy_of(path).write_bytes(content)
            try:
                if file or list(found) == [own]:
                    return self.file(copy_of(next(iter(found))))
                return _exported(Layout(copy_of(layout.root)))
            except InputError as error:
                where = f"{revision}:{Path(error.where).name}"
                raise InputError(where, error.cause, error.remedy, error.key) from None


def _exported(layout: Layout) -> Policy:
    """The policy with any pending edit of the prompt file, as `export` would give it."""
    policy = load_policy(layout.policies)
    edit = pending_edit(layout, policy)
    return Policy.model_validate(policy.data() | {"prompt": edit.prompt}) if edit else policy
