"""Why a request to a provider failed, in words that name the cause."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

from tenacity import RetryError

# OpenAI answers 429 and Anthropic 400, so the status alone does not tell.
NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance)|credit balance is too low|billing_hard_limit"
    r"|exceeded your current quota(?!.*per.?minute)",
    re.IGNORECASE | re.DOTALL,
)
MAX_MESSAGE_CHARS = 1_000
_NO_RESPONSE = re.compile(r"Connect|Timeout|(Read|Write|RemoteProtocol)Error")


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that retries, task groups and `raise ... from` have wrapped in it."""
    yield error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from causes(member)
    elif cause := (error.last_attempt.exception() if isinstance(error, RetryError) else None):
        yield from causes(cause)
    elif error.__cause__ is not None:
        yield from causes(error.__cause__)


def status_of(error: BaseException) -> int | None:
    named = (
        getattr(link, name, None)
        for link in causes(error)
        for name in ("status_code", "code", "status")
    )
    return next((status for status in named if isinstance(status, int) and status), None)


def is_out_of_credit(error: BaseException) -> bool:
    if (status := status_of(error)) not in (400, 403, 429):
        return status == 402
    return any(NO_CREDIT.search(_message(link)) for link in causes(error))


def may_pass(error: BaseException) -> bool:
    """Whether the same request may succeed a little later."""
    if (status := status_of(error)) is None:
        return any(_NO_RESPONSE.search(type(link).__name__) for link in causes(error))
    return (status in (408, 409, 429) or status >= 500) and not is_out_of_credit(error)


def unreachable_address(error: BaseException) -> str | None:
    """Where a request went that got no response. A login or a query is left out."""
    for link in causes(error) if status_of(error) is None else ():
        # httpx raises when an error has no request, so its attribute is read directly.
        request = vars(link).get("request") or vars(link).get("_request")
        if url := getattr(request, "url", None):
            return str(url.copy_with(userinfo=b"", query=None))
    return None


def wait_asked(error: BaseException) -> float:
    """The seconds of a response's `Retry-After`, which may be a date."""
    for link in causes(error):
        headers = getattr(getattr(link, "response", None), "headers", None) or {}
        if asked := headers.get("retry-after"):
            return seconds_until(asked)
    return 0.0


def seconds_until(retry_after: str) -> float:
    with suppress(ValueError):
        return max(float(retry_after), 0.0)
    with suppress(ValueError):
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0.0)
    return 0.0


def wait_in_words(error: BaseException) -> str:
    """`Retry-After` as a suffix for an error message, from which the circuit breaker reads it."""
    return f" (Retry-After: {wait:g})" if (wait := wait_asked(error)) else ""


def explained(error: BaseException, key_variables: Sequence[str] = ()) -> str:
    first = next(e for e in causes(error) if not isinstance(e, BaseExceptionGroup | RetryError))
    status, said = status_of(error), _message(first)
    if is_out_of_credit(error):
        return f"The account's quota or credit is used up. Add to it. HTTP {status}: {said}"
    if status in (401, 403):
        return f"Check {' or '.join(key_variables) or 'its credentials'}. HTTP {status}: {said}"
    if status:
        return f"HTTP {status}: {said}{wait_in_words(error)}"
    address = unreachable_address(error)
    return f"{type(first).__name__}: {said}" + (f" No response from {address}" if address else "")


def _message(error: BaseException) -> str:
    """The provider's own message if there is one, since Inspect's may hold the whole request."""
    return str(getattr(error, "provider_message", None) or error)[:MAX_MESSAGE_CHARS]
