"""Removes credentials and personal details from a bundle."""

import re
from functools import partial
from typing import Any

from evolve.common.masking import KEY_SHAPES, Masker

_PRIVATE = {
    "key": KEY_SHAPES,
    "login": re.compile(r"(?<=://)[^\s/@]+(?=@)"),
    "email": re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"),
    "home": re.compile(r"(?:(?<![\w.])/home/|/Users/|[A-Z]:\\+Users\\+)[\w.-]+"),
}


class Redactor:
    """Gives each private text its own placeholder, so ids stay distinct and no figure changes."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._seen: dict[str, dict[str, int]] = {kind: {} for kind in _PRIVATE}

    @property
    def counts(self) -> dict[str, int]:
        return {kind: len(found) for kind, found in self._seen.items()}

    def data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        text = self._masker.text(text)
        for kind, pattern in _PRIVATE.items():
            text = pattern.sub(partial(self._name, kind), text)
        return text

    def _name(self, kind: str, found: re.Match[str]) -> str:
        seen = self._seen[kind]
        return f"[{kind}-{seen.setdefault(found[0], len(seen) + 1)}]"
