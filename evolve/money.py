"""Prices, and what tokens cost."""

from collections.abc import Mapping

from pydantic import Field

from evolve.protocol import Usage
from evolve.schema import Strict

LOCAL_PROVIDERS = ("router/",)


class Price(Strict):
    """US dollars for a million tokens. Cached tokens cost as much as input unless priced."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


def is_local(model: str) -> bool:
    """Built-in models run on this computer, cost nothing and need no approval."""
    return model.startswith(LOCAL_PROVIDERS)


def cost_of(usage: Usage, prices: Mapping[str, Price]) -> float | None:
    """None when the model has no price: an unknown cost is not a cost of zero."""
    if (price := prices.get(usage.model)) is None:
        return 0.0 if is_local(usage.model) else None
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    fresh = usage.input * price.input + usage.output * price.output
    return (fresh + usage.cache_read * read + usage.cache_write * write) / 1e6
