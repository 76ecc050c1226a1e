"""Placeholders in a prompt: found, filled and escaped with the parsers that their users have."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from string import Formatter, Template
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import jinja2

# `braces` is `{name}` in a text that `str.format` cannot read, such as one that shows JSON.
Syntax = Literal["jinja", "format", "dollar", "braces"]

_NAME = r"[^\W\d][^\s!-/:-@\[-^`{-~\u3000-\u303f\uff01-\uff20]*"
_BRACED = re.compile(rf"(?<![{{$])\{{({_NAME})(?:[.\[][^{{}}\s]*)?(?:![rsa])?(?::[^{{}}\s]*)?\}}")
# Syntaxes that Python has no parser for: printf, JavaScript's and the shell's, ERB and EJS.
_OTHERS = re.compile(
    rf"%\((?P<percent>{_NAME})\)[-#0-9.]*[sdfr]|(?<![\w%/.-])%[sd]\b"
    r"|\$\{(?P<script>[^\W\d]\w*)[.\[:(][^{}\n]*\}(?!\$(?!\{))|<%=\s*@?(?P<erb>\w+).*?%>"
)
# Handlebars, Mustache, Liquid and Go, which Jinja cannot read.
_MUSTACHE = re.compile(
    r"\{\{[-~{]?\s*((?:[#/^>&.$]\s*\w|[^\W\d])[^{}\"':\n]*?(?:[| ][^{}\n]*?)??)\s*[-~}]?\}\}"
)
# `\frac{a}{b}`, `\sum_{i}` and `x^{n}`, but neither `\n{query}` nor `file_{name}`.
_TEX = re.compile(r"(?:\\[A-Za-z]{2,}|(?<![A-Za-z]{2})(?=[_^]))(?:[_^]?\{[^{}]*\})+")
_LAYOUT = re.compile(r"\s|(?<=\{[{%])[-+~]|[-+~](?=[}%]\})")


class _Dollar(Template):
    idpattern = r"[^\W\d]\w*"


class Placeholder(NamedTuple):
    """`text` is as it was written, and `name` is empty for a tag such as `{% endfor %}`."""

    text: str
    name: str
    syntax: Syntax

    @property
    def key(self) -> str:
        return _LAYOUT.sub("", self.text)


@lru_cache(maxsize=1024)
def placeholders(text: str) -> tuple[Placeholder, ...]:
    """In every syntax, since a text does not say which it is written in."""
    found: list[Placeholder] = []
    if "{{" in text or "{%" in text:
        found += _jinja_tags(text)
    if "{" in text:
        found += _format_fields(_TEX.sub(" ", text) if "\\" in text else text)
    if "$" in text:
        found += _dollar_names(text)
    others = ((m[0], m[m.lastgroup] if m.lastgroup else "") for m in _OTHERS.finditer(text))
    return (*found, *(Placeholder(written, name, "braces") for written, name in others))


def lost_placeholder(old: str, new: str) -> Placeholder | None:
    """A variable may be used less often than before, but every tag of a block must stay."""
    had, left = placeholders(old), Counter(each.key for each in placeholders(new))
    needed = Counter(each.key for each in had)
    return next((p for p in had if left[p.key] < (1 if p.name else needed[p.key])), None)


def variables(text: str, syntax: Syntax) -> list[str]:
    """The names that must be given to fill the text. Empty if this syntax cannot read it."""
    if syntax == "jinja":
        from jinja2 import meta

        if not ("{{" in text or "{%" in text) or error_in(text, syntax):
            return []
        return sorted(meta.find_undeclared_variables(_jinja().parse(text)))
    if syntax == "braces":
        return list(dict.fromkeys(_BRACED.findall(text)))
    if syntax == "format" and error_in(text, syntax):
        return []
    return list(dict.fromkeys(p.name for p in placeholders(text) if p.name and p.syntax == syntax))


def is_strict_template(text: str) -> bool:
    """Whether `string.Template.substitute` can fill it, where `safe_substitute` fills anything."""
    return _Dollar(text).is_valid()


def looked_up(text: str) -> set[str]:
    r"""All that `str.format` would look up, even in `\boxed{}`. A positional field is `""`."""
    return {_root(field) for _, field, _, _ in Formatter().parse(text) if field is not None}


def error_in(text: str, syntax: Syntax) -> str | None:
    """Why the user's own code could not fill this text."""
    if syntax == "jinja":
        from jinja2 import TemplateSyntaxError

        try:
            _jinja().from_string(text)
        except (TemplateSyntaxError, RecursionError) as error:
            return str(error)
    if syntax == "format":
        try:
            fields = sorted(looked_up(text))
        except ValueError as error:
            return str(error)
        for field in fields:
            if not field.isidentifier() and not (field or "0").isdigit():
                return f"{{{field:.40}...}} is no field. Double the braces of literal text"
    return None


def fill(text: str, syntax: Syntax, values: Mapping[str, Any]) -> str:
    """A placeholder that has no value stays as it was written."""
    if syntax == "jinja":
        return _compiled(text).render(values)
    if syntax == "dollar":
        return _Dollar(text).safe_substitute(values)
    if syntax == "braces":
        return _BRACED.sub(lambda found: _field(found[0], found[1], values), text)
    parts = []
    for literal, field, spec, conversion in Formatter().parse(text):
        parts.append(literal)
        if field is not None:
            parts.append(_field(_written(field, spec, conversion), _root(field), values))
    return "".join(parts)


