"""Keeps credentials out of what is stored or shown, and control codes out of terminals."""

import json
import os
import re
from collections.abc import Iterable
from copy import copy
from typing import Any
from urllib.parse import quote

SHORTEST_SECRET = 8
SECRET_NAME = re.compile(
    r"((API|ACCESS|SECRET|PRIVATE)_?KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE
)
# Names such as OPENAI_KEY_2 or DB_PASSWD, but also SORT_KEY. Their values must look the part.
LIKELY_SECRET_NAME = re.compile(
    r"(^|_)((API)?KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|(?<=_)PWD|CREDENTIALS?)\d*(_|$)",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|URL|ID|NAME|ENV|HEADER)$", re.IGNORECASE)
_PATH_OR_WORDS = re.compile(r"[/~].*|[a-z_. -]+|[\d.]+")
_LOGIN_IN_URL = re.compile(r"(?<=://)[\w.%+-]*:([^\s/@\"]+)(?=@)")
# In JSON, a word that starts a line follows the letter of `\n`.
_WORD_START = r"(?:\b|(?<=\\[nrt]))"
# Credentials that a tool may have read from a file, and that no variable names.
KEY_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    rf"|{_WORD_START}(?:sk-|gh[pousr]_|github_pat_|xox[abprs]-|AIza|Bearer )[\w.~+/-]{{16,}}"
    rf"|{_WORD_START}AKIA[A-Z0-9]{{16}}|{_LOGIN_IN_URL.pattern}",
    re.DOTALL,
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Masker:
    """Replaces the values of the named variables, and of any that is named like a secret."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        named = set(names)
        found = {
            name: value.strip() if name in named else _secret_in(name, value)
            for name, value in os.environ.items()
        }
        # Spelt twice over, since a tool's JSON may be quoted in a note that is JSON too.
        secrets = {
            spelling: name
            for name, secret in found.items()
            if len(secret) >= SHORTEST_SECRET
            for once in _spellings(secret)
            for spelling in _spellings(once)
        }
        self._secrets = sorted(secrets.items(), key=lambda item: -len(item[0]))
        self._shapes = False

    def with_shapes(self) -> "Masker":
        """Also masks what looks like a key. Not for a policy, which may hold an example of one."""
        other = copy(self)
        other._shapes = True
        return other

    def text(self, text: str) -> str:
        for value, name in self._secrets:
            text = text.replace(value, f"[{name}]")
        return KEY_SHAPES.sub("[redacted]", text) if self._shapes else text

    def found_in(self, text: str) -> str | None:
        """The name of a variable whose value stands in the text."""
        return next((name for value, name in self._secrets if value in text), None)

    def data(self, value: Any) -> Any:
        """JSON data with every string value masked."""
        if not self._secrets and not self._shapes:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value


def _secret_in(name: str, value: str) -> str:
    """The whole value, or the password of a URL, or nothing."""
    if _is_secret(name, value):
        return value.strip()
    login = _LOGIN_IN_URL.search(value)
    return login[1] if login and not _PATH_OR_WORDS.fullmatch(login[1]) else ""


def _is_secret(name: str, value: str) -> bool:
    if SECRET_NAME.search(name):
        return True
    if not LIKELY_SECRET_NAME.search(name) or _ABOUT_A_SECRET.search(name):
        return False
    password = "PASS" in name.upper() or ("PWD" in name.upper() and not value.startswith("/"))
    return password or not _PATH_OR_WORDS.fullmatch(value)


def _spellings(value: str) -> set[str]:
    """As it is, and as an agent may have written it into JSON, a Python message or a URL."""
    quoted = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
    return {value, quote(value, safe="", errors="replace"), *(each[1:-1] for each in quoted)}


def printable(text: str) -> str:
    """Text whose control characters show as escapes, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
