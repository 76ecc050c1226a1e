"""What the child process asks of every built-in audit."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import cast

from evolve.errors import InputError
from evolve.policy import Policy
from evolve.protocol import Job, Outcome
from evolve.workspace.loading import Workspace

Rollout = Callable[[Job, Policy], Awaitable[Outcome]]

_MODULES = {
    "oracle": "evolve.audit.oracle",
    "petri": "evolve.audit.petri",
    "inspect": "evolve.audit.inspect_task",
}


def open_audit(workspace: Workspace) -> AbstractAsyncContextManager[Rollout]:
    """The contract's audit. Its module is imported only now, since that takes seconds."""
    kind = workspace.contract.audit.kind
    if kind not in _MODULES:
        cause = f"`{kind}` is not a built-in audit"
        raise InputError(workspace.layout.program, cause, "Use `evolve measure`.", "audit.kind")
    opened = import_module(_MODULES[kind]).open_audit(workspace)
    return cast(AbstractAsyncContextManager[Rollout], opened)
