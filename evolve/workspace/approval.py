"""Approval, which a run needs before it spends money or runs an outside command."""

from collections.abc import Callable

from evolve.common.errors import ApprovalNeeded
from evolve.common.files import write_atomically
from evolve.workspace.contract import Contract
from evolve.workspace.layout import Layout

FORMAT = "evolve approval 1"
_NAMES = {"contract": "settings"}

# True, a contract hash, or a function that asks the user.
Approval = bool | str | Callable[[], bool] | None


def needs_approval(contract: Contract) -> bool:
    return bool(contract.hosted_models) or contract.audit.kind == "command"


def is_approved(layout: Layout, digest: str, subject: str = "contract") -> bool:
    """Whether this hash was approved. That is stored outside `state/`, so a clone lacks it."""
    path = layout.root / ".evolve" / f"approved-{subject}"
    return path.is_file() and path.read_bytes() == f"{FORMAT} {digest}\n".encode()


def require_approval(
    layout: Layout, digest: str, approval: Approval, subject: str = "contract"
) -> None:
    """Return if this hash is approved, now or before. A hash given now must be the right one."""
    if approval is True:
        return
    if isinstance(approval, str) and approval != digest:
        raise ApprovalNeeded(
            f"`{approval}` is not the current hash of the {_NAMES.get(subject, subject)}, "
            f"which is {digest}. Review what has changed, then pass `--approve {digest}`."
        )
    if is_approved(layout, digest, subject):
        return
    if not (approval() if callable(approval) else approval):
        raise ApprovalNeeded(
            "A hosted model or an outside command would be called, so you must approve the "
            f"{_NAMES.get(subject, subject)}. Nothing was spent. To approve, pass `--approve "
            f"{digest}`."
        )
    write_atomically(layout.local("") / f"approved-{subject}", f"{FORMAT} {digest}\n")
