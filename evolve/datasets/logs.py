"""What production logs put in a row: whole requests and responses, and what a user made of them."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evolve.datasets.columns import ANSWERS, CHATS, INPUTS, RECORDED, column_key

_FEEDBACK = re.compile(
    r"(?:user_)?(?:feedback|thumbs?|vote|reaction|rating)(?:_score)?|thumbs_(?:up|down|up_down)"
    r"|(?:is_|was_)?(?:liked|helpful|correct)|user_score|user_explicit_feedback"
)
_DOWN = re.compile(
    r"(?:thumbs?[ _-]?)?down|downvoted?|bad|negative|disliked?|(?:not[ _]|un)helpful|incorrect"
    r"|wrong|false|no|(?:-1|0)(?:\.0)?|\U0001f44e.?"
)
_YES = re.compile(r"true|yes|x|1(?:\.0)?")
_THUMBS = re.compile(r"thumb|vote|down|\U0001f44e")
_COMMENTS = ("comment", "feedback_comment", "user_comment", "feedback_text", "reason")
_LISTS = (*CHATS, "answers", "aliases", "references")
_SERIALISED = re.compile(r'\s*\{\s*"(?:messages|model|choices|role|id)"')


def as_logged(column: str, cell: Any) -> Any:
    """A request as its messages, and a response as what it said. Any other cell stays."""
    value = cell = _listed(column, cell)
    if isinstance(cell, str) and _SERIALISED.match(cell):
        with suppress(ValueError):
            value = json.loads(cell)
    if not isinstance(value, dict):
        return cell
    if column in _LISTS and isinstance(value.get("text"), list):
        # SQuAD keeps the place of each answer beside it.
        return value["text"]
    if column in INPUTS and isinstance(value.get("messages"), list):
        return value["messages"]
    if column in (*RECORDED, *ANSWERS[0]):
        with suppress(KeyError, IndexError, TypeError):
            value = value["choices"][0]["message"]
        if value.get("role") == "assistant" and isinstance(value.get("content"), str):
            return value["content"]
    return cell


def _listed(column: str, cell: Any) -> Any:
    """A list that a CSV file holds as text: in JSON, or as Python prints it, as pandas does."""
    if column in _LISTS and isinstance(cell, str) and re.match(r"""\[?\{'|\[["']""", cell):
        with suppress(ValueError, SyntaxError, RecursionError, TypeError):
            return json.loads(cell) if cell[1] == '"' else ast.literal_eval(cell)
    return cell


def is_feedback(name: str) -> bool:
    return bool(_FEEDBACK.fullmatch(column_key(name)))


def complaint_in(cells: Mapping[str, Any], *, only_thumbs: bool = False) -> str | None:
    """None unless a user turned the row's reply down. Then their comment, which may be empty."""
    named = {column_key(name): cell for name, cell in cells.items()}
    for name in filter(is_feedback, named):
        own = named[name] if isinstance(named[name], dict) else {"value": named[name]}
        vote = next((own[key] for key in ("value", "score", "rating", "thumbs") if key in own), "")
        said = str(vote).strip().lower()
        is_down = (_YES if name == "thumbs_down" else _DOWN).fullmatch(said)
        if is_down and (not only_thumbs or _THUMBS.search(f"{name} {said}")):
            return str(next(filter(None, map((named | own).get, _COMMENTS)), "")).strip()
    return None
