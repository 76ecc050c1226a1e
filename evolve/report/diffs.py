"""What differs between two values of a section, and between the ledger and the live policy."""

import json
import re
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from evolve.events import changes
from evolve.events.records import Changed
from evolve.policy import Policy, load_policy
from evolve.policy.mutation import Value
from evolve.report.summary import policy_diff
from evolve.store.history import History, Run

CONTEXT = 2
# Below this likeness, marking the changed words of a line would mark nearly all of them.
ALIKE = 0.5
MOST_WORDS_COMPARED = 2_000


class Line(NamedTuple):
    """`sign` is +, - or a space. Each part is a text, and whether it is a changed word."""

    sign: str
    parts: list[tuple[str, bool]]

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.parts)


def value_diff(before: Value, after: Value) -> list[Line]:
    old, new = _lines(before), _lines(after)
    lines: list[Line] = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT):
        if group[0][1]:
            lines.append(_whole(" ", "…"))
        for kind, a, b, c, d in group:
            if kind == "equal":
                lines += [_whole(" ", text) for text in old[a:b]]
            elif b - a == d - c:
                pairs = [_reworded(*both) for both in zip(old[a:b], new[c:d], strict=True)]
                lines += [pair[side] for side in (0, 1) for pair in pairs]
            else:
                lines += [_whole("-", t) for t in old[a:b]] + [_whole("+", t) for t in new[c:d]]
    return lines


def live_diff(history: History, run: Run | None) -> dict[str, Any]:
    """The live policy against the start of a run, or with no run against that of the ledger."""
    live = load_policy(history.layout.policies)
    made = _changes_since(history, run)
    undone = ((change.surface, change.section, change.previous) for change in reversed(made))
    start = run.started.policy if run else live.with_sections(*undone)
    old, new = start.sections(), live.sections()
    known = _as_recorded(history, start).sections()
    sections = [
        {
            "surface": key[0],
            "section": key[1],
            "before": old.get(key),
            "after": new.get(key),
            "mutations": [
                change.id
                for change in {c.id: c for c in made if (c.surface, c.section) == key}.values()
                if change.kind != "revert" and changes.stands(change, live)
            ],
            "edited": known.get(key) != new.get(key),
        }
        for key in old | new | known
        if not old.get(key) == new.get(key) == known.get(key)
    ]
    return {
        "run": run.id if run else None,
        "before": start.hash,
        "after": live.hash,
        "sections": sections,
        "diff": "\n".join(policy_diff(start, live)),
    }


def diff_lines(found: dict[str, Any]) -> list[str]:
    since = f"since run {found['run']} began" if found["run"] else "since the ledger began"
    if not found["sections"] and not found["diff"]:
        return [f"The policy has not changed {since}."]
    lines = [f"Changes to the policy {since}:"]
    for each in found["sections"]:
        sources = each["mutations"] + (["edited by hand"] if each["edited"] else [])
        lines.append(f"  {each['surface']}.{each['section']}: {', '.join(sources) or 'changed'}")
    return [*lines, "", found["diff"]]


def _changes_since(history: History, run: Run | None) -> list[Changed]:
    since = run.rows[0].data["time"] if run else ""
    events = (row.event for row in history.change_rows if row.data["time"] >= since)
    return [event for event in events if isinstance(event, Changed)]


def _as_recorded(history: History, start: Policy) -> Policy:
    """The live policy as it would be if nobody had edited it since the last run began."""
    last = next(reversed(history.runs.values()), None)
    made = ((c.surface, c.section, c.value) for c in _changes_since(history, last))
    return (last.started.policy if last else start).with_sections(*made)


def _lines(value: Value) -> list[str]:
    if isinstance(value, list):
        return [line for item in value for line in item.splitlines()] or ["[]"]
    if value is None:
        return []
    return (value.splitlines() if isinstance(value, str) else []) or [json.dumps(value)]


def _whole(sign: str, text: str) -> Line:
    return Line(sign, [(text, False)])


def _reworded(before: str, after: str) -> tuple[Line, Line]:
    old, new = (re.findall(r"\s+|\S+\s*", text) for text in (before, after))
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    if len(old) + len(new) > MOST_WORDS_COMPARED or matcher.ratio() < ALIKE:
        return _whole("-", before), _whole("+", after)
    steps = matcher.get_opcodes()
    return (
        Line("-", [("".join(old[a:b]), kind != "equal") for kind, a, b, _, _ in steps if a < b]),
        Line("+", [("".join(new[c:d]), kind != "equal") for kind, _, _, c, d in steps if c < d]),
    )
