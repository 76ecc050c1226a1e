"""Approval, credentials and cost of the models that `compare --model-a` and `--model-b` name."""

from dataclasses import replace

from evolve.common.files import digest
from evolve.common.schema import parse
from evolve.events.records import Inquiry
from evolve.models.servers import require_a_key_each
from evolve.workspace.approval import Approval, needs_approval, require_approval
from evolve.workspace.contract import Contract
from evolve.workspace.credentials import missing_credentials, require_credentials
from evolve.workspace.loading import Workspace


def workspace_per_side(workspace: Workspace, inquiry: Inquiry | None) -> list[Workspace]:
    """A workspace for each side's models. Raises if `budget.usd` could not be enforced for one."""
    contract, found = workspace.contract, {}
    for side in inquiry.sides if inquiry else ():
        settings = contract.model_dump(exclude_unset=True)
        settings["models"] = settings.get("models", {}) | side.models
        swapped = parse(Contract, settings, workspace.layout.program) if side.models else None
        found[digest(side.models)] = replace(workspace, contract=swapped) if swapped else workspace
    return list(found.values()) or [workspace]


def paid_workspace(workspace: Workspace, inquiry: Inquiry | None) -> Workspace:
    """The workspace to budget with: a side that may cost money, if there is one."""
    sides = (workspace, *workspace_per_side(workspace, inquiry))
    return max(
        sides, key=lambda side: (side.contract.audit_may_cost, bool(side.contract.limits.usd))
    )


def to_approve(workspace: Workspace, inquiry: Inquiry | None) -> tuple[str, str] | None:
    """The hash to approve and its subject, or None if no approval is needed."""
    sides = [side.contract for side in workspace_per_side(workspace, inquiry)]
    hosted = {model for contract in sides for model in contract.hosted_models.values()}
    if new := sorted(hosted - set(workspace.contract.models.values())):
        return digest([workspace.hash, new]), "comparison"
    return (workspace.hash, "contract") if any(map(needs_approval, sides)) else None


def require_approval_and_keys(
    workspace: Workspace, inquiry: Inquiry | None, approval: Approval
) -> None:
    """Raise unless the run is approved and every side has its credentials.

    The contract's hash approves another model only if both are given in the same command.
    """
    sides = workspace_per_side(workspace, inquiry)
    require_a_key_each(model for side in sides for model in side.contract.called_models.values())
    if subject := to_approve(workspace, inquiry):
        given = subject[0] if approval == workspace.hash else approval
        require_approval(workspace.layout, subject[0], given, subject[1])
    for side in sides:
        require_credentials(missing_credentials(side.contract), workspace.layout.program)
