"""What a model costs: by the user's own prices, or else by the list that `genai-prices` keeps."""

from collections.abc import Mapping
from functools import cache

from evolve.common.money import Price, Tokens, is_local
from evolve.models.servers import server_of

# Inspect's names for providers, where the list has another. A cloud may stand second in a name.
_PROVIDERS = {"grok": "x-ai", "azureai": "azure"}
_CLOUDS = {"azure": "azure", "bedrock": "aws", "vertex": "google"}


def cost_of(usage: Tokens, prices: Mapping[str, Price]) -> float | None:
    """None when the model has no price: an unknown cost is not a cost of zero."""
    price = prices.get(usage.model) or listed_price(usage.model)
    return price.of(usage) if price else None


def is_paid(model: str, prices: Mapping[str, Price]) -> bool:
    """Whether it has a price above zero."""
    return bool(cost_of(Tokens(model, 1, 1), prices))


@cache
def listed_price(model: str) -> Price | None:
    """The rates for a request of ordinary length. The list is part of the package, so offline."""
    server = server_of(model)
    if is_local(model):
        return Price(input=0, output=0)
    if server and server.is_this_computer:
        return None
    from genai_prices import Usage, calc_price
    from genai_prices.types import TieredPrices

    try:
        if server:
            found = calc_price(Usage(), server.model, provider_api_url=server.url)
        else:
            provider, name = _listed_as(model)
            found = calc_price(Usage(), name, provider_id=provider)
    except LookupError:
        return None
    rates = {}
    for kind in Price.model_fields:
        if (rate := getattr(found.model_price, f"{kind}_mtok", None)) is not None:
            rates[kind] = float(rate.base if isinstance(rate, TieredPrices) else rate)
    return Price(**rates) if {"input", "output"} <= rates.keys() else None


def _listed_as(model: str) -> tuple[str, str]:
    provider, _, name = model.removeprefix("openai-api/").partition("/")
    service, _, rest = name.partition("/")
    if rest and service in _CLOUDS:
        return _CLOUDS[service], rest
    return _PROVIDERS.get(provider, provider), name
