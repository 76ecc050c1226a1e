"""One case, and when two are the same."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

MAX_SEEDS = 100_000

_APOSTROPHE = re.compile("['`\u2018\u2019]")
# Signs and operators carry meaning, and so does a mark between two digits.
_MARKS = (
    r"!?;\"\u00a1\u00bf\u00ab\u00bb\u201c-\u201e\u2013\u2014\u3001\u3002\u300c-\u300f\u060c\u061f"
    r"\u0964\u200b-\u200f\ufeff"
)
# It starts with one class of characters, which makes the search several times faster.
_PUNCTUATION = re.compile(
    rf"[{_MARKS}.,:-](?:(?<![.,:-])|(?<!-)(?!\d)|(?<![\d\s].)(?<!-)|(?<=[^\W\d]{{2}}-)(?=[^\W\d]))"
)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Seed:
    id: str
    text: str
    metadata: dict[str, Any] = field(default_factory=dict)
    source: str = field(default="", compare=False)


def normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=2 * MAX_SEEDS)
def likeness(text: str) -> str:
    """The same for texts that differ only in case, spacing and punctuation."""
    plain = normalised(text)
    return " ".join(_PUNCTUATION.sub(" ", _APOSTROPHE.sub("", plain)).split()) or plain


def well_formed(text: str) -> str:
    """JSON can hold half an emoji, which can be neither stored nor sent."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
