"""One cheap call to each hosted model, so that a wrong name or key costs no rollout."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from evolve.common.errors import EvolveError
from evolve.decide.failures import causes, explained, is_out_of_credit, status_of
from evolve.models.names import GREETING
from evolve.workspace.contract import Role
from evolve.workspace.credentials import variables_of
from evolve.workspace.loading import Workspace

# OpenAI takes no lower limit.
MAX_TOKENS = 16
SECONDS = 30
# These would load their weights or start a server, which is no cheap call.
_LOADED_HERE = ("hf/", "vllm", "sglang/", "transformer_lens/", "nnterp/", "mockllm/")
_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|not a valid|no such) model"
    r"|model.{0,80}(not found|not exist|decommissioned)",
    re.IGNORECASE,
)


def try_models(workspace: Workspace, proposing: bool) -> None:
    """Raise for a failure that will last. A busy or slow provider is left to the run's retries."""
    roles: dict[str, Role] = {}
    for role, model in workspace.contract.called_models.items():
        if (proposing or role != "mutator") and not model.startswith(_LOADED_HERE):
            roles.setdefault(model, role)
    if not roles:
        return
    # On a thread, because the caller may be inside an event loop of its own.
    with ThreadPoolExecutor(1) as pool:
        faults = pool.submit(asyncio.run, _try_all(roles)).result()
    if faults:
        raise EvolveError(workspace.masker.text(f"Nothing was started. {' '.join(faults)}"))


async def _try_all(roles: Mapping[str, Role]) -> list[str]:
    faults = await asyncio.gather(*(_try(model, role) for model, role in roles.items()))
    return [fault for fault in faults if fault]


async def _try(name: str, role: Role) -> str | None:
    from inspect_ai.model import GenerateConfig

    from evolve.decide.llm import open_model

    # A model that Inspect cannot open is explained by whoever needs it.
    with suppress(Exception):
        async with asyncio.timeout(SECONDS), open_model(name) as model:
            try:
                await model.generate(GREETING, config=GenerateConfig(max_tokens=MAX_TOKENS))
            except Exception as error:
                if _will_last(error):
                    keys = [key for key in variables_of(name) if not key.endswith("_URL")]
                    return f"`models.{role}`, {name}, cannot be used. {explained(error, keys)}"
    return None


def _will_last(error: Exception) -> bool:
    if (status := status_of(error)) is None:
        return any(type(link).__name__ == "ConnectError" for link in causes(error))
    unknown = status == 400 and bool(_NO_SUCH_MODEL.search(explained(error)))
    return status in (401, 403, 404) or unknown or is_out_of_credit(error)
