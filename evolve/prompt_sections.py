"""Splits a system prompt into named sections. Joined by blank lines, they are the prompt again."""

import re
from dataclasses import dataclass

from pydantic import ValidationError

from evolve.policy import Mutation

NAME_WORDS = 4
MOST_SECTIONS = 40

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_HEADING = re.compile(r"#{1,6}[ \t]+(\S.*)|<([A-Za-z][\w-]*)(?: [^>]*)?>\s*")


@dataclass
class _Block:
    title: str | None
    text: str


def split_prompt(prompt: str, longest: int) -> dict[str, str]:
    """A section for each Markdown heading or opening tag; with none, for each paragraph.

    Code fences stay whole. A section over `longest` characters goes on in another.
    """
    blocks = _blocks(prompt)
    by_title = any(block.title for block in blocks)
    # Hundreds of tiny sections would be of no use to a mutator, so short ones are joined.
    starts = sum(bool(block.title) or not by_title for block in blocks)
    shortest = len(prompt) // MOST_SECTIONS if starts > MOST_SECTIONS else 0
    sections: dict[str, str] = {}
    name = title = ""
    for block in blocks:
        text = sections.get(name, "")
        begins = (block.title or not by_title) and len(text) >= shortest
        if not name or begins or len(text) + len(block.text) > longest:
            title = block.title or (title or "intro" if by_title else block.text)
            name, text = _free_name(title, sections), ""
        sections[name] = text + block.text
    return {name: text.rstrip() for name, text in sections.items()}


def _blocks(prompt: str) -> list[_Block]:
    """Paragraphs, each with the blank lines after it."""
    blocks: list[_Block] = []
    fence, after_blank = "", True
    for line in re.findall(r".*\n|.+", prompt):
        heading = None if fence else _HEADING.fullmatch(line.rstrip())
        if heading and heading[2] and not after_blank:
            heading = None
        if line.strip() and not fence and (heading or after_blank):
            blocks.append(_Block(heading and (heading[1] or heading[2]), ""))
        if blocks:
            blocks[-1].text += line
        if mark := _FENCE.match(line):
            if not fence:
                fence = mark[1]
            elif line.strip().startswith(fence) and line.strip() == mark[1]:
                fence = ""
        after_blank = not line.strip()
    return blocks


def _free_name(title: str, taken: dict[str, str]) -> str:
    stem = "_".join(re.findall(r"[^\W_]+", title.lower())[:NAME_WORDS])[:48] or "section"
    try:
        Mutation(surface="prompt", section=stem, value=None, hypothesis="It may be changed.")
    except ValidationError:  # a name such as `budget` is kept for measurement settings
        stem += "_notes"
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name
