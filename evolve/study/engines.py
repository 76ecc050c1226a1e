"""The engines that a study names, what their calls cost, and which failures are outages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evolve.common.errors import InputError
from evolve.common.protocol import Gap
from evolve.decide import Engine
from evolve.decide.decision import describe, root_cause
from evolve.decide.jev import PROVIDERS, find_jev, key_variables
from evolve.models.failures import is_out_of_credit
from evolve.models.names import SMALL_MODEL
from evolve.study.plan import Plan
from evolve.study.settings import JEV, EngineSettings
from evolve.workspace.credentials import variables_of

_NOT_ASKED = {
    401: Gap.CREDENTIALS,
    403: Gap.CREDENTIALS,
    404: Gap.ERROR,
    429: Gap.RATE_LIMIT,
}


def model_of(engine: EngineSettings) -> str:
    """The engine's name in `prices`. For Jev it depends on which key is set."""
    if engine.model != JEV:
        return engine.model
    if found := find_jev(**engine.jev.model_dump()):
        return found.model
    provider = "typesafe" if engine.jev.provider == "auto" else engine.jev.provider
    return f"{provider}/{engine.jev.model or PROVIDERS[provider].model}"


def keys_of(engine: EngineSettings) -> list[str]:
    if engine.model == JEV:
        return [" or ".join(key_variables(engine.jev.provider))]
    return variables_of(engine.model)


@asynccontextmanager
async def open_engine(engine: EngineSettings, plan: Plan, key: str) -> AsyncIterator[Engine]:
    if engine.model == JEV and (jev := find_jev(**engine.jev.model_dump())):
        yield jev
        return
    from inspect_ai.model import GenerateConfig

    from evolve.decide.llm import LlmEngine
    from evolve.models.inspect_internals import PrerequisiteError
    from evolve.models.inspect_models import open_model

    # With a connection for every job in flight, no call's latency includes a queue.
    sampling = engine.sampling.model_dump(exclude={"max_retries"})
    config = GenerateConfig(**sampling, max_connections=plan.limits.concurrency)
    try:
        model = open_model(engine.model, config)
    except (ValueError, PrerequisiteError) as error:
        remedy = f"Name `jev` or an Inspect model, such as `{SMALL_MODEL}`."
        raise InputError(plan.layout.program, describe(error), remedy, key) from None
    async with model:
        yield LlmEngine(model)


def outage(error: BaseException) -> Gap | None:
    """Why the question never reached the judge. None for a timeout or a server error."""
    if is_out_of_credit(error):
        return Gap.QUOTA
    error = root_cause(error)
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        return _NOT_ASKED.get(status)
    name = type(error).__name__
    return Gap.ERROR if "Connect" in name and "Timeout" not in name else None


def outage_note(name: str, engine: EngineSettings, error: BaseException) -> str:
    keys = " and ".join(keys_of(engine)) or "its credentials"
    remedy = f" Check {keys}." if outage(error) is Gap.CREDENTIALS else ""
    return f"The request to `{name}` failed.{remedy} {describe(error)}"
