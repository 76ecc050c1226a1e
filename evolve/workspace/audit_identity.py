"""Tells Python audits apart: by their code, and by the values that they hold or can reach."""

import hashlib
import inspect
import re
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from evolve.common.files import digest
from evolve.common.masking import SECRET_NAME

DEPTH = 8
# A container with more items, or one met after so many values, is hashed whole and not entered.
MOST_ITEMS, MOST_VALUES = 256, 20_000
_CONTAINER = (Mapping, list, tuple, deque, set, frozenset)
_LIBRARIES = tuple(sysconfig.get_paths()[key] for key in ("stdlib", "purelib", "platlib"))
# The names of whole numbers and flags that say how a model is called, or how a reply is scored.
_SETTING_NAME = re.compile(
    r"temperature|tokens|threshold|cutoff|penalty|shots|examples|samples|votes|steps|rounds|chunk"
    r"|think|reason|strict|weight|tolerance|version"
    r"|(?<![a-z])(?:temp|top|k|turns|use|with|enabled?)(?![a-z])",
    re.IGNORECASE,
)
# A fraction with so few digits was typed. One with more was computed, as a time or a cost is.
TYPED_DIGITS = 4

# By its path from the audit: whether a value is a setting, and its hash.
Held = dict[str, tuple[bool, str]]
# Each recent run's values at its end and at its start, so that a value which the run itself changed
# (such as a call counter) does not make it another audit.
_recent: deque[tuple[str, Held, Held]] = deque(maxlen=8)


class AuditIdentity:
    """A fingerprint of a Python audit: its source, and the values that it can reach.

    Texts, code and what a person has set count as settings. Other values may be bookkeeping.
    """

    def __init__(self, audit: Callable[..., object]) -> None:
        self._audit, self.source = audit, _source_of(audit)
        self.held = now = _held_by(audit)
        for _, left, found in (each for each in _recent if each[0] == self.source):
            paths = now.keys() | found.keys()
            undone = {p: (found if now.get(p) == left.get(p) else now).get(p) for p in paths}
            if (earlier := {p: value for p, value in undone.items() if value}) == found:
                self.held = earlier

    @property
    def settings(self) -> dict[str, str]:
        """A hash for each variable or attribute. Keys are left out of names: they may be data."""
        found: dict[str, str] = {}
        for path, (is_setting, value) in sorted(self.held.items()):
            if is_setting:
                name = re.sub(r"\[.*", "", path, flags=re.DOTALL)
                found[name] = digest([found.get(name), path, value])
        return found

    def note_run(self) -> None:
        """Call when a run ends, to learn which values the run itself has changed."""
        _recent.append((self.source, _held_by(self._audit), self.held))


def _held_by(audit: object) -> Held:
    held: Held = {}
    # Each object is kept beside its first path, so that no other can take its id.
    queue, seen = deque([("audit", audit, False, 0)]), dict[int, tuple[str, object]]()
    while queue:
        path, value, is_setting, depth = queue.popleft()
        # Another thread may change a container, and an object may refuse to be read.
        with suppress(Exception):
            text = isinstance(value, str | bytes | PurePath | Enum)
            if text or value is None or isinstance(value, Number):
                held[path] = is_setting or text or _was_set(path, value), digest(repr(value))
            elif (first := seen.setdefault(id(value), (path, value))[0]) != path:
                held[path] = False, digest(first)
            elif _is_whole(value, depth == DEPTH or len(held) + len(queue) > MOST_VALUES):
                held[path] = is_setting, digest(_content(value))
            elif depth < DEPTH:
                is_code = isinstance(value, FunctionType) and _is_own(value)
                held[path] = is_setting or is_code or not depth, digest(_outline(value))
                # Only what a `partial` was given is a setting, and not all that lies behind it.
                is_setting = isinstance(value, partial) or (
                    is_setting and isinstance(value, _CONTAINER)
                )
                for step, part in list(_parts(value)):
                    if not SECRET_NAME.search(step.strip("[']")):
                        queue.append((path + step, part, is_setting, depth + 1))
    return held