def fill_strictly(text: str, values: Mapping[str, Any]) -> str:
    """As Jinja. Raises `ValueError` if it cannot be read, or names what has no value."""
    from jinja2 import StrictUndefined, TemplateError

    try:
        return _jinja().overlay(undefined=StrictUndefined).from_string(text).render(values)
    except (TemplateError, TypeError) as error:
        raise ValueError(str(error)) from None


def unreadable_tag(text: str, columns: Collection[str]) -> str | None:
    """Why a text that is plainly a template over these columns cannot be filled as Jinja."""
    tags = re.findall(r"\{\{.*?\}\}|\{%.*?%\}", text)
    keys = [re.sub(r"[\W_]+", " ", name).casefold().strip() for name in columns]
    inner = (re.sub(r"[\W_]+", " ", tag).casefold() for tag in tags if not re.search('[":]', tag))
    if not any(f" {key} " in words for words in inner for key in keys):
        return None
    if not (error := error_in(text, "jinja")):
        return None
    alone = (tag for tag in tags if tag.startswith("{{") and error_in(tag, "jinja"))
    return f"{next(alone, 'it')} is no Jinja: {error}"


def escaper(syntax: Syntax | None) -> Callable[[str], str]:
    """Makes a text come out of `fill` as it went in."""
    match syntax:
        case "format":
            return lambda text: text.replace("{", "{{").replace("}", "}}")
        case "dollar":
            return lambda text: text.replace("$", "$$")
        case "jinja":
            return lambda text: re.sub(r"\{(?=[{%#])", '{{ "{" }}', text)
    return lambda text: text


def _field(written: str, name: str, values: Mapping[str, Any]) -> str:
    if name not in values:
        return written
    try:
        return written.format_map(values)
    except ValueError:  # `{total:,}`, and a spreadsheet's cell is text
        cell = str(values[name])
        return written.format_map({name: int(cell) if cell.lstrip("-").isdigit() else float(cell)})


def _root(field: str) -> str:
    return re.split(r"[.\[]", field)[0]


def _written(field: str, spec: str | None, conversion: str | None) -> str:
    return f"{{{field}{'!' + conversion if conversion else ''}{':' + spec if spec else ''}}}"


@cache
def _jinja() -> "jinja2.Environment":
    """Sandboxed, since a model may have written the template."""
    from jinja2 import DebugUndefined
    from jinja2.sandbox import SandboxedEnvironment
    from jinja2.utils import missing

    class AsWritten(DebugUndefined):
        """A name with no column stays as it is, but a column that lacks a part is an error."""

        def __str__(self) -> str:
            if self._undefined_obj is not missing:
                self._fail_with_undefined_error()
            return super().__str__()

    jinja = SandboxedEnvironment(undefined=AsWritten, keep_trailing_newline=True)
    # Nunjucks, which promptfoo uses, has this filter.
    jinja.filters["dump"] = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))
    return jinja


@lru_cache(maxsize=256)
def _compiled(text: str) -> "jinja2.Template":
    return _jinja().from_string(text)


def _jinja_tags(text: str) -> Iterator[Placeholder]:
    """The lexer serves where the parser cannot: a section may hold half of a block."""
    from jinja2 import TemplateSyntaxError, nodes

    try:
        tokens = list(_jinja().lex(text))
        text = "".join(value for _, kind, value in tokens if kind != "comment")
    except TemplateSyntaxError:
        tokens = [(0, "block_end", tag) for tag in re.findall(r"\{%.*?%\}", text)]
    tag, seen = "", set[str]()
    for _, kind, value in tokens:
        tag = "" if kind == "data" or kind.startswith("comment") else tag + value
        if kind in ("block_end", "raw_begin", "raw_end"):
            yield Placeholder(tag.strip(), "", "jinja")
        elif kind == "variable_end":
            with suppress(TemplateSyntaxError):
                if used := _jinja().parse(tag).find(nodes.Name):
                    seen.add(tag.strip())
                    yield Placeholder(tag.strip(), used.name, "jinja")
        tag = "" if kind.endswith("_end") or kind == "raw_begin" else tag
    for found in _MUSTACHE.finditer(text):
        if found[0] not in seen:
            yield Placeholder(found[0], "" if found[1][0] in "#/^" else found[1], "jinja")


def _format_fields(text: str) -> Iterator[Placeholder]:
    if error_in(text, "format"):
        yield from (Placeholder(m[0], m[1], "braces") for m in _BRACED.finditer(text))
        return
    for literal, field, spec, conversion in Formatter().parse(text):
        is_date = (spec or "").startswith("%")
        prose = "" if is_date else (spec or "").strip(" ")
        if field is None or literal.endswith("$") or " " in prose + field:
            continue
        # `\d{3}` is a pattern, `{0}` after a space a field, and `{name: string}` a schema.
        stands_alone = not literal or literal[-1] in " \n\t\"'(:=>" or literal[-1] > "~"
        if (_root(field).isidentifier() or stands_alone) and not re.match(r" \w\w", spec or ""):
            yield Placeholder(_written(field, spec, conversion), _root(field), "format")


def _dollar_names(text: str) -> Iterator[Placeholder]:
    """Between two dollar signs on a line, `$x` is mathematics."""
    for found in _Dollar.pattern.finditer(re.sub(r"\$[^$\n{]*[^$\s{]\$(?![\w{])", " ", text)):
        if name := found["braced"] or found["named"]:
            yield Placeholder(found[0], name, "dollar")
