"""One cheap call to each hosted model, so that a wrong name or key costs no rollout."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from evolve.common.errors import EvolveError
from evolve.models.chat import Request
from evolve.models.failures import causes, explained, is_out_of_credit, status_of
from evolve.models.names import GREETING
from evolve.models.opening import open_chat
from evolve.models.servers import endpoint_of
from evolve.workspace.contract import Contract, Role, Sampling
from evolve.workspace.credentials import key_variables
from evolve.workspace.epoch import without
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
        faults = pool.submit(asyncio.run, _try_all(roles, workspace.contract)).result()
    if faults:
        raise EvolveError(workspace.masker.text(f"Nothing was started. {' '.join(faults)}"))


async def _try_all(roles: Mapping[str, Role], contract: Contract) -> list[str]:
    faults = await asyncio.gather(*(_try(name, role, contract) for name, role in roles.items()))
    return [fault for fault in faults if fault]


async def _try(name: str, role: Role, contract: Contract) -> str | None:
    settings = contract.sampling.get(role, Sampling()).settings | {"max_tokens": MAX_TOKENS}
    # A provider may make room for thinking, which would be no cheap call.
    settings = settings if endpoint_of(name) else without(settings, "reasoning_effort")
    # A model that cannot be opened is explained by whoever needs it.
    with suppress(Exception):
        async with asyncio.timeout(SECONDS), open_chat(name) as chat:
            try:
                await chat.ask(Request([{"role": "user", "content": GREETING}], settings))
            except Exception as error:
                said = explained(error, key_variables(name))
                refused = (key for key in settings if key in said and key != "max_tokens")
                if status_of(error) in (400, 422) and (key := next(refused, None)):
                    return f"{name} refuses `sampling.{role}.{key}`: change or delete it. {said}"
                if _will_last(error):
                    return f"`models.{role}`, {name}, cannot be used. {said}"
    return None


def _will_last(error: Exception) -> bool:
    if (status := status_of(error)) is None:
        return any(type(link).__name__ == "ConnectError" for link in causes(error))
    unknown = status == 400 and bool(_NO_SUCH_MODEL.search(explained(error)))
    return status in (401, 403, 404) or unknown or is_out_of_credit(error)