def _was_set(path: str, value: object) -> bool:
    if isinstance(value, float):
        return value == float(f"{value:.{TYPED_DIGITS}g}")
    return bool(_SETTING_NAME.search(re.split(r"[.\[]", path)[-1]))


def _is_whole(value: Any, far: bool) -> bool:
    if isinstance(value, _CONTAINER):
        return far or isinstance(value, set | frozenset) or len(value) > MOST_ITEMS
    return hasattr(type(value), "__array__") and not callable(value)


def _content(value: Any) -> object:
    """All that an array or a container holds, less the addresses of objects."""
    if not isinstance(value, _CONTAINER):
        if not (array := np.asarray(value)).dtype.hasobject:
            return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        value = [array.shape, *array.flat]
    items = value.items() if isinstance(value, Mapping) else value
    shown = [re.sub(r" at 0x\w+", "", repr(item)) for item in items]
    return sorted(shown) if isinstance(value, set | frozenset) else shown


def _outline(value: Any) -> object:
    """What to hash for a value itself, apart from its parts."""
    if isinstance(value, FunctionType):
        source, codes = _source_of(value), list(_codes_in(value.__code__))
        # What is typed at a prompt has no source. Bytecode serves, but differs between Pythons.
        steps = [code.co_code.hex() for code in codes if source == value.__qualname__]
        constants = [c for code in codes for c in code.co_consts if not isinstance(c, CodeType)]
        shown = [_content(c) if isinstance(c, frozenset) else repr(c) for c in constants]
        return [source, steps, [code.co_names for code in codes], shown]
    if isinstance(value, type | ModuleType):
        return value.__name__
    with suppress(TypeError, ValueError, BufferError):
        return hashlib.sha256(memoryview(value).tobytes()).hexdigest()
    return type(value).__qualname__


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, partial):
        yield from ((f".{k}", v) for k, v in {"func": value.func, **value.keywords}.items())
        yield ".args", value.args
    elif isinstance(value, MethodType):
        yield from ((".func", value.__func__), (".self", value.__self__))
    elif isinstance(value, FunctionType):
        yield from ((f".{name}", part) for name, part in _variables(value))
    elif isinstance(value, _CONTAINER):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        yield from ((f"[{key!r}]", item) for key, item in items)
    elif isinstance(value, type):
        for base in filter(_is_own, value.__mro__):
            for name, part in vars(base).items():
                if inspect.isfunction(part) or not name.startswith("_"):
                    yield f".{name}", part
    elif not isinstance(value, ModuleType):
        own = _is_own(type(value))
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        for name in names:
            # A library's object, such as a client, is known by its plain public attributes.
            part = getattr(value, name, None)
            public = not name.startswith("_") and isinstance(part, str | int | float | dict)
            if own or public or name == "__wrapped__":
                yield f".{name}", part
        yield (".class", type(value)) if own else (".url", str(getattr(value, "base_url", "")))


def _variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents
    if not _is_own(function):
        return
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    yield from ((p.name, p.default) for p in parameters if p.default is not p.empty)
    names = sorted({name for inner in _codes_in(code) for name in inner.co_names})
    for name in (name for name in names if name in function.__globals__):
        yield name, (value := function.__globals__[name])
        if isinstance(value, ModuleType) and _is_own(value):
            yield from ((f"{name}.{n}", vars(value)[n]) for n in names if n in vars(value))


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes_in(inner) if isinstance(inner, CodeType) else ()


def _is_own(value: Any) -> bool:
    """Whether the user wrote this, and no library. What is typed at a prompt has no file."""
    try:
        return not inspect.getfile(value).startswith((*_LIBRARIES, "<frozen"))
    except (OSError, TypeError):
        return getattr(value, "__module__", "") == "__main__"


def _source_of(function: Callable[..., object]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return getattr(function, "__qualname__", type(function).__qualname__)
