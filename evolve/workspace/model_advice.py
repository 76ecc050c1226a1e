"""What is known offline about a contract's models: which are shut down, and what they ignore."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from evolve.models.servers import server_of
from evolve.workspace.contract import Contract, Sampling
from evolve.workspace.kinds.command import CommandAudit

# Inspect gives these dates only in the comments of its model data.
_NOTICE = re.compile(r"((?:^ *#.*\n)+) *([\w.-]+):$", re.MULTILINE)
_END = re.compile(r"(?:retire[sd]|shuts? down)\b.{0,60}?(\d{4}-\d\d-\d\d)", re.IGNORECASE)
_SUCCESSOR = re.compile(r"recommends ([\w.-]*\w)")
_DATA_FILES = {"openai": "openai.yml", "anthropic": "anthropic.yml", "google": "gdm.yml"}
# OpenAI's models that reason whatever their `reasoning_effort`.
_ALWAYS_REASONS = re.compile(r"o\d|gpt-5(?!\.)|gpt-6(\.\d+)?-astra|gpt-6\.\d+-sol")


def model_warnings(contract: Contract, today: date | None = None) -> Iterator[str]:
    for role, model in contract.called_models.items():
        if notice := retirement(model):
            day, successor = notice
            tense = "was" if day <= (today or date.today()) else "will be"
            advice = f" Its provider recommends `{successor}`." if successor else ""
            yield f"The {role} model, `{model}`, {tense} shut down on {day}, says Inspect.{advice}"
        if ignored := ignored_settings(model, contract.sampling.get(role, Sampling())):
            names = " and ".join(f"`sampling.{role}.{name}`" for name in ignored)
            yield f"`{model}` is never sent {names}, so it uses its own default."


def prompt_warnings(contract: Contract, has_prompt: bool) -> Iterator[str]:
    audit = contract.audit
    is_geode = isinstance(audit, CommandAudit) and audit.env.get("prompt") == "GEODE_WRAPPER"
    if is_geode and not has_prompt and "prompt" in contract.mutator.surfaces:
        yield (
            "The prompt is empty, and GEODE's wrapper replaces its base prompt, so the first "
            "change would delete that. Start from GEODE's own text, as docs/command.md shows."
        )


def retirement(model: str) -> tuple[date, str] | None:
    """When the provider's own API stops serving it, and what it recommends instead."""
    provider, _, name = model.partition("/")
    known = _retirements(provider)
    return known.get(name) or known.get(re.sub(r"-(latest|\d{8}|\d{4}-\d\d-\d\d)$", "", name))


def ignored_settings(model: str, sampling: Sampling) -> list[str]:
    """Those that Inspect's provider leaves out of its requests."""
    provider, name = model.partition("/")[0], model.rpartition("/")[2]
    effort = sampling.reasoning_effort
    provider = "" if server_of(model) else provider
    dropped = provider == "anthropic" or (provider == "openai" and _reasons(name, effort))
    return [
        key for key in ("temperature", "top_p") if dropped and getattr(sampling, key) is not None
    ]


def _reasons(name: str, effort: str | None) -> bool:
    if _ALWAYS_REASONS.match(name):
        return True
    numbered = re.match(r"gpt-(\d+)(?:\.(\d+))?", name)
    version = (int(numbered[1]), int(numbered[2] or 0)) if numbered else (0, 0)
    return version >= (5, 5) if effort is None else version >= (5, 0) and effort != "none"


@cache
def _retirements(provider: str) -> dict[str, tuple[date, str]]:
    """Read without importing Inspect, which takes seconds."""
    spec = find_spec("inspect_ai")
    if provider not in _DATA_FILES or spec is None or spec.origin is None:
        return {}
    file = Path(spec.origin).parent / "model" / "_model_data" / _DATA_FILES[provider]
    found = {}
    for comment, name in _NOTICE.findall(file.read_text("utf-8") if file.is_file() else ""):
        words = " ".join(comment.replace("#", " ").split())
        if end := _END.search(words):
            successor = _SUCCESSOR.search(words)
            found[name] = date.fromisoformat(end[1]), successor[1] if successor else ""
    return found
