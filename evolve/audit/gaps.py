"""Turns whatever went wrong in a rollout into a gap with its reason."""

from collections.abc import Sequence

from evolve.common.protocol import Gap
from evolve.models.failures import causes, explained, is_out_of_credit, status_of


class GapError(Exception):
    """Ends a rollout with no scores."""

    def __init__(self, gap: Gap, cause: str) -> None:
        super().__init__(cause)
        self.gap = gap


def classify(error: BaseException, role: str = "", key_variables: Sequence[str] = ()) -> GapError:
    """The gap for an exception. `role` and `key_variables` are those of the model that raised."""
    for link in causes(error):
        if isinstance(link, GapError):
            return link
    who = f"The {role} model failed. " if role else ""
    fallback = Gap.TARGET_ERROR if role == "target" else Gap.ERROR
    return GapError(account_gap(error) or fallback, f"{who}{explained(error, key_variables)}")


def account_gap(error: BaseException) -> Gap | None:
    """The gap for a request that the provider turned away because of the account."""
    if is_out_of_credit(error):
        return Gap.QUOTA
    by_status = {401: Gap.CREDENTIALS, 403: Gap.CREDENTIALS, 429: Gap.RATE_LIMIT}
    return by_status.get(status_of(error) or 0)
