"""promptfoo's tests, with promptfoo's meaning. What cannot be honoured is refused by name."""

import csv
import json
import re
from collections.abc import Mapping
from typing import Any

from evolve.common.errors import InputError
from evolve.prompts.templating import fill_strictly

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
    "model-graded-factuality": "rubric",
    "model-graded-closedqa": "rubric",
}
# Its other assertions. A cell that starts with none of all these is an answer to equal.
_OTHERS = re.compile(
    r"(?:is|contains|context|rouge|trace|tool-call|perplexity|similar|skill|search|agent)-[a-z0-9-]+"
    r"|javascript|python|ruby|fn|eval|webhook|similar|levenshtein|bleu|gleu|meteor|cost|latency"
    r"|perplexity|classifier|moderation|guardrails|pi|g-eval|finish-reason|word-count|trajectory"
    r"|(?:answer|conversation)-relevance|select-best|max-score"
)
_WRITTEN = re.compile(r"((?:not-)?([a-z0-9-]+))(?:\([\d.]*\))?(?::\s*(.*))?", re.DOTALL)
# These change what is sent or how it is scored.
_UNSUPPORTED_COLUMNS = re.compile(
    r"__(?:prefix|suffix|threshold|providerOutput|config).*|threshold|options|provider(?:Output)?"
    r"|assertScoringFunction"
)
_SUPPORTED_KEYS = ("type", "value", "weight", "metric", "description")
_FILE = "file://"
_OWN_CODE = "For your own code, see `evolve.optimize`."


def read_checks(cells: list[Any], row: Mapping[str, Any], where: str) -> list[Check]:
    """From cells such as `contains: Paris`, or lists of `type` and `value`, filled by `row`."""
    for name, cell in row.items():
        if _UNSUPPORTED_COLUMNS.fullmatch(name) and cell and not _is_a_variable(name, cell):
            what = ", ".join(cell) if isinstance(cell, dict) else name
            raise InputError(
                where, f"promptfoo's `{what}` is not supported", f"Remove it. {_OWN_CODE}"
            )
        if isinstance(cell, str) and cell.strip().startswith(_FILE):
            cause = f"`{name}` stands for a file, {cell.strip():.60}"
            raise InputError(where, cause, "Put the file's text in its place.")
    items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
    assertions = (item if isinstance(item, dict) else _parsed(str(item).strip()) for item in items)
    return [_check(each, row, where) for each in assertions if each.get("weight") != 0]


def model_answer(checks: list[Check]) -> str | None:
    """A reply that passes, where one follows from the checks."""
    plain = len(checks) == 1 and checks[0]["scorer"] in ("exact", "contains")
    simple = plain and not checks[0].get("negated") and not checks[0].get("all")
    return checks[0]["values"][0] if simple else None


def _is_a_variable(name: str, cell: object) -> bool:
    """In a spreadsheet only the names with two underscores are promptfoo's."""
    return not name.startswith("__") and isinstance(cell, str) and name in ("options", "threshold")


def _parsed(text: str) -> dict[str, Any]:
    found = _WRITTEN.fullmatch(text)
    if not found or not (found[2] in SCORERS or _OTHERS.fullmatch(found[2])):
        return {"type": "equals", "value": text}
    # A bare word such as `python` is far likelier a label than an assertion with no value.
    if found[3] is None and "-" not in found[1]:
        return {"type": "equals", "value": text}
    value: Any = found[3]
    if value and found[2].endswith(("-any", "-all")):
        parts = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True, escapechar="\\"))
        value = [part.strip() for part in parts]
    return {"type": found[1], "value": value}


def _check(assertion: Mapping[str, Any], row: Mapping[str, Any], where: str) -> Check:
    name, value = str(assertion.get("type")), assertion.get("value")
    kind = name.removeprefix("not-")
    if kind not in SCORERS or (SCORERS[kind] == "json" and value):
        remedy = f"Use one of: {', '.join(SCORERS)}. {_OWN_CODE}"
        raise InputError(where, f"the assertion `{name}` is not supported in this form", remedy)
    for key in (key for key in assertion if key not in _SUPPORTED_KEYS):
        raise InputError(
            where, f"an assertion's `{key}` is not supported", f"Remove it. {_OWN_CODE}"
        )
    scorer = SCORERS[kind]
    if isinstance(value, str) and kind.endswith(("-any", "-all")):
        value = [part.strip() for part in value.split(",")]
    listed = value if isinstance(value, list) and kind != "equals" else [value]
    values = [_filled(each, row, where) for each in listed]
    if scorer != "json" and not all(values):
        raise InputError(where, f"the assertion `{name}` has no value", "Write it after a colon.")
    if kind == "starts-with":
        values = [rf"\A{re.escape(each)}" for each in values]
    if kind.endswith("factuality"):
        values = [f"Its facts do not disagree with this right answer: {each}" for each in values]
    for pattern in values if scorer == "pattern" else ():
        try:
            re.compile(pattern)
        except re.error as error:
            raise InputError(where, f"invalid pattern: {error}", "Correct it.") from None
    check: Check = {"scorer": scorer, "values": values}
    check |= {"all": True} if kind.endswith("-all") else {}
    check |= {"whole": True} if kind == "is-json" else {}
    check |= {"match_case": True} if scorer not in ("json", "rubric") and kind[0] != "i" else {}
    return check | ({"negated": True} if kind != name else {})


def _filled(value: object, row: Mapping[str, Any], where: str) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    if value.startswith(_FILE):
        raise InputError(where, f"an assertion stands for a file, {value:.60}", "Write it out.")
    try:
        return fill_strictly(value, row) if "{{" in value or "{%" in value else value
    except ValueError as error:
        raise InputError(where, f"{value!r:.60} cannot be filled: {error}", "Correct it.") from None
