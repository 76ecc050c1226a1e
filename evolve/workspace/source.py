"""Keeps the user's prompt file and the policy in sync, in both directions."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import parse_json, read_text, save_as_an_editor_would, write_atomically
from evolve.common.schema import Strict, parse
from evolve.policy import Policy, load_policy
from evolve.policy.store import surface_file, write_section
from evolve.prompts.chat_files import YAML_SUFFIXES, as_saved, as_text, is_chat, messages_of
from evolve.prompts.sections import Outline
from evolve.workspace.layout import Layout

LONGEST_SECTION = 4_000
MAX_SOURCE_BYTES = 8_000_000
PROMPT_HEADER = "# The system prompt. Each change sets one section.\n"


class Source(Strict):
    """`state/source.json`: the prompt file's path from the workspace, and its text at the last
    sync.
    """

    format: Literal[1] = 1
    path: str | None
    text: str
    spans: dict[str, tuple[int, int]]

    @property
    def outline(self) -> Outline:
        return Outline(self.text, self.spans)


@dataclass(frozen=True)
class PromptFileEdit:
    """An edit of the prompt file, merged into the prompt. `overruled` sections changed in both."""

    path: Path
    file: Outline
    prompt: dict[str, str]
    overruled: list[str]

    @property
    def in_words(self) -> str:
        lost = f" It replaces the tuned text of: {', '.join(self.overruled)}." * bool(
            self.overruled
        )
        return f"{self.path} has been edited, and the edit is picked up.{lost}"


def load_source(layout: Layout) -> Source | None:
    if not (path := layout.source).exists():
        return None
    return parse(Source, parse_json(read_text(path, MAX_SOURCE_BYTES), path), path)


def save_source(layout: Layout, file: Path | None, outline: Outline) -> None:
    path = os.path.relpath(file.absolute(), layout.root.resolve()) if file else None
    source = Source(path=path, text=outline.text, spans=outline.spans)
    write_atomically(layout.source, json.dumps(source.model_dump(), indent=1) + "\n")


def spacing_of(layout: Layout) -> Outline:
    """The layout of the prompt file. With no such file, sections are a blank line apart."""
    return source.outline if (source := load_source(layout)) else Outline("", {})


def read_prompt(path: Path) -> str:
    """With its byte-order mark and its own line ends. Chat messages become one text."""
    return as_text(read_text(path, exactly=True), path)


def in_the_files_form(layout: Layout, text: str) -> str:
    """A file of chat messages gets them back, even if a shell has just emptied it."""
    if not (path := source_file(layout)):
        return text
    content = read_text(path, exactly=True) if path.is_file() else ""
    if not content.strip() and path.suffix.lower() in (".json", *YAML_SUFFIXES):
        is_json = path.suffix.lower() == ".json"
        content = (
            '[\n  {"role": "system", "content": ""}\n]'
            if is_json
            else "- role: system\n  content: ''"
        )
    return as_saved(text, content, path)


def pending_edit(layout: Layout, policy: Policy) -> PromptFileEdit | None:
    """The edit of the prompt file since the last sync, if any.

    A file that is gone, or that a shell has emptied for `export > FILE`, holds no edit.
    """
    if not (source := load_source(layout)) or not (path := _file_of(layout, source)):
        return None
    if not path.is_file() or (text := read_prompt(path)) == source.text or not text.strip():
        return None
    if is_chat(read_text(path), path) and messages_of(text) == messages_of(source.text):
        return None
    base, tuned = source.outline, policy.prompt
    # If the champion was pasted into the file, that is the base of the three-way merge.
    copied = [t for n, t in tuned.items() if t != base.sections.get(n) and t not in source.text]
    if copied and all(each in text.replace("\r\n", "\n") for each in copied):
        base = base.holding(tuned)
    file, was = base.edited(text, LONGEST_SECTION, tuned), base.sections
    merged = {
        name: tuned[name] if was.get(name) == value else value
        for name, value in file.sections.items()
        if was.get(name) != value or name in tuned
    }
    merged |= {n: t for n, t in tuned.items() if n not in was and t not in merged.values()}
    overruled = [n for n, t in tuned.items() if n in was and t not in (was[n], merged.get(n))]
    return PromptFileEdit(path, file, merged, overruled)


def pick_up(layout: Layout) -> PromptFileEdit | None:
    """Bring an edit of the file into the live policy. The caller holds the workspace's lock."""
    if edit := pending_edit(layout, load_policy(layout.policies)):
        write_prompt(layout, edit.prompt)
        save_source(layout, edit.path, edit.file)
    return edit


def write_prompt(layout: Layout, sections: dict[str, str]) -> None:
    """Comments in the policy's file stay, unless its sections have changed their order."""
    present, target = load_policy(layout.policies).prompt, Policy(prompt=sections)
    path = surface_file(layout.policies, "prompt")
    if not path.exists():
        write_atomically(path, PROMPT_HEADER)
    if [n for n in present if n in sections] != [n for n in sections if n in present]:
        lines = (f"{json.dumps(name)}: {json.dumps(text)}\n" for name, text in sections.items())
        write_atomically(path, PROMPT_HEADER + "".join(lines))
    elif changed := [n for n in {**present, **sections} if present.get(n) != sections.get(n)]:
        write_section(layout.policies, target, "prompt", *changed)


def write_back(layout: Layout, *, merge: bool, best: Policy | None = None) -> tuple[Path, bool]:
    """Put the champion in the file. Gives its path, and whether it has changed.

    A `best` policy that is written in its place becomes the user's own edit of the file.
    """
    if not (source := load_source(layout)) or not (path := _file_of(layout, source)):
        cause = "this workspace was not made from a prompt file"
        raise InputError("--write", cause, "Use `evolve export > FILE`.")
    if not path.is_file():
        remedy = f"Put it back, correct `path` in {layout.source}, or use `evolve export > FILE`."
        raise InputError(path, "the prompt file is gone", remedy)
    policy, before = best or load_policy(layout.policies), read_text(path, exactly=True)
    edit = edit_to_export(layout, policy, merge=merge)
    champion = edit.file.holding(edit.prompt) if edit else source.outline.holding(policy.prompt)
    if (after := in_the_files_form(layout, champion.text)) != before:
        save_as_an_editor_would(path, after)
    if edit and not best:
        write_prompt(layout, edit.prompt)
    if not best:
        save_source(layout, path, champion)
    return path, after != before


def edit_to_export(layout: Layout, policy: Policy, *, merge: bool) -> PromptFileEdit | None:
    """The pending edit. Raises if it would ship untested beside tuned text, or in its place."""
    edit, source = pending_edit(layout, policy), load_source(layout)
    if not edit or not source or list(edit.prompt.values()) == list(policy.prompt.values()):
        return edit
    if edit.overruled:
        raise EvolveError(
            f"You have edited {edit.path} where it was also tuned: {', '.join(edit.overruled)}. "
            "Nothing was exported. Undo your edit to get the tuned text, or use `evolve run` to go "
            "on from your own."
        )
    if not merge and policy.prompt != source.outline.sections:
        raise EvolveError(
            f"{edit.path} has been edited since evolve read it, so nothing was exported. `evolve "
            "run` goes on from both your edit and the tuned prompt. To export both without "
            "measuring them together, add `--merge`."
        )
    return edit


def source_file(layout: Layout) -> Path | None:
    return _file_of(layout, source) if (source := load_source(layout)) else None


def _file_of(layout: Layout, source: Source) -> Path | None:
    """A link is not resolved, so that it is followed wherever it points today."""
    return Path(os.path.normpath(layout.root.resolve() / source.path)) if source.path else None
