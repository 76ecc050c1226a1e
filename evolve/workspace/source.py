"""Keeps the user's prompt file and the policy in sync, in both directions."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import parse_json, read_text, save_as_an_editor_would, write_atomically
from evolve.common.schema import Strict, parse
from evolve.policy import Policy, load_policy
from evolve.policy.store import surface_file, write_section
from evolve.prompts.chat_files import YAML_SUFFIXES, as_saved, as_text, is_chat, messages_of
from evolve.prompts.named import prefixed, replacing, sections_of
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
    """Edits of prompt files, merged into the prompt. `overruled` sections changed in both.

    `files` has each edited one by the name of its prompt.
    """

    files: dict[str, tuple[Path, Outline]]
    prompt: dict[str, str]
    overruled: list[str]

    @property
    def path(self) -> str:
        return " and ".join(str(path) for path, _ in self.files.values())

    @property
    def in_words(self) -> str:
        lost = f" It replaces the tuned text of: {', '.join(self.overruled)}." * bool(
            self.overruled
        )
        return f"{self.path} has been edited, and the edit is picked up.{lost}"


def load_source(layout: Layout, name: str = "") -> Source | None:
    if not (path := layout.source_of(name)).exists():
        return None
    return parse(Source, parse_json(read_text(path, MAX_SOURCE_BYTES), path), path)


def save_source(layout: Layout, file: Path | None, outline: Outline, name: str = "") -> None:
    path = os.path.relpath(file.absolute(), layout.root.resolve()) if file else None
    source = Source(path=path, text=outline.text, spans=outline.spans)
    write_atomically(layout.source_of(name), json.dumps(source.model_dump(), indent=1) + "\n")


def spacing_of(layout: Layout, name: str = "", edit: PromptFileEdit | None = None) -> Outline:
    """The layout of the prompt file. With no such file, sections are a blank line apart."""
    if edit and name in edit.files:
        return edit.files[name][1]
    return source.outline if (source := load_source(layout, name)) else Outline("", {})


def read_prompt(path: Path) -> str:
    """With its byte-order mark and its own line ends. Chat messages become one text."""
    return as_text(read_text(path, exactly=True), path)


def in_the_files_form(layout: Layout, text: str, name: str = "") -> str:
    """A file of chat messages gets them back, even if a shell has just emptied it."""
    if not (path := source_file(layout, name)):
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
    """The edits of the prompt files since the last sync, if any."""
    whole = PromptFileEdit({}, dict(policy.prompt), [])
    for name in layout.prompts:
        if own := _edit_of(layout, name, sections_of(name, policy.prompt)):
            overruled = [*whole.overruled, *prefixed(name, dict.fromkeys(own.overruled, ""))]
            prompt = replacing(name, own.prompt, whole.prompt)
            whole = PromptFileEdit(whole.files | own.files, prompt, overruled)
    return whole if whole.files else None


def _edit_of(layout: Layout, prompt: str, tuned: dict[str, str]) -> PromptFileEdit | None:
    """A file that is gone, or that a shell has emptied for `export > FILE`, holds no edit."""
    if not (source := load_source(layout, prompt)) or not (path := _file_of(layout, source)):
        return None
    if not path.is_file() or (text := read_prompt(path)) == source.text or not text.strip():
        return None
    if is_chat(read_text(path), path) and messages_of(text) == messages_of(source.text):
        return None
    base = source.outline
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
    return PromptFileEdit({prompt: (path, file)}, merged, overruled)


def pick_up(layout: Layout) -> PromptFileEdit | None:
    """Bring an edit of the file into the live policy. The caller holds the workspace's lock."""
    if edit := pending_edit(layout, load_policy(layout.policies)):
        write_prompt(layout, edit.prompt)
        for name, (path, file) in edit.files.items():
            save_source(layout, path, file, name)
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


def write_back(
    layout: Layout, names: Sequence[str], *, merge: bool, best: Policy | None = None
) -> dict[Path, bool]:
    """Put these prompts of the champion in their files. Gives whether each file has changed.

    A `best` policy that is written in its place becomes the user's own edit of the file.
    """
    paths = {name: _file_to_write(layout, name) for name in names}
    policy, changed = best or load_policy(layout.policies), {}
    edit = edit_to_export(layout, policy, merge=merge)
    for name, path in paths.items():
        own = sections_of(name, edit.prompt if edit else policy.prompt)
        champion = spacing_of(layout, name, edit).holding(own)
        after = in_the_files_form(layout, champion.text, name)
        changed[path] = after != read_text(path, exactly=True)
        if changed[path]:
            save_as_an_editor_would(path, after)
        if edit and not best:
            write_prompt(layout, replacing(name, own, load_policy(layout.policies).prompt))
        if not best:
            save_source(layout, path, champion, name)
    return changed


def _file_to_write(layout: Layout, name: str) -> Path:
    if not (path := source_file(layout, name)):
        cause = "this workspace was not made from a prompt file"
        raise InputError("--write", cause, "Use `evolve export > FILE`.")
    if not path.is_file():
        where = layout.source_of(name)
        remedy = f"Put it back, correct `path` in {where}, or use `evolve export > FILE`."
        raise InputError(path, "the prompt file is gone", remedy)
    return path


def edit_to_export(layout: Layout, policy: Policy, *, merge: bool) -> PromptFileEdit | None:
    """The pending edit. Raises if it would ship untested beside tuned text, or in its place."""
    edit = pending_edit(layout, policy)
    if not edit or list(edit.prompt.values()) == list(policy.prompt.values()):
        return edit
    if edit.overruled:
        raise EvolveError(
            f"You have edited {edit.path} where it was also tuned: {', '.join(edit.overruled)}. "
            "Nothing was exported. Undo your edit to get the tuned text, or use `evolve run` to go "
            "on from your own."
        )
    is_tuned = any(
        sections_of(n, policy.prompt) != spacing_of(layout, n).sections for n in layout.prompts
    )
    if is_tuned and not merge:
        raise EvolveError(
            f"{edit.path} has been edited since evolve read it, so nothing was exported. `evolve "
            "run` goes on from both your edit and the tuned prompt. To export both without "
            "measuring them together, add `--merge`."
        )
    return edit


def source_file(layout: Layout, name: str = "") -> Path | None:
    return _file_of(layout, source) if (source := load_source(layout, name)) else None


def _file_of(layout: Layout, source: Source) -> Path | None:
    """A link is not resolved, so that it is followed wherever it points today."""
    return Path(os.path.normpath(layout.root.resolve() / source.path)) if source.path else None
