"""Parses the mutations in a model's reply. A malformed one is returned as `Unusable`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from evolve.common.errors import InputError
from evolve.common.schema import parse
from evolve.datasets.rows import plain
from evolve.datasets.seed import likeness
from evolve.models.reasoning import MOST_FAILED_TRIES, without_reasoning
from evolve.mutators.base import NOTHING_TO_ADD, Unusable
from evolve.policy import Mutation, Policy

# The texts of the example in `llm.md`.
ECHOES = ("a_short_name", "the new text")

_LANDMARK = re.compile(r"""[{\[]|["']surface["']\s*:""")
_NOTHING = re.compile(r'"mutations"\s*:\s*\[\s*\]|\A(?:```\w*)?\s*\[\s*\]\s*(?:```)?\Z')


def read_reply(text: str, champion: Policy | None = None) -> list[Mutation | Unusable]:
    """Prose, a code fence or reasoning may stand around the JSON.

    A rewrite of the whole prompt comes last, which makes it a rival of the other changes.
    """
    said, sections = without_reasoning(text), dict[str, str]()
    found = [
        item if isinstance(item, Unusable) else _mutation(item, champion or Policy(), sections)
        for item in _items(said)
    ]
    found.sort(key=lambda each: isinstance(each, Mutation) and each.is_whole)
    if not found and _NOTHING.search(said):
        return [NOTHING_TO_ADD]
    nothing = "The reply holds no mutation." if text.strip() else "The reply is empty."
    return found or [Unusable(text, nothing)]


def _items(text: str) -> Iterator[object]:
    for mark, value in _landmarks(text):
        if mark[0] in "{[":
            yield from _mutations_in(value)
        else:
            yield Unusable(text[mark.start() :][:2_000], "A mutation is not valid JSON.")


def _landmarks(text: str) -> Iterator[tuple[re.Match[str], object]]:
    decoder, end, failures = json.JSONDecoder(strict=False), 0, 0
    while failures < MOST_FAILED_TRIES and (mark := _LANDMARK.search(text, end)):
        value, end = None, mark.end()
        try:
            value, end = decoder.raw_decode(text, mark.start()) if mark[0] in "{[" else (None, end)
        except (ValueError, RecursionError):
            failures += 1
        yield mark, value


def _mutations_in(value: object) -> list[object]:
    if isinstance(value, dict):
        return (
            [value] if "surface" in value else [m for v in value.values() for m in _mutations_in(v)]
        )
    listed = value if isinstance(value, list) else []
    return listed if any(isinstance(item, dict) and "surface" in item for item in listed) else []


def _mutation(item: Any, champion: Policy, sections: dict[str, str]) -> Mutation | Unusable:
    """New sections for one fault become rivals, by taking the name that `sections` has for it."""
    item, passage, fault = plain(item), None, ""
    written = json.dumps(item, ensure_ascii=False)
    if isinstance(item, dict):
        passage, evidence = item.pop("replaces", None), item.get("evidence") or ""
        fault = likeness(str(item.pop("fault", None) or ""))
        item["evidence"] = "; ".join(map(str, evidence)) if isinstance(evidence, list) else evidence
    try:
        mutation = parse(Mutation, item, "mutation")
    except InputError as error:
        return Unusable(written, str(error))
    if mutation.section in ECHOES or likeness(str(mutation.value)) in ECHOES:
        return Unusable(written, "This is the example in the instructions, and no proposal.")
    present, new = champion.get(mutation.surface, mutation.section), mutation.value or ""
    if fault and mutation.surface == "prompt" and present is None:
        section = sections.setdefault(fault, mutation.section)
        mutation = Mutation.model_validate(mutation.model_dump() | {"section": section})
    if not passage:
        return mutation
    present = "\n\n".join(present.values()) if isinstance(present, dict) else present
    texts = isinstance(present, str) and isinstance(passage, str)
    if not texts or not isinstance(new, str) or present.count(passage) != 1:
        return Unusable(written, f"`replaces` must stand exactly once in {mutation.label}.")
    edited = present.replace(passage, new).rstrip()
    if mutation.is_whole and not edited.strip():
        return Unusable(written, "The prompt would be empty.")
    return Mutation.model_validate(mutation.model_dump() | {"value": edited or None})
