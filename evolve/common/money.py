"""Tokens, their prices, and the meter that adds them up."""

import re
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field

from pydantic import Field

from evolve.common.schema import Strict

LOCAL_PROVIDERS = ("router/",)
ANTHROPIC_CACHE_WRITE = 1.25


@dataclass(frozen=True)
class Tokens:
    """What one model used. Cached tokens are not counted in `input`."""

    model: str
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        counts = zip(astuple(self)[1:], astuple(other)[1:], strict=True)
        return Tokens(self.model, *map(sum, counts))


class Price(Strict):
    """US dollars for a million tokens. Unless priced, cached tokens cost as input does,
    but for Anthropic's surcharge on writing them."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


def is_local(model: str) -> bool:
    """Built-in models run on this computer, cost nothing and need no approval."""
    return model.startswith(LOCAL_PROVIDERS)


def cost_of(usage: Tokens, prices: Mapping[str, Price]) -> float | None:
    """None when the model has no price: an unknown cost is not a cost of zero."""
    if (price := prices.get(usage.model)) is None:
        return 0.0 if is_local(usage.model) else None
    read = price.input if price.cache_read is None else price.cache_read
    surcharge = ANTHROPIC_CACHE_WRITE if re.search("anthropic|claude", usage.model) else 1.0
    write = price.input * surcharge if price.cache_write is None else price.cache_write
    fresh = usage.input * price.input + usage.output * price.output
    return (fresh + usage.cache_read * read + usage.cache_write * write) / 1e6


@dataclass
class Meter:
    """Adds up usage and cost.

    Tokens by role. `usd` is only a floor once a call went unreported or `unpriced`.
    """

    price: Callable[[Tokens], float | None] | None = None
    usage: dict[str, Tokens] = field(default_factory=dict)
    usd: float = 0.0
    unpriced: bool = False

    def charge(self, role: str, tokens: Tokens | None) -> None:
        cost = self.price(tokens) if tokens and self.price else None
        self.usd += cost or 0.0
        self.unpriced |= cost is None
        if tokens is None:
            return
        if role in self.usage and self.usage[role].model != tokens.model:
            role = f"{role}:{tokens.model}"
        self.usage[role] = self.usage[role] + tokens if role in self.usage else tokens
