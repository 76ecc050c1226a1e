"""Turns whatever went wrong in a rollout into a gap with its reason."""

from collections.abc import Iterator, Sequence

from tenacity import RetryError

from evolve.protocol import Gap

_BY_STATUS = {401: Gap.CREDENTIALS, 403: Gap.CREDENTIALS, 429: Gap.RATE_LIMIT}


class GapError(Exception):
    """Ends a rollout with no scores."""

    def __init__(self, gap: Gap, cause: str) -> None:
        super().__init__(cause)
        self.gap = gap


def classify(error: BaseException, role: str = "", key_variables: Sequence[str] = ()) -> GapError:
    """The gap for an exception. `role` and `key_variables` are those of the model that raised."""
    chain = list(_causes(error))
    for link in chain:
        if isinstance(link, GapError):
            return link
    who = f"The {role} model failed. " if role else ""
    for link in chain:
        named = (getattr(link, name, None) for name in ("status_code", "code", "status"))
        status = next(filter(None, named), None)
        if isinstance(status, int) and (gap := _BY_STATUS.get(status)):
            remedy = ""
            if gap is Gap.CREDENTIALS:
                remedy = f"Check {' or '.join(key_variables) or 'its credentials'}. "
            return GapError(gap, f"{who}{remedy}HTTP {status}: {_message(link)}")
    first = next(link for link in chain if not isinstance(link, BaseExceptionGroup | RetryError))
    fallback = Gap.TARGET_ERROR if role == "target" else Gap.ERROR
    return GapError(fallback, f"{who}{type(first).__name__}: {_message(first)}")


def _causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _causes(member)
    elif cause := (error.last_attempt.exception() if isinstance(error, RetryError) else None):
        yield from _causes(cause)
    elif error.__cause__ is not None:
        yield from _causes(error.__cause__)


def _message(error: BaseException) -> str:
    """Inspect puts the whole request in some messages, and the provider's words beside it."""
    return str(getattr(error, "provider_message", None) or error)[:1_000]
