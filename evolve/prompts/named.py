"""Several prompts in one policy: the sections of `find` are called `find:role` and so on.

The empty name is that of a policy's only prompt, which has all the sections.
"""

import re
from collections.abc import Mapping

from evolve.common.errors import InputError


def checked_name(name: object, where: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]{0,29}", name, re.ASCII)):
        remedy = "Use up to 30 letters, digits, `_` and `-`."
        raise InputError(where, f"{name!r:.60} cannot be the name of a prompt", remedy)
    return name


def prefixed(name: str, own: Mapping[str, str]) -> dict[str, str]:
    return {f"{name}:{section}" if name else section: text for section, text in own.items()}


def sections_of(name: str, prompt: Mapping[str, str]) -> dict[str, str]:
    """Those of one prompt, by their own names."""
    prefix = f"{name}:" * bool(name)
    return {s.removeprefix(prefix): text for s, text in prompt.items() if s.startswith(prefix)}


def replacing(name: str, own: Mapping[str, str], prompt: Mapping[str, str]) -> dict[str, str]:
    """All the prompts, with these as the sections of one."""
    if list(sections_of(name, prompt).items()) == list(own.items()):
        return dict(prompt)
    old = prefixed(name, sections_of(name, prompt))
    return {s: text for s, text in prompt.items() if s not in old} | prefixed(name, own)
