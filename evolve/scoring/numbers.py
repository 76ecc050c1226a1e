"""The number that a reply gives as its answer. LaTeX is left to `math-verify`."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal

from evolve.scoring.text import MARKER, boxed

DecimalMark = Literal["point", "comma"]

_DIGITS = r"(?:\d{1,3}(?:[ ']\d{3}(?!\d))+|\d+|(?=\.\d))(?:[.,]\d+)*"
_CURRENCY = r"[$\u20ac\u00a3\u00a5\u20b9]"
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)])-)?(?:{_CURRENCY} ?)?(?<![A-Za-z\d_^])(?P<digits>{_DIGITS})"
    r"(?:[eE](?P<power>[-+]?\d{1,3}))?(?:/(?P<below>\d+)(?![/\d]))?(?<=\d)"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?"
)
_ALONE = re.compile(rf"\+?{_NUMBER.pattern}\.? ?(?:%|{_CURRENCY})?")
_CODE = re.compile(r"0\d+")
_LATEX = re.compile(r"\\[A-Za-z]|\^")
# Powers of units, LaTeX's spaces, and a scale such as "out of 5".
_NOISE = re.compile(
    r"(?<!\d)[\u00b2\u00b3]|\\[,!;]|\\(?=[$%])|\\(?:text|mathrm)\{[^{}\d]*\}| out of \d+"
    r"|\bscale (?:of|from) \d ?(?:to|-) ?\d+"
)
_REWRITES = (
    (r"\u2212|(?<!\d)\u2013|\b[Nn]egative (?=\d)", "-"),
    (r"\b(?:USD|EUR|GBP|CHF|JPY|INR|CAD|AUD)(?=\d)", "$"),
    # Raised digits are a power, and a fraction's own sign is no further digit.
    (r"(?<=\d)(?=[\u00b2\u00b3\u00b9\u2070\u2074-\u2079\u207b])", "^"),
    (r"(?<=\d)(?=[\u00bc-\u00be\u2150-\u215e])", " "),
    (r"\u207b", "-"),
)
_TIMES_TEN = re.compile(r"(?<=\d) ?[x*\u00d7] ?10\^(-?\d+)")
_MIXED = re.compile(r"(?<![\d.,/])(\d{1,9}) (\d)/(\d{1,2})(?![\d/])")
# What follows an answer to explain it.
_AFTERTHOUGHT = re.compile(r"(?:[,;] | (?:because|since) ).*", re.DOTALL)
_NO_COUNT = re.compile(r"\b(?:no|that|this|the|which|any) one\b|\b\w+ (?:hundred|thousand|million)")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
# Where a reply says its answer, surest first. Each has its last match taken.
_PLACES = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"<(?:final_)?answer>(.*?)</(?:final_)?answer>",
        r"(?<!#)#### *(-?\W?\d[^\n]*)\s*\Z",
        r"""["'](?:final_)?answer["']\s*:\s*("[^"]*"|[^,}]*)""",
        rf"(?<!to )(?=answer|\u7b54){MARKER}((?:(?!\.\s|answer)[^\n])*)",
        r"(?:\A|\n)#+ (?:final )?answer\s*\n([^\n]*)",
        r"\*\*(\W{0,2}\d[\d.,]*(?:\W?|(?<=\d) ?[a-z/]{1,12}\.?))\*\*[^*\n=]*\Z",
        r"\A\W{0,2}(-?\d[\d,]*(?:\.\d+)?)[*%]*(?: [a-z]{1,12}\.?\n)?\n",
    )
]
# A reply may give more digits than an answer that has so many, and fewer than one that has so many.
ROUNDED_DECIMALS, UNROUNDED_DECIMALS, FEWEST_DIGITS = 2, 5, 3


def _plain(text: str) -> str:
    text = _NOISE.sub("", text).replace("{,}", ",")
    for pattern, plainly in _REWRITES:
        text = re.sub(pattern, plainly, text)
    text = unicodedata.normalize("NFKC", text).replace("\u2044", "/")
    return _MIXED.sub(_improper, _TIMES_TEN.sub(r"e\1", text))


def _improper(mixed: re.Match[str]) -> str:
    whole, above, below = map(int, mixed.groups())
    return f"{whole * below + above}/{below}" if above < below else mixed[0]


def _final(answer: str) -> str:
    """GSM8K and its kin end a worked solution with `#### 72`, and MATH with a box."""
    return (boxed(answer) or answer.rpartition("####")[2]).strip()


def is_number(answer: str) -> bool:
    """A leading zero makes a code, such as a postcode."""
    text = _plain(_final(answer))
    return bool((found := _ALONE.fullmatch(text)) and _readings(found, "point")) and not is_code(
        text
    )


def is_code(answer: str) -> bool:
    return bool(_CODE.fullmatch(answer))


def is_formula(answer: str) -> bool:
    return len(text := _final(answer)) < 200 and bool(_LATEX.search(text))


def decimal_marks(answers: Iterable[str]) -> tuple[set[DecimalMark], str | None]:
    """The marks that some answer surely uses for decimals, and one answer that could use either."""
    marks, doubtful = set[DecimalMark](), None
    for found in filter(None, (_ALONE.fullmatch(_plain(_final(each))) for each in answers)):
        digits = found["digits"]
        if _EITHER_MARK.fullmatch(digits):
            doubtful = doubtful or digits
        elif signs := re.findall(r"[.,]", digits):
            is_comma = (signs[-1] == ",") == (signs.count(signs[-1]) == 1)
            marks.add("comma" if is_comma else "point")
    return marks, doubtful


