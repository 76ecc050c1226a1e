"""A model on a server of your own, named as `NAME@URL`. The server speaks OpenAI's protocol."""

import os
import re
from typing import NamedTuple

KEY_VARIABLE = "LOCAL_API_KEY"
NAME_A_MODEL = "Write it as `provider/model`, or as `NAME@URL` for a server of your own."

_NAMED = re.compile(r"(?:([^@\s]+)@)?(https?://(\[[\da-fA-F:]+\]|[^/@:\s]+)(?::\d+)?)(/\S*)?")


class Server(NamedTuple):
    model: str
    url: str
    host: str

    @property
    def is_this_computer(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "[::1]")

    @property
    def key(self) -> str:
        """Most such servers want none, but the client must send one."""
        return os.environ.get(KEY_VARIABLE) or "none"


def server_of(name: str) -> Server | None:
    """A server that runs one model ignores its name, so the URL alone will do."""
    if not (found := _NAMED.fullmatch(name)):
        return None
    model, origin, host, path = found.groups()
    path = (path or "").rstrip("/").removesuffix("/chat/completions")
    return Server(model or "default", origin + (path or "/v1"), host)


def fault_in_model_name(name: str) -> str | None:
    if "://" in name and not server_of(name):
        return f"this is no plain URL (a key goes in {KEY_VARIABLE})"
    return None if "/" in name else f"`{name}` names no provider"
