"""Replaces lone surrogates (half an emoji), which JSON allows and UTF-8 does not."""

import re
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def mended(value: Any) -> Any:
    """With every text in it well formed. Whatever holds the texts is changed in place."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list):
        value[:] = map(mended, value)
    elif isinstance(value, dict):
        value.update({key: mended(item) for key, item in value.items()})
    elif isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
        mended(getattr(value, "__dict__", None))
    return value
