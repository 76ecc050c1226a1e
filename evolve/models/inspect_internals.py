"""All that evolve takes from the private modules of Inspect and Petri.

Any release of theirs may move these, so this is the file to check when the range widens.
"""

from collections.abc import Sequence
from typing import Any

from inspect_ai._eval.loader import load_task_spec
from inspect_ai._eval.task.constants import TASK_ALL_PARAMS_ATTR
from inspect_ai._eval.task.util import task_run_dir
from inspect_ai._util.error import PrerequisiteError
from inspect_ai._util.exception import TerminateSampleError
from inspect_ai._util.registry import (
    is_registry_object,
    registry_info,
    registry_lookup,
    registry_params,
)
from inspect_ai.model import Model, _response_headers
from inspect_ai.solver._chain import unroll
from inspect_ai.util._display import init_display_type
from inspect_ai.util._json import resolve_schema_references

__all__ = [
    "PrerequisiteError",
    "TerminateSampleError",
    "init_display_type",
    "is_registry_object",
    "latest_response_headers",
    "load_task_spec",
    "petri_signals",
    "petri_viewer",
    "registry_info",
    "registry_lookup",
    "registry_params",
    "replace_response",
    "resolve_schema_references",
    "response_hooks",
    "send_plainly",
    "set_role",
    "task_arguments",
    "task_run_dir",
    "unroll",
]


def task_arguments(task: object) -> dict[str, Any]:
    """With the defaults of those that were not given."""
    return getattr(task, TASK_ALL_PARAMS_ATTR, None) or {}


def set_role(model: Model, role: str) -> None:
    """Inspect names a call's role in the log only if the model came through `get_model(role=)`."""
    model._set_role(role)


def send_plainly(model: Model) -> None:
    """No retries beneath Inspect's own, no strict tools, and one price for a cache write.

    Most providers take no arguments for these, and keep them as attributes.
    """
    api: Any = model.api
    if hasattr(client := vars(api).get("client"), "max_retries"):
        client.max_retries = 0
        if isinstance(getattr(api, "model_args", None), dict):
            api.model_args["max_retries"] = 0  # for a client that is made again
    if hasattr(api, "strict_tools"):
        api.strict_tools = False  # strict mode forbids a tool's optional parameters
    if hasattr(api, "cache_ttl"):
        api.cache_ttl = "5m"  # Inspect would move a slow rollout to the dearer, hour-long cache


def response_hooks(api: Any) -> list[Any]:
    """What the provider's HTTP client calls with each response, if it has such a client."""
    http = getattr(vars(api).get("client"), "_client", None)
    hooks: list[Any] = getattr(http, "event_hooks", {}).get("response", [])
    return hooks


def replace_response(response: Any, status: int, content: bytes) -> None:
    response.status_code, response._content = status, content


def latest_response_headers() -> dict[str, str]:
    seen = _response_headers._active.get()
    return dict((seen.latest if seen else None) or {})


# Petri takes seconds to import, so only its own audit does that.
def petri_signals() -> tuple[type[Exception], ...]:
    """What Petri raises inside a target to roll it back."""
    from inspect_petri.target._context import RollbackSignal
    from inspect_petri.target._history import ReplayDesyncError

    return RollbackSignal, ReplayDesyncError


def petri_viewer(dimensions: Sequence[Any]) -> Any:
    from inspect_petri._task import audit_viewer

    return audit_viewer(list(dimensions))
