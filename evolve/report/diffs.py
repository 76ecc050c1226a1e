"""What differs between two values of a section, and between the ledger and the live policy."""

import json
import re
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from evolve.common.tables import table
from evolve.events import changes
from evolve.events.records import Changed
from evolve.policy import Policy, Surface
from evolve.policy.mutation import Value
from evolve.proof.statistics import grouped
from evolve.report import basis, words
from evolve.report.entries import Entry
from evolve.report.summary import policy_diff
from evolve.store.history import History
from evolve.store.proofs import Proof
from evolve.store.run import Run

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


def entry_diff(entry: Entry, start: Policy | None) -> list[Line]:
    """What it changed, or would have changed in `start`. Of a list, only the new items."""
    if change := entry.change:
        added = changes.added_items(change.previous, change.value)
        return value_diff(None, added) if added else value_diff(change.previous, change.value)
    if not (entry.proposed and entry.mutation and start):
        return []
    surface, section, value = entry.mutation.change
    added = entry.proposed.data.get("added")
    return value_diff(None, added) if added else value_diff(start.get(surface, section), value)


def live_diff(history: History, run: Run | None) -> dict[str, Any]:
    """The live policy against the start of a run, or with no run against that of the ledger."""
    standing, made = history.standing(), _changes_since(history, run)
    live = standing.policy
    start = run.started.policy if run else _first_known(history, live)
    old, new = start.sections(), live.sections()
    edited = _edited(start, made, live)
    sections: list[dict[str, Any]] = [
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
            "edited": key in edited,
        }
        for key in old | new | dict.fromkeys(sorted(edited))
        if old.get(key) != new.get(key) or key in edited
    ]
    held = (name for section in sections for name in section["mutations"])
    proofs = {proof.id: proof for proof in map(standing.proof_of, held) if proof}
    return {
        "run": run.id if run else None,
        "before": start.hash,
        "after": live.hash,
        "sections": sections,
        "proofs": [
            proof.model_dump(mode="json") | {"reverted": standing.reverted(proof.ids)}
            for proof in standing.proofs
            if proofs.get(proof.id) is proof
        ],
        "diff": "\n".join(policy_diff(start, live)),
    }


def diff_lines(found: dict[str, Any]) -> list[str]:
    since = f"since run {found['run']} began" if found["run"] else "since the ledger began"
    if not found["sections"] and not found["diff"]:
        return [f"The policy has not changed {since}."]
    lines = [f"Changes to the policy {since}:"]
    proofs = [(Proof.model_validate(each), each["reverted"]) for each in found["proofs"]]
    sets = {name: proof.id for proof, _ in proofs if proof.is_set for name in proof.ids}
    for each in found["sections"]:
        sources = _sources(each["mutations"], sets) + (["edited by hand"] if each["edited"] else [])
        lines.append(f"  {each['surface']}.{each['section']}: {', '.join(sources) or 'changed'}")
    proved = {name for proof, _ in proofs for name in proof.ids}
    held = (name for each in found["sections"] for name in each["mutations"])
    rows = [(proof.id, basis.proved(proof) + _less(gone)) for proof, gone in proofs]
    rows += [(name, "applied by you, with no test") for name in held if name not in proved]
    if rows:
        lines += ["", "What they rest on:", *(f"  {line}" for line in table(rows))]
    return [*lines, *([basis.SET_CAVEAT] if sets else []), "", found["diff"]]


def _sources(names: list[str], sets: dict[str, str]) -> list[str]:
    groups = grouped((sets.get(name, name), name) for name in names)
    return [
        key if own == [key] else f"{f'{len(own):,} changes' if own[1:] else own[0]} of {key}"
        for key, own in groups.items()
    ]


def _less(gone: list[str]) -> str:
    return f"; without {words.some(gone)} it is no longer exactly what was proved" if gone else ""


def _changes_since(history: History, run: Run | None) -> list[Changed]:
    since = run.rows[0].data["time"] if run else ""
    events = (row.event for row in history.change_rows if row.data["time"] >= since)
    return [event for event in events if isinstance(event, Changed)]


def _first_known(history: History, live: Policy) -> Policy:
    """The policy before all that the ledger holds. A `measure` records one too."""
    first = next(iter(history.runs.values()), None)
    later = len(_changes_since(history, first)) if first else 0
    undone = ((*change.place, change.previous) for change in history.changes[::-1][later:])
    return (first.started.policy if first else live).with_sections(*undone)


def _edited(start: Policy, made: list[Changed], live: Policy) -> set[tuple[Surface, str]]:
    """The sections that were, at some point, not as the last recorded change had left them."""
    known: dict[tuple[Surface, str], Value] = dict(start.sections())
    found = set()
    for change in made:
        if known.get(change.place) != change.previous:
            found.add(change.place)
        known[change.place] = change.value
    now = live.sections()
    return found | {key for key in known | now if known.get(key) != now.get(key)}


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