def value_of(answer: str, mark: DecimalMark) -> Fraction | None:
    found = _ALONE.fullmatch(_plain(_final(answer)))
    return next(iter(_readings(found, mark)), None) if found else None


def number_in(reply: str) -> str | None:
    """As it was written. Failing any marked place, it is the last one outside brackets."""
    if (box := boxed(reply)) is not None and _LATEX.search(_plain(box)):
        return box
    text = _plain(reply if box is None else box)
    for place in _PLACES:
        for said in reversed(place.findall(text)):
            if _LATEX.search(said) and said.count("$") == 2:
                return str(said.split("$")[1])
            short = _AFTERTHOUGHT.sub("", said)
            said = short if _NUMBER.search(short) and "=" not in short else said
            if found := _NUMBER.search(re.sub(r"\(.*?\)", "", said).rpartition("=")[2] or said):
                return found[0]
    for part in (re.sub(r"\([^()]*\)|\[\d+\]", "", text), text):
        if numbers := list(_NUMBER.finditer(part)):
            return numbers[-1][0]
    if len(text) >= 40:
        return None
    words = [w for w in re.findall(r"[a-z-]+", _NO_COUNT.sub("", text.lower())) if w in _WORDS]
    return str(_WORDS.index(words[0])) if len(words) == 1 else None


def is_same_number(
    reply: str, expected: str, mark: DecimalMark, known: Collection[Fraction]
) -> bool:
    """`known` are the table's answers. One of those is never a rounding of another."""
    given, wanted = number_in(reply), value_of(expected, mark)
    found = _NUMBER.fullmatch(given or "")
    if (
        wanted is None
        or (given and not found)
        or (boxed(reply) is None and r"\frac" in reply[-40:])
    ):
        return _is_same_formula(reply, _final(expected) if wanted is None else str(wanted))
    if not found or not (readings := _readings(found, mark)):
        return False
    if (top := int(found["below"] or 0)) in (5, 10, 100) and _are_marks(known, top):
        readings = [readings[0] * top]
    value = next((each for each in readings if each in known), readings[0])
    if value in known or value == wanted:
        return value == wanted
    return _rounds_to(value, wanted, 0) or _rounds_to(wanted, value, UNROUNDED_DECIMALS)


def _are_marks(answers: Collection[Fraction], top: int) -> bool:
    """Whether they could be ratings out of so many, so that `4/5` means 4."""
    return len(answers) > 1 and all(a.denominator == 1 and 0 <= a <= top for a in answers)


def _rounds_to(long: Fraction, short: Fraction, fewest: int) -> bool:
    places = _decimals(short)
    is_precise = ROUNDED_DECIMALS <= places < 20 and abs(short) * 10**places >= 10 ** (
        FEWEST_DIGITS - 1
    )
    return is_precise and _decimals(long) >= fewest and round(long, places) == short


def _decimals(value: Fraction) -> int:
    return next((n for n in range(20) if (value * 10**n).denominator == 1), 20)


def _readings(found: re.Match[str], mark: DecimalMark) -> list[Fraction]:
    """The likelier first. A model may write `1.250` with a point although the table does not."""
    digits = re.sub("[ ']", "", found["digits"])
    whole, last, tail = re.sub(r"[.,](?=.*[.,])", "", digits).replace(",", ".").partition(".")
    signs = re.findall(r"[.,]", digits)
    decimal, grouped = f"{whole or 0}{last}{tail}", whole + tail
    if _EITHER_MARK.fullmatch(digits):
        texts = [decimal, grouped] if (signs == [","]) == (mark == "comma") else [grouped, decimal]
        texts = texts if mark == "comma" else texts[:1]
    elif signs[1:] and signs[-1] == signs[-2]:
        texts = [grouped] if len(tail) == 3 else []
    else:
        texts = [decimal]
    with suppress(ValueError, ZeroDivisionError):
        scale = Fraction(10) ** int(found["power"] or 0) / int(found["below"] or 1)
        values = [Fraction(text) * scale * (-1 if found["minus"] else 1) for text in texts]
        # A table may give its answers in millions.
        return [v * _SCALES[found["scale"]] for v in values if found["scale"]] + values
    return []


def _is_same_formula(reply: str, expected: str) -> bool:
    from math_verify import verify

    if (said := boxed(reply)) is None:
        parts = re.split(r"\$+|\\[()\[\]]|</?answer>", reply.strip().removesuffix("."))
        said = parts[-2] if parts[2:] else re.split(MARKER, reply, flags=re.IGNORECASE)[-1]
    said = said.strip('*`" \n').removesuffix(".")
    return said == expected or bool(verify(_formula(expected), _formula(said)))


@lru_cache(maxsize=4096)
def _formula(text: str) -> Any:
    """Only as LaTeX: the library's other reader evaluates Python."""
    from math_verify import LatexExtractionConfig, parse

    return parse(rf"\boxed{{{text}}}", [LatexExtractionConfig()])
