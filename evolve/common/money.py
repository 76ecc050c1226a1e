"""Tokens, their prices, and the meter that adds them up."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import Field

from evolve.common.schema import Strict

LOCAL_PROVIDERS = ("router/",)
CHARS_PER_TOKEN = 4
# Providers that count the tokens which they write to a cache charge this much more for them.
CACHE_WRITE_SURCHARGE = 1.25
# What a run or a study may spend if nothing in its settings limits that.
DEFAULT_USD = 20.0


@dataclass(frozen=True)
class Tokens:
    """What one model used, in so many `calls`. Cached tokens are not counted in `input`."""

    model: str
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    calls: int = 1

    @property
    def read(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Tokens") -> "Tokens":
        counts = (name for name in vars(self) if name != "model")
        return Tokens(self.model, **{n: vars(self)[n] + vars(other)[n] for n in counts})


class Price(Strict):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)

    def of(self, usage: Tokens) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input * CACHE_WRITE_SURCHARGE if self.cache_write is None else self.cache_write
        fresh = usage.input * self.input + usage.output * self.output
        return (fresh + usage.cache_read * read + usage.cache_write * write) / 1e6


def is_local(model: str) -> bool:
    """Built-in models run on this computer, cost nothing and need no approval."""
    return model.startswith(LOCAL_PROVIDERS)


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
