"""The contract's models, with bounded retries and no reply cache. Every request is metered."""

import time
from typing import Any

import anyio
from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI
from inspect_ai.tool import ToolChoice, ToolInfo
from inspect_ai.util import AdaptiveConcurrency
from rich.text import Text

from evolve.audit import router  # noqa: F401  (registers the provider)
from evolve.audit.gaps import classify
from evolve.audit.runner import LONGEST_WAIT_SHARE
from evolve.audit.trace import Call, active_trace, as_sent, part_played
from evolve.common.errors import EvolveError, InputError
from evolve.models.chat import is_cache_hit
from evolve.models.failures import wait_asked
from evolve.models.inspect_internals import PrerequisiteError, latest_response_headers
from evolve.models.inspect_models import open_model
from evolve.models.names import SMALL_MODEL
from evolve.runtime.caller import estimated_tokens
from evolve.workspace.contract import Role, Sampling
from evolve.workspace.loading import Workspace


def role_models(workspace: Workspace) -> dict[str, Model]:
    """Every role of the contract but the mutator, which the parent process calls."""
    roles = [role for role in workspace.contract.models if role != "mutator"]
    return {role: _role_model(workspace, role) for role in roles}


def _role_model(workspace: Workspace, role: Role) -> Model:
    contract = workspace.contract
    name = contract.models[role]
    # The parent limits the rollouts in flight. Roles on one model share this pool.
    most = contract.audit.concurrency * len(contract.models)
    config = GenerateConfig(
        **contract.sampling.get(role, Sampling()).model_dump(),
        cache=False,
        adaptive_connections=AdaptiveConcurrency(min=1, start=most, max=most),
    )
    try:
        model = open_model(name, config)
    except PrerequisiteError as error:
        cause = " ".join(Text.from_markup(str(error.message)).plain.split())
        raise EvolveError(f"The {role} model, {name}: {cause.removeprefix('ERROR: ')}") from None
    except ValueError as error:
        remedy = f"Name an Inspect model, such as `{SMALL_MODEL}`."
        raise InputError(workspace.layout.program, str(error), remedy, f"models.{role}") from None
    _trace_requests(model.api, role, name, LONGEST_WAIT_SHARE * contract.audit.timeout)
    return model


def _trace_requests(api: ModelAPI, role: str, name: str, longest_wait: float) -> None:
    """Taps the provider itself: Inspect copies a `Model` freely, and retries above this point."""
    send, not_before = api.generate, 0.0

    async def generate(
        input: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> Any:
        nonlocal not_before
        trace, request = active_trace(), as_sent(input, tools)
        # Inspect's retries take no heed of `Retry-After`.
        while (wait := not_before - time.monotonic()) > 0:
            await anyio.sleep(wait)
        try:
            trace.admit(name, estimated_tokens(request))
            result = await send(input, tools, tool_choice, config)
        except Exception as error:
            gap = trace.failures[role, request.purpose] = classify(error, role, api.api_key_vars)
            if (wait := wait_asked(error)) > longest_wait:
                raise gap from None
            not_before = max(not_before, time.monotonic() + wait)
            raise
        output = result[0] if isinstance(result, tuple) else result
        if isinstance(output, Exception):
            trace.failures[role, request.purpose] = classify(output, role, api.api_key_vars)
        else:
            cached = is_cache_hit(latest_response_headers())
            trace.record(role, name, Call(part_played(role), request, output, cached))
        return result

    api.generate = generate  # type: ignore[method-assign]
