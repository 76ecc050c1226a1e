"""A short answer, apart from what a model wraps around it."""

import re
from collections.abc import Collection, Iterator

from evolve.datasets.seed import BY_CHARACTER, normalised

_PAIRS = (
    *((mark, mark) for mark in ("**", "__", "$$", "*", "_", "`", '"', "'", "$")),
    *(
        "\u201c\u201d",
        "\u2018\u2019",
        "\u201e\u201c",
        "\u00ab\u00bb",
        "\u300c\u300d",
        (r"\(", r"\)"),
    ),
)
_NAMES = "answer|label|category|class|classification|intent|sentiment|output|result|choice"
# What introduces an answer. The last group of the pattern that uses it is the answer.
MARKER = (
    rf"(?:\b(?<!second )(?<!other )(?<!alternative )(?:{_NAMES})[*_]*"
    r"(?:\s+is\b\s*:?|\s*[:\uff1a])(?:\*\*(?=\s))?"
    r"|\u7b54\u6848\s*[\u662f\u4e3a:\uff1a]+)\s*"
)
_WRAPPERS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"```(?:[\w-]*\n)?(.+?)```",
        r".*<(?:final_)?answer>(.+?)</(?:final_)?answer>.*",
        rf"<(?:{_NAMES})>(.+)</\w+>",
        r"\\(?:text|textbf|mathrm)\{(.+)\}",
        r"(.+)[.\u3002\u0964]",
        r"(.*[^\W\d][*\"']*)[!,;\uff01]",
        r"[(\[](\w(?:[\w -]*\w)?)[)\]]",
        r"\(?([A-J])\)(?: [^\n)]*)?",
        r"(?:[->]|#+) +([^\W\d][^\n]*)",
        *(rf"{re.escape(left)}(.+){re.escape(right)}" for left, right in _PAIRS),
        rf".*{MARKER}([^\n]+)",
    )
]
_TYPESET = str.maketrans("\u2018\u2019\u2010", "''-")
_FULL_STOP = re.compile(r"(?<=\w) ?[.\u3002]\Z")
_WORD_CHARACTER = rf"[^\W{BY_CHARACTER}]"
MOST_WRAPPERS = 8


def fold(text: str) -> str:
    """The same for two ways to write one answer. Signs count, so C is not C++."""
    plain = _FULL_STOP.sub("", normalised(text).translate(_TYPESET))
    return plain if re.search(r"\w", plain) else plain.replace(" ", "")


def unwrappings(text: str) -> Iterator[str]:
    """The text, and then with one wrapper less each time."""
    for _ in range(MOST_WRAPPERS):
        yield (text := text.strip())
        inner = (found[1] for wrapper in _WRAPPERS if (found := wrapper.fullmatch(text)))
        if not (text := boxed(text) or next((each for each in inner if each.strip()), "")):
            return


def boxed(text: str) -> str | None:
    r"""What the last `\boxed{}` holds."""
    if not (marks := list(re.finditer(r"\\(?:boxed|fbox)\s*\{", text))):
        return None
    depth, start = 1, marks[-1].end()
    for brace in re.finditer(r"(?<!\\)[{}]", text[start:]):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return text[start : start + brace.start()]
    return None


def answer_in(reply: str, known: Collection[str]) -> str:
    """Unwrapping stops at one of the `known` answers, so that `_x_` and `x` can both be answers."""
    forms = list(unwrappings(reply))
    return next((form for form in forms if fold(form) in known), forms[-1])


def is_answer(given: str, expected: str, known: Collection[str]) -> bool:
    """A reply may also lack a wrapper that the table has, as `A` for `(A)`."""
    if fold(given) == fold(expected):
        return True
    return fold(given) not in known and fold(given) == fold(list(unwrappings(expected))[-1])


def mentions(reply: str, answer: str) -> bool:
    """As whole words, so that 4 is not found in 14, nor `no` in `not`."""
    pattern = rf"(?<!{_WORD_CHARACTER}){{}}(?!{_WORD_CHARACTER}|[+#])"
    wanted = fold(answer)
    bounded = re.match(_WORD_CHARACTER, wanted) and re.match(_WORD_CHARACTER, wanted[-1])
    found = pattern.replace("{}", re.escape(wanted)) if bounded else re.escape(wanted)
    return bool(re.search(found, fold(reply)))
