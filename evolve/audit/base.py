"""Finds the contract's built-in audit."""

from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import TYPE_CHECKING, cast

from evolve.common.errors import InputError
from evolve.workspace.loading import Workspace

if TYPE_CHECKING:
    from evolve.audit.runner import RolloutFunction

_MODULES = {
    "dataset": "evolve.audit.dataset",
    "oracle": "evolve.audit.oracle",
    "petri": "evolve.audit.petri",
    "inspect": "evolve.audit.inspect_task",
}


def open_audit(workspace: Workspace) -> AbstractAsyncContextManager["RolloutFunction"]:
    """The contract's audit. Its module is imported only now, since that takes seconds."""
    kind = workspace.contract.audit.kind
    if kind not in _MODULES:
        cause = f"`{kind}` is not a built-in evaluation"
        raise InputError(workspace.layout.program, cause, "Use `evolve measure`.", "audit.kind")
    opened = import_module(_MODULES[kind]).open_audit(workspace)
    return cast(AbstractAsyncContextManager["RolloutFunction"], opened)
