"""Nothing that spends money or runs an outside command starts without the operator's word."""

from collections.abc import Callable

from evolve.common.errors import ApprovalNeeded
from evolve.common.files import write_atomically
from evolve.workspace.contract import Contract
from evolve.workspace.layout import Layout

FORMAT = "evolve approval 1"

# True, a contract hash, or a function that asks the operator.
Approval = bool | str | Callable[[], bool] | None


def needs_approval(contract: Contract) -> bool:
    return bool(contract.hosted_models) or contract.audit.kind == "command"


def is_approved(layout: Layout, digest: str, subject: str = "contract") -> bool:
    """An approval is kept outside `state/`, so that a clone does not inherit it."""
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
            f"`{approval}` is not the hash of this {subject}, which is now {digest}. "
            f"Look at it again, then pass `--approve {digest}`."
        )
    if is_approved(layout, digest, subject):
        return
    if not (approval() if callable(approval) else approval):
        raise ApprovalNeeded(
            f"This {subject} calls a hosted model or an outside command, so it needs approval. "
            f"Nothing was spent. To approve it, pass `--approve {digest}`."
        )
    write_atomically(layout.local("") / f"approved-{subject}", f"{FORMAT} {digest}\n")
