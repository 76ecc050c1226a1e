"""Splits a prompt into named sections, and puts them together again with its own spacing."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate, pairwise

from pydantic import ValidationError

from evolve.agent import DEMO, LAST_TURN
from evolve.common.files import digest
from evolve.policy import Mutation

NAME_WORDS = 4
MOST_SECTIONS = 40

FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(?=[\w#\"'])(.*?)^---[ \t]*(?=\r?$)", re.DOTALL | re.M)
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_HEADING = re.compile(r"#{1,6}[ \t]+(\S.*)|<([A-Za-z][\w-]*)(?: [^>]*)?>\s*")
_STANDS_ALONE = re.compile(f"{DEMO.pattern}|{LAST_TURN.pattern}", re.MULTILINE)
_LINE = re.compile(r".*\n|.+")

Span = tuple[int, int]


@dataclass(frozen=True)
class Outline:
    """A text as it was saved, and where each of its sections stands in it."""

    text: str
    spans: dict[str, Span]

    @cached_property
    def sections(self) -> dict[str, str]:
        return {name: _lf(self.text[start:end]) for name, (start, end) in self.spans.items()}

    def holding(self, sections: Mapping[str, str]) -> "Outline":
        """The text with these sections. All that they have in common keeps its bytes."""
        newline = "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"
        places, names = list(self.spans.values()), list(self.spans)
        gaps = {(a, b): self.text[self.spans[a][1] : self.spans[b][0]] for a, b in pairwise(names)}
        parts, spans, last = [self.text[: places[0][0]] if places else ""], dict[str, Span](), ""
        end = len(parts[0])
        for name, value in sections.items():
            if not value:
                continue
            same = self.sections.get(name) == value
            own = self.text[slice(*self.spans[name])] if same else value.replace("\n", newline)
            gap = gaps.get((last, name), 2 * newline) if spans else ""
            spans[name], last = (end + len(gap), end := end + len(gap) + len(own)), name
            parts += (gap, own)
        return Outline("".join([*parts, self.text[places[-1][1] :] if places else ""]), spans)

    def edited(self, text: str, longest: int, taken: Collection[str] = ()) -> "Outline":
        """The outline of a later version. What is still there keeps its name."""
        starts = _moved([start for start, _ in self.spans.values()], self.text, text)
        bounds = pairwise([_first_character(text), *starts[1:], len(text)])
        spans: dict[str, Span] = {}
        for (name, was), (start, end) in zip(self.sections.items(), bounds, strict=False):
            found = list(_pieces(text, start, end, longest))
            whole = (found[0][1][0], found[-1][1][1]) if found else (0, 0)
            pieces = [(name, whole)] if found and _lf(text[slice(*whole)]) == was else found
            words = set(was.split())
            shared = [len(words & set(text[slice(*span)].split())) for _, span in pieces]
            for at, (title, span) in enumerate(pieces):
                heir = at == shared.index(max(shared))
                spans[name if heir else free_name(title, {*spans, *self.spans, *taken})] = span
        return Outline(text, spans) if self.spans else outline_of(text, longest)


def outline_of(prompt: str, longest: int) -> Outline:
    """A section for each Markdown heading or opening tag; with none, for each paragraph.

    Code fences stay whole. A section over `longest` characters goes on in another.
    """
    spans: dict[str, Span] = {}
    for title, span in _pieces(prompt, _first_character(prompt), len(prompt), longest):
        spans[free_name(title, spans)] = span
    return Outline(prompt, spans)


def split_prompt(prompt: str, longest: int) -> dict[str, str]:
    return outline_of(prompt, longest).sections


def demo_name(demo: str) -> str:
    return f"demo_{digest(demo)[:8]}"


def _lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _first_character(text: str) -> int:
    return int(text.startswith("\ufeff"))


def _moved(places: list[int], old: str, new: str) -> list[int]:
    """Where each line that started at one of these places starts now."""
    before, after = _LINE.findall(old), _LINE.findall(new)
    old_starts, new_starts = (list(accumulate(map(len, x), initial=0)) for x in (before, after))
    matcher = SequenceMatcher(None, list(map(str.rstrip, before)), list(map(str.rstrip, after)))
    moved = {}
    for _, first, last, new_first, new_last in matcher.get_opcodes():
        for line in range(first, last):
            moved[old_starts[line]] = new_starts[min(new_first + line - first, new_last)]
    return [moved.get(place, 0) for place in places]


def _pieces(text: str, start: int, end: int, longest: int) -> Iterator[tuple[str, Span]]:
    """Titles and spans. Front matter, each demo and the last turn stand alone."""
    if start == _first_character(text) and (front := FRONT_MATTER.match(text, start, end)):
        yield "front matter", front.span()
        start = front.end()
    for block in _STANDS_ALONE.finditer(text, start, end):
        yield from _prose(text[start : block.start()], start, longest)
        yield demo_name(_lf(block[0])) if DEMO.match(block[0]) else "last turn", block.span()
        start = block.end()
    yield from _prose(text[start:end], start, longest)


def _prose(text: str, offset: int, longest: int) -> Iterator[tuple[str, Span]]:
    blocks = _blocks(text)
    by_title = any(title for title, _ in blocks)
    # Hundreds of tiny sections would be of no use to a mutator, so short ones are joined.
    count = sum(bool(title) or not by_title for title, _ in blocks)
    shortest = len(text) // MOST_SECTIONS if count > MOST_SECTIONS else 0
    begun: list[tuple[str, int]] = []
    for (title, start), (_, end) in pairwise([*blocks, (None, len(text))]):
        last, since = begun[-1] if begun else ("intro", 0)
        begins = (title or not by_title) and start - since >= shortest
        if not begun or begins or end - since > longest:
            begun.append((title or (last if by_title else text[start:end]), start))
    for (title, start), (_, end) in pairwise([*begun, ("", len(text))]):
        yield title, (offset + start, offset + start + len(text[start:end].rstrip()))


def _blocks(text: str) -> list[tuple[str | None, int]]:
    """The heading, if any, and the start of each paragraph."""
    blocks: list[tuple[str | None, int]] = []
    fence, after_blank = "", True
    for found in _LINE.finditer(text):
        line = found[0]
        heading = None if fence else _HEADING.fullmatch(line.rstrip())
        if heading and heading[2] and not after_blank:
            heading = None
        if line.strip() and not fence and (heading or after_blank):
            blocks.append((heading and (heading[1] or heading[2]), found.start()))
        if mark := _FENCE.match(line):
            if not fence:
                fence = mark[1]
            elif line.strip().startswith(fence) and line.strip() == mark[1]:
                fence = ""
        after_blank = not line.strip()
    return blocks


def free_name(title: str, taken: Collection[str]) -> str:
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
