"""Runs an audit on a machine that cannot read the workspace, from an archive of it."""

import io
import os
import pickle
import tarfile
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evolve.common.errors import EvolveError
from evolve.common.files import visible_files
from evolve.common.protocol import Job, Outcome
from evolve.common.version import __version__
from evolve.measuring.auditors.base import Auditor, Variant
from evolve.measuring.auditors.local import open_local_auditor
from evolve.measuring.auditors.processes import start_watchdog
from evolve.models.servers import KEY_VARIABLE, server_of
from evolve.workspace.credentials import variables_of
from evolve.workspace.loading import Workspace, load_workspace


@dataclass(frozen=True)
class PackedWorkspace:
    """A packed workspace. `root` is its path in the archive, which is deeper if `..` is pinned."""

    archive: bytes = field(repr=False)
    root: str
    epoch: str
    version: str
    variables: dict[str, str] = field(repr=False)


class Reply(NamedTuple):
    outcome: Outcome
    log: bytes | None = None


def pack(workspace: Workspace) -> PackedWorkspace:
    """All that defines the measurement. A pin with an absolute path must be on each computer."""
    layout, contract = workspace.layout, workspace.contract
    wanted = [layout.program, layout.rubric, layout.seeds, layout.policies, *workspace.pinned]
    paths = [Path(os.path.normpath(p)) for p in wanted if p.is_relative_to(layout.root)]
    top, archive = Path(os.path.commonpath([layout.root, *paths])), io.BytesIO()
    paths += [file for path in paths if path.is_dir() for file in visible_files(path)]
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in filter(Path.exists, dict.fromkeys(paths)):
            tar.add(path, path.relative_to(top), recursive=False)
    keys = [name for model in contract.called_models.values() for name in variables_of(model)]
    for server in filter(None, map(server_of, contract.called_models.values())):
        keys += [server.key_variable, KEY_VARIABLE]
    names = {*contract.credentials, *keys, *(k.replace("_API_KEY", "_BASE_URL") for k in keys)}
    variables = {name: os.environ[name] for name in names & os.environ.keys()}
    root = layout.root.relative_to(top).as_posix()
    return PackedWorkspace(archive.getvalue(), root, workspace.epoch, __version__, variables)


class RemoteAuditor:
    """Runs jobs in a copy of the workspace. Errors go back as text, which survives any trip."""

    def __init__(self) -> None:
        self._folder, self._auditor = Path(tempfile.mkdtemp(prefix="evolve-")), Auditor()
        self._sweeper = start_watchdog(self._folder.name, self._folder)

    def open(self, packed: PackedWorkspace) -> str | None:
        if packed.version != __version__:
            return f"It has evolve {__version__}, and this computer has {packed.version}."
        os.environ.update(packed.variables)
        try:
            with tarfile.open(fileobj=io.BytesIO(packed.archive)) as tar:
                tar.extractall(self._folder, filter="data")
            self._workspace = load_workspace(self._folder / packed.root)
            if self._workspace.epoch != packed.epoch:
                return "Its Inspect, its Petri or a file pinned by an absolute path differs."
            self._auditor = open_local_auditor(self._workspace)
        except (EvolveError, OSError) as error:
            return str(error)
        return None

    def run(self, order: bytes) -> bytes:
        """Run one pickled job. Ray passes bytes far faster than objects."""
        return pickle.dumps(self._reply(*pickle.loads(order)))

    def _reply(self, variant: Variant, job: Job) -> Reply | str:
        try:
            [outcome] = self._auditor.run(variant, [job])
            # This computer may have secrets of its own.
            outcome.note = self._workspace.masker.text(outcome.note)
            if not outcome.log:
                return Reply(outcome)
            path = self._workspace.root / outcome.log
            reply = Reply(outcome, path.read_bytes())
            path.unlink()
        except (EvolveError, OSError) as error:
            return str(error)
        return reply

    def close(self) -> None:
        self._auditor.close()
        self._sweeper.communicate()
