"""Finds the commands and keys that a sentence has between backticks."""

import re

# A sentence may quote a user or a model, so only harmless characters make a span.
_SPAN = re.compile(r"`([\w .,:/={}\[\]-]+)`")


def code_spans(text: str) -> list[tuple[str, bool]]:
    """The parts of the text, and whether each is code."""
    return [(part, at % 2 == 1) for at, part in enumerate(_SPAN.split(text)) if part]
