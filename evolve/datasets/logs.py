"""What production logs put in a row: whole requests and responses, and what a user made of them."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evolve.datasets.columns import ANSWERS, INPUTS, RECORDED, column_key

_FEEDBACK = re.compile(
    r"(?:user_)?(?:feedback|thumbs?|vote|reaction|rating)(?:_score)?|thumbs_up(?:_down)?|liked"
    r"|user_score|user_explicit_feedback"
)
_DOWN = re.compile(
    r"(?:thumbs?[ _-]?)?down|downvote|bad|negative|dislike|false|no|-1|0(?:\.0)?|\U0001f44e"
)
_COMMENTS = ("comment", "feedback_comment", "user_comment", "feedback_text", "reason")
_SERIALISED = re.compile(r'\s*\{\s*"(?:messages|model|choices|role|id)"')


def as_logged(column: str, cell: Any) -> Any:
    """A request as its messages, and a response as what it said. Any other cell stays."""
    value = cell
    if isinstance(cell, str) and _SERIALISED.match(cell):
        with suppress(ValueError):
            value = json.loads(cell)
    if not isinstance(value, dict):
        return cell
    if column in INPUTS and isinstance(value.get("messages"), list):
        return value["messages"]
    if column in (*RECORDED, *ANSWERS[0]):
        with suppress(KeyError, IndexError, TypeError):
            value = value["choices"][0]["message"]
        if value.get("role") == "assistant" and isinstance(value.get("content"), str):
            return value["content"]
    return cell


def is_feedback(name: str) -> bool:
    return bool(_FEEDBACK.fullmatch(column_key(name)))


def complaint_in(cells: Mapping[str, Any]) -> str | None:
    """None unless a user turned the row's reply down. Then their comment, which may be empty."""
    named = {column_key(name): cell for name, cell in cells.items()}
    for given in (cell for name, cell in named.items() if is_feedback(name)):
        own = given if isinstance(given, dict) else {"value": given}
        vote = next((own[key] for key in ("value", "score", "rating", "thumbs") if key in own), "")
        if _DOWN.fullmatch(str(vote).strip().lower()):
            return str(next(filter(None, map((named | own).get, _COMMENTS)), "")).strip()
    return None
