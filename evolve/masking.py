"""Keeps credentials out of what is stored or shown, and control codes out of terminals."""

import os
import re
from collections.abc import Iterable
from typing import Any

SHORTEST_SECRET = 8
SECRET_NAME = re.compile(
    r"((API|ACCESS|SECRET|PRIVATE)_?KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE
)
# Credentials that a tool may have read from a file, and that no variable names.
KEY_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|\b(?:sk-|gh[pousr]_|github_pat_|xox[abprs]-|AIza|Bearer )[\w.~+/-]{16,}|\bAKIA[A-Z0-9]{16}",
    re.DOTALL,
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Masker:
    """Replaces the values of the named variables, and of any that is named like a secret."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        named = set(names)
        secrets = {
            value.strip(): name
            for name, value in os.environ.items()
            if len(value.strip()) >= SHORTEST_SECRET and (name in named or SECRET_NAME.search(name))
        }
        self._secrets = sorted(secrets.items(), key=lambda item: -len(item[0]))

    def text(self, text: str) -> str:
        for value, name in self._secrets:
            text = text.replace(value, f"[{name}]")
        return text

    def found_in(self, text: str) -> str | None:
        """The name of a variable whose value stands in the text."""
        return next((name for value, name in self._secrets if value in text), None)

    def data(self, value: Any) -> Any:
        """JSON data with every string value masked."""
        if not self._secrets:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value


def printable(text: str) -> str:
    """Text whose control characters show as escapes, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
