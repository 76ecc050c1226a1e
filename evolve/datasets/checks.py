"""promptfoo's assertions, which give each case checks of its own."""

import re
from typing import Any

from evolve.common.errors import InputError

Check = dict[str, Any]

# promptfoo's name, and the scorer that does the same.
SCORERS = {
    "equals": "exact",
    "contains": "contains",
    "icontains": "contains",
    "contains-any": "contains",
    "icontains-any": "contains",
    "contains-all": "contains",
    "icontains-all": "contains",
    "starts-with": "pattern",
    "regex": "pattern",
    "is-json": "json",
    "contains-json": "json",
    "llm-rubric": "rubric",
    "grade": "rubric",
    "factuality": "rubric",
    "model-graded-closedqa": "rubric",
}
_NEED_CODE = (
    *("javascript", "python", "fn", "eval", "file", "webhook", "similar", "levenshtein"),
    *("rouge-n", "bleu", "cost", "latency", "perplexity", "classifier", "answer-relevance"),
)
_WRITTEN = re.compile(r"((?:not-)?([a-z-]+))(?:\([\d.]*\))?(?::\s*(.*))?", re.DOTALL)


def read_checks(cell: object, where: str) -> list[Check]:
    """From a cell such as `contains: Paris`, or from a list of `type` and `value`."""
    if isinstance(cell, list):
        return [check for item in cell for check in read_checks(item, where)]
    if isinstance(cell, dict):
        return _checks(str(cell.get("type")), cell.get("value"), where)
    text = str(cell).strip()
    if (found := _WRITTEN.fullmatch(text)) and found[2] in (*SCORERS, *_NEED_CODE):
        bare = found[3] is None and SCORERS.get(found[2]) != "json"
        return _checks("equals", text, where) if bare else _checks(found[1], found[3], where)
    return _checks("equals", text, where)


def model_answer(checks: list[Check]) -> str | None:
    """A reply that passes, where one follows from the checks."""
    plain = len(checks) == 1 and checks[0]["scorer"] in ("exact", "contains")
    return checks[0]["values"][0] if plain and not checks[0].get("negated") else None


def _checks(name: str, value: object, where: str) -> list[Check]:
    kind = name.removeprefix("not-")
    if kind not in SCORERS or (SCORERS[kind] == "json" and value):
        remedy = f"Use one of: {', '.join(SCORERS)}. For your own code, see `evolve.optimize`."
        raise InputError(where, f"the assertion `{name}` is not supported in this form", remedy)
    scorer = SCORERS[kind]
    if isinstance(value, str) and kind.endswith(("-any", "-all")):
        value = [part.strip() for part in value.split(",")]
    values = [str(each) for each in (value if isinstance(value, list) else [value or ""])]
    if scorer != "json" and not all(values):
        raise InputError(where, f"the assertion `{name}` has no value", "Write it after a colon.")
    if kind == "starts-with":
        values = [rf"\A{re.escape(each)}" for each in values]
    for pattern in values if scorer == "pattern" else ():
        try:
            re.compile(pattern)
        except re.error as error:
            raise InputError(where, f"invalid pattern: {error}", "Correct it.") from None
    check: Check = {"scorer": scorer, "values": values}
    check |= {"all": True} if kind.endswith("-all") else {}
    check |= {"whole": True} if kind == "is-json" else {}
    check |= {"match_case": True} if scorer in ("contains", "pattern") and kind[0] != "i" else {}
    return [check | ({"negated": True} if kind != name else {})]
