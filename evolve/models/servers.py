"""A model on a server of your own, named as `NAME@URL`. The server speaks OpenAI's protocol."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from evolve.common.errors import InputError

KEY_VARIABLE = "LOCAL_API_KEY"
NAME_A_MODEL = "Write it as `provider/model`, or as `NAME@URL` for a server of your own."

_NAMED = re.compile(
    r"(?:([^@\s]+(?:@[\w.-]+)?)@)?(https?://(\[[\da-fA-F:]+\]|[^/@:\s?#]+)(?::\d+)?)(/[^\s?#@]*)?"
)
# A host with a port, or this computer, is an address even with no `http://`.
_NO_SCHEME = re.compile(r"@(?=(?:(?:[\w.-]+|\[[\da-fA-F:]+\]):\d+|localhost)(?:/|$))")
OLLAMA_URL = "http://localhost:11434/v1"


class Server(NamedTuple):
    model: str
    url: str
    host: str

    @property
    def is_this_computer(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "[::1]")

    @property
    def key_variable(self) -> str:
        """The variable whose key goes to this host and port, and to no other."""
        address = re.sub(r"[\W_]+", "_", self.url.split("/")[2]).strip("_")
        return f"LOCAL_{address.upper()}_API_KEY"

    @property
    def key(self) -> str:
        """Most such servers want none, but the client must send one."""
        return os.environ.get(self.key_variable) or os.environ.get(KEY_VARIABLE) or "none"


def server_of(name: str) -> Server | None:
    """A server that runs one model ignores its name, so the URL alone will do."""
    if not (found := _NAMED.fullmatch(name if "://" in name else _NO_SCHEME.sub("@http://", name))):
        return None
    model, origin, host, path = found.groups()
    if "://" in (model or ""):
        return None
    path = (path or "").rstrip("/").removesuffix("/chat/completions")
    return Server(model or "default", origin + (path or "/v1"), host)


class Endpoint(NamedTuple):
    model: str
    url: str
    key: str


def endpoint_of(name: str) -> Endpoint | None:
    """Where to post to, if the name is a server's and not a provider's."""
    if server := server_of(name):
        return Endpoint(server.model, server.url, server.key)
    provider, _, model = name.partition("/")
    if provider == "openai-api":
        provider, _, model = model.partition("/")
    elif provider != "ollama":
        return None
    stem = provider.upper().replace("-", "_")
    url = os.environ.get(f"{stem}_BASE_URL") or OLLAMA_URL * (provider == "ollama")
    key = os.environ.get(f"{stem}_API_KEY", "").strip() or "none"
    return Endpoint(model, url.rstrip("/"), key) if url else None


def require_a_key_each(models: Iterable[str]) -> None:
    """Raise if the one shared key would go to one of several servers, which may not be its own."""
    variables = sorted({server.key_variable for server in map(server_of, models) if server})
    lacking = [name for name in variables if not os.environ.get(name)]
    if len(variables) > 1 and lacking and os.environ.get(KEY_VARIABLE):
        cause = f"the models are on {len(variables)} servers, and it could be the key of any"
        remedy = f"Unset it, and put each server's key, if it has one, in {' or '.join(variables)}."
        raise InputError(KEY_VARIABLE, cause, remedy)


def fault_in_model_name(name: str) -> str | None:
    if "://" in name and not server_of(name):
        return f"this is no plain URL (a key goes in {KEY_VARIABLE})"
    return None if "/" in name or server_of(name) else f"`{name}` names no provider"
