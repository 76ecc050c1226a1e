"""The variables that a contract needs, found without calling anything."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

from dotenv import load_dotenv

from evolve.common.errors import InputError
from evolve.common.files import read_text
from evolve.models.servers import KEY_VARIABLE, server_of
from evolve.workspace.contract import Contract

_KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "fireworks": "FIREWORKS_API_KEY",
    "google": "GOOGLE_API_KEY",
    "groq": "GROQ_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "openai": "OPENAI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "together": "TOGETHER_API_KEY",
}
# The module that each of Inspect's providers imports, and its package.
_CLIENTS = {
    "azureai": ("azure.ai.inference", "azure-ai-inference"),
    "google": ("google.genai", "google-genai"),
    "grok": ("xai_sdk", "xai-sdk"),
    "groq": ("groq", "groq"),
    "hf": ("transformers", "transformers"),
    "mistral": ("mistralai", "mistralai"),
}
# Reached through a cloud account, which signs in by other means.
_CLOUDS = ("azure", "bedrock", "vertex")


def load_env_file(root: Path) -> None:
    """Read the nearest `.env`, as Inspect does. A variable that is set already stays as it is."""
    for start in dict.fromkeys((root.resolve(), Path.cwd())):
        files = (folder / ".env" for folder in (start, *start.parents))
        if nearest := next((file for file in files if file.is_file()), None):
            load_dotenv(stream=StringIO(read_text(nearest)))
    # Google's own guides use this name, and Inspect reads the other.
    if not os.environ.get(_KEYS["google"]) and (key := os.environ.get("GEMINI_API_KEY")):
        os.environ[_KEYS["google"]] = key


def variables_of(model: str) -> list[str]:
    if server_of(model):
        return []
    provider, service, *_ = model.split("/")
    if provider == "openai-api":
        stem = service.upper().replace("-", "_")
        return [f"{stem}_API_KEY", f"{stem}_BASE_URL"]
    return [_KEYS[provider]] if provider in _KEYS and service not in _CLOUDS else []


def key_variables(model: str) -> list[str]:
    """Those to check when its key is refused."""
    if server := server_of(model):
        return [KEY_VARIABLE, server.key_variable]
    return [name for name in variables_of(model) if not name.endswith("_URL")]


def require_packages(contract: Contract, where: Path) -> None:
    """Raise if a provider's client is not installed."""
    for role, model in contract.called_models.items():
        module, package = _CLIENTS.get(model.partition("/")[0], ("", ""))
        if module and not server_of(model) and not _is_installed(module):
            remedy = f"Install it beside evolve: `pip install {package}`."
            raise InputError(where, f"`{model}` needs {package}", remedy, f"models.{role}")


def _is_installed(module: str) -> bool:
    parent = module.rpartition(".")[0]
    return (not parent or _is_installed(parent)) and find_spec(module) is not None


def missing_credentials(contract: Contract) -> list[str]:
    """The unset variables. An outside agent holds its own keys, so only named ones are checked."""
    keys = [name for model in contract.called_models.values() for name in variables_of(model)]
    return unset([*contract.credentials, *keys])


def unset(variables: Iterable[str]) -> list[str]:
    """Those that are not set. An entry such as `A or B` is met by either."""
    return sorted(
        names
        for names in set(variables)
        if not any(os.environ.get(name, "").strip() for name in names.split(" or "))
    )


def require_credentials(missing: list[str], where: Path) -> None:
    if missing:
        cause = f"{', '.join(missing)} must be set"
        raise InputError(
            where, cause, "Export it or put it in `.env`, then run again.", "credentials"
        )
