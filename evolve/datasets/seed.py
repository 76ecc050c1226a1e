"""One case, and when two are the same."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

MAX_SEEDS = 100_000
# Scripts with no spaces between words: Thai, Lao, Tibetan, Burmese, Khmer, kana and ideographs.
UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"

_APOSTROPHE = re.compile("['`\u2018\u2019]")
# Signs and operators carry meaning, and so does a mark between two digits.
_MARKS = (
    r"!?;\"\u00a1\u00bf\u00ab\u00bb\u201c-\u201e\u2013\u2014\u3001\u3002\u300c-\u300f\u060c\u061f"
    r"\u0589\u061b\u06d4\u0964\u0965\u104a\u104b\u1362\u17d4\u2039\u203a\u3008-\u300b\u3010\u3011"
    r"\u30fb\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff"
)
# It starts with one class of characters, which makes the search several times faster.
_PUNCTUATION = re.compile(
    rf"[{_MARKS}.,:-](?:(?<![.,:-])|(?<!-)(?!\d)|(?<![\d\s].)(?<!-)|(?<=[^\W\d]{{2}}-)(?=[^\W\d])"
    r"|(?<=[^\W\d]{2} -)(?= [^\W\d]{2}))"
)
_NEEDLESS_SPACE = re.compile(rf" (?:(?=[{UNSPACED}])|(?<=[{UNSPACED}] ))")
# Hangul has spaces, but so few that a whole question may be three words.
BY_CHARACTER = UNSPACED + "\uac00-\ud7af"
_WORD = re.compile(rf"[{BY_CHARACTER}]|[^\W{BY_CHARACTER}]+")
_NUMBERING = ("id", "uuid", "index", "idx", "row", "unnamed: 0", "tags")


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
    """A key for near-duplicates, which ignores case, spacing and punctuation."""
    plain = normalised(text)
    words = " ".join(_PUNCTUATION.sub(" ", _APOSTROPHE.sub("", plain)).split())
    return (words if words.isascii() else _NEEDLESS_SPACE.sub("", words)) or plain


def words_of(text: str) -> list[str]:
    """In a script with no spaces, each character stands for a word."""
    return _WORD.findall(normalised(text))


def details(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata without ids and tags, which do not make two cases different."""
    return {key: value for key, value in metadata.items() if str(key).lower() not in _NUMBERING}
