"""The text of a new workspace's settings and cases."""

import json
from pathlib import Path
from typing import Any

from evolve.datasets.split import Split
from evolve.workspace.seeds import seed_lines

_COMMENTS = {
    "audit": "How a reply is scored, and how many calls run at once.",
    "prices": "USD a million tokens. Correct this if the server passes calls on to a paid service.",
    "sampling": "Use your production settings. A reply that runs past max_tokens is wrong.",
    "mutator": "Where changes come from. `frozen: [SECTION]` protects a section of the prompt.",
    "budget": "A run puts at most `rollouts` cases to the model, and spends at most `usd` dollars.",
    "caps": "How long the prompt may grow, in characters.",
}


def seed_files(split: Split) -> dict[Path, str]:
    sides = split._asdict().items()
    return {Path("state/seeds", side, "cases.jsonl"): seed_lines(s) for side, s in sides if s}


def program_text(settings: dict[str, Any], prose: str) -> str:
    """The text of program.md. Values are written as JSON, which is valid YAML for any text."""
    lines = []
    for key, value in settings.items():
        lines += [f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
        if isinstance(value, dict):
            lines += [f"{key}:", *(f"  {_yaml(k)}: {_yaml(v)}" for k, v in value.items())]
        else:
            lines.append(f"{key}: {_yaml(value)}")
    return "\n".join(["---", *lines, "---", "", prose])


def _yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(k)}: {_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    bare = isinstance(value, str) and value.isidentifier() and value.isascii()
    if bare and str(value).lower() not in ("true", "false", "null"):
        return str(value)
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
