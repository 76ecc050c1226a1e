"""What the runtime says to models."""

import re
from functools import cache
from importlib.resources import files


@cache
def prompt(name: str) -> str:
    return files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8").strip()


@cache
def sections(name: str) -> dict[str, str]:
    """The texts of a file by their `## heading`, each on one line."""
    _, *parts = re.split(r"^## (\w+)\n", prompt(name), flags=re.MULTILINE)
    return {key: " ".join(text.split()) for key, text in zip(parts[::2], parts[1::2], strict=True)}


def phrase(name: str) -> str:
    return sections("phrases")[name]
