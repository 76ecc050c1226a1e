"""Opens the auditor that runs an audit's processes on this computer."""

from evolve.measuring.auditors.base import Auditor
from evolve.measuring.auditors.command import CommandAuditor
from evolve.measuring.auditors.workers import WorkerAuditor
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.loading import Workspace


def open_local_auditor(workspace: Workspace) -> Auditor:
    settings = workspace.contract.audit
    if isinstance(settings, CommandAudit) and not settings.workers:
        return CommandAuditor(workspace, settings)
    return WorkerAuditor(workspace)
