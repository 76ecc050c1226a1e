"""The `jev` engine: TypeSafe's decision-only model, direct or through OpenRouter."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from typesafe_sdk import AsyncTypeSafeClient, Questions, RetryPolicy

from evolve.common.money import Tokens
from evolve.decide.decision import EngineReply
from evolve.decide.questions import Question


@dataclass(frozen=True)
class Provider:
    key_variable: str
    base_url: str
    model: str


PROVIDERS = {
    "typesafe": Provider("TYPESAFE_API_KEY", "https://api.typesafe.ai", "jev-1.13.0"),
    "openrouter": Provider("OPENROUTER_API_KEY", "https://openrouter.ai/api", "typesafe/jev-1.13"),
}


@dataclass(frozen=True)
class JevEngine:
    provider: str
    model_id: str
    base_url: str
    api_key: str = field(repr=False)
    name: str = "jev"

    @property
    def model(self) -> str:
        return f"{self.provider}/{self.model_id}"

    async def ask(
        self, state: Any, questions: Mapping[str, Question], timeout: float
    ) -> EngineReply:
        asked = cast(Questions, {name: question.data() for name, question in questions.items()})
        async with AsyncTypeSafeClient(
            api_key=self.api_key,
            base_url=self.base_url,
            model=self.model_id,
            timeout=timeout,
            retry=RetryPolicy(max_retries=0),
            compression=False,
        ) as client:
            response = await client.system_one(state, asked)
        read, written = response.usage.input_tokens, response.usage.output_tokens
        usage = None if read is None else Tokens(self.model, read, written or 0)
        # The SDK drops answers of a type that it does not know, and admission must see them.
        return EngineReply(response.raw_http_response.json().get("answers"), usage)


def key_variables(provider: str) -> list[str]:
    return [each.key_variable for name, each in PROVIDERS.items() if provider in ("auto", name)]


def find_jev(
    provider: str = "auto", model: str | None = None, base_url: str | None = None
) -> JevEngine | None:
    """Jev on the first of the allowed providers that has a key. None if none has."""
    for name, each in PROVIDERS.items():
        if provider in ("auto", name) and (key := os.environ.get(each.key_variable, "").strip()):
            # OPENROUTER_BASE_URL is shared with chat clients, for which it ends in /v1.
            address = base_url or os.environ.get(f"{name.upper()}_BASE_URL") or each.base_url
            address = address.rstrip("/").removesuffix("/v1")
            return JevEngine(name, model or each.model, address, key)
    return None
