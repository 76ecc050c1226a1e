"""The policy as YAML files, one for each surface. Edits keep comments and order."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import parse_yaml, read_text, visible_files, write_atomically
from evolve.common.schema import parse, suggest
from evolve.policy.surfaces import SURFACES, WHOLE, Policy, Surface, section_path


def surface_file(folder: Path, surface: Surface) -> Path:
    return folder / f"{surface}.yaml"


def load_policy(folder: Path) -> Policy:
    """The policy in a `state/policies` folder. A missing file is an empty surface."""
    names = [f"{surface}.yaml" for surface in SURFACES]
    for path in visible_files(folder):
        if path.suffix.lower() in (".yaml", ".yml", ".json") and path.name not in names:
            raise InputError(
                path, "no part of a policy has this file name", suggest(path.name, names)
            )
    data: dict[Surface, Any] = {}
    for surface in SURFACES:
        if (path := surface_file(folder, surface)).exists():
            data |= _parse(surface, read_text(path), path).data()
    return Policy.model_validate(data)


def parse_surface(surface: Surface, content: object, where: Path) -> Policy:
    """A policy that holds this surface alone."""
    try:
        return parse(Policy, {surface: content}, where)
    except InputError as error:
        key = error.key.removeprefix(surface).lstrip(".").removesuffix(".[key]")
        raise InputError(where, error.cause, error.remedy, key) from None


def write_section(folder: Path, target: Policy, surface: Surface, *sections: str) -> None:
    """Make some sections of one file match `target`, all or none, and touch nothing else."""
    path = surface_file(folder, surface)
    text = read_text(path) if path.exists() else ""
    order = list(target.prompt) if surface == "prompt" else []
    present = _parse(surface, text, path)
    if whole := WHOLE in sections:
        old, new = present.prompt, target.prompt
        sections = tuple(name for name in old | new if old.get(name) != new.get(name))
    values = {name: target.get(surface, name) for name in sections}
    expected = present.with_sections(*((surface, *v) for v in values.items()))
    # Block style reads best but cannot hold every text, so the result is read back first.
    for style in (_readable, _quoted):
        styled = {name: style(value) for name, value in values.items()}
        edited = _edit(text, surface, styled, order, reorder=whole)
        try:
            faithful = _parse(surface, edited, path).data() == expected.data()
        except InputError:
            continue
        if faithful:
            windows = path.exists() and b"\r\n" in path.read_bytes()
            write_atomically(path, edited.replace("\n", "\r\n") if windows else edited)
            return
    raise EvolveError(
        f"{path}: `{', '.join(sections)}` cannot be changed without changing another section. "
        "Write out the YAML anchors and aliases in this file, then run again."
    )


def _parse(surface: Surface, text: str, where: Path) -> Policy:
    content = parse_yaml(text, where, scalars_as_text=True)
    return parse_surface(surface, {} if content is None else content, where)


def _edit(
    text: str, surface: Surface, values: dict[str, Any], order: list[str], reorder: bool
) -> str:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1 << 20
    yaml.indent(mapping=2, sequence=4, offset=2)
    document, header = yaml.load(text), ""
    if not document:  # ruamel drops the comments of a file that holds nothing else
        document = CommentedMap()
        header = "".join(f"{line}\n" for line in text.splitlines() if line.startswith("#"))
    # In their final order, so that each new section finds those before it in place.
    for name in sorted(values, key=lambda name: order.index(name) if name in order else -1):
        _set(document, section_path(surface, name), values[name], order)
    for name in order if reorder else ():
        document.move_to_end(_as_written(document, name))
    if not document:
        return "".join(f"{line}\n" for line in text.splitlines() if line.startswith("#"))
    out = io.StringIO()
    yaml.dump(document, out)
    return header + out.getvalue()


def _set(document: CommentedMap, keys: list[str], value: Any, order: list[str]) -> None:
    *parents, key = keys
    holder = document
    for parent in parents:
        holder = holder.setdefault(_as_written(holder, parent), CommentedMap())
    key = _as_written(holder, key)
    if value is None:
        _remove(holder, key)
        if parents and not holder:
            _remove(document, _as_written(document, parents[0]))
    elif key in holder or key not in order:
        holder[key] = value
    else:
        holder.insert(order.index(key), key, value)


def _as_written(mapping: CommentedMap, name: str) -> Any:
    """The file's own key for a name, which YAML may have read as a number."""
    return next((key for key in mapping if str(key) == name), name)


def _remove(mapping: CommentedMap, key: Any) -> None:
    """ruamel ties the comments above a key to the key before it, so they are handed on."""
    if key not in mapping:
        return
    later = list(mapping)[list(mapping).index(key) + 1 :]
    after = mapping.ca.items.pop(key, [None] * 4)[2]
    del mapping[key]
    if after and later:
        own_line_comments = after.value.splitlines()[0 if after.column == 0 else 1 :]
        kept = [line.strip().removeprefix("#").removeprefix(" ") for line in own_line_comments]
        if any(kept):
            mapping.yaml_set_comment_before_after_key(
                later[0], before="\n".join(filter(None, kept))
            )


def _readable(value: Any) -> Any:
    return LiteralScalarString(value) if isinstance(value, str) and "\n" in value else value


def _quoted(value: Any) -> Any:
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value
