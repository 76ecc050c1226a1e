"""`evolve diff`: how the live policy differs from where a run began, and why."""

from typing import Any

from evolve.common import words
from evolve.events import changes
from evolve.events.records import Changed
from evolve.policy import Policy, Surface
from evolve.policy.mutation import Value
from evolve.proof.statistics import grouped
from evolve.report.diffs import policy_diff
from evolve.report.model import Details, Notice, Report, Section, Text
from evolve.report.sections.changes import TESTED_TOGETHER
from evolve.report.sections.live_policy import broken_set
from evolve.store.history import History
from evolve.store.live_policy import LivePolicy
from evolve.store.run import Run


def diff_report(history: History, run: Run | None) -> Report:
    found, live = _differences(history, run), history.live_policy()
    since = f"since run {run.id} began" if run else "since the first run"
    if not found["sections"] and not found["diff"]:
        return Report(lead=f"Nothing has changed {since}.", data=found)
    rows = [
        (f"{each['surface']}.{each['section']}", _source(each, live)) for each in found["sections"]
    ]
    shown = {proof["id"] for proof in found["proofs"]}
    texts = [TESTED_TOGETHER] if any(p.is_set and p.id in shown for p in live.proofs) else []
    texts += [broken_set(proof, live) for proof in live.broken if proof.id in shown]
    return Report(
        notices=[Notice("sets", "plain", text) for text in texts],
        sections=[
            Section("sources", f"Changed {since}:", [Details(rows)] if rows else [], brief=True),
            Section("diff", "", [Text(found["diff"])], brief=True),
        ],
        data=found,
    )


def _source(section: dict[str, Any], live: LivePolicy) -> str:
    proofs = ((live.proof_of(name), name) for name in section["mutations"])
    parts = []
    for test, own in grouped((proof.id if proof else "", name) for proof, name in proofs).items():
        how = f"tested with others as {test}" if test else "applied by you, with no test"
        parts.append(f"{words.some(own)}, {'tested alone' if [test] == own else how}")
    return "; ".join(parts + ["edited by hand"] * section["edited"]) or "changed"


def _differences(history: History, run: Run | None) -> dict[str, Any]:
    """The live policy against the start of a run, or with no run against that of the ledger."""
    known, made = history.live_policy(), _changes_since(history, run)
    live = known.policy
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
    proofs = {proof.id: proof for proof in map(known.proof_of, held) if proof}
    return {
        "run": run.id if run else None,
        "before": start.hash,
        "after": live.hash,
        "sections": sections,
        "proofs": [
            proof.model_dump(mode="json") | {"reverted": known.reverted(proof.ids)}
            for proof in known.proofs
            if proofs.get(proof.id) is proof
        ],
        "diff": "\n".join(policy_diff(start, live)),
    }


def _changes_since(history: History, run: Run | None) -> list[Changed]:
    since = run.began if run else ""
    events = (row.event for row in history.change_rows if row.time >= since)
    return [part for each in events if isinstance(each, Changed) for part in changes.parts(each)]


def _first_known(history: History, live: Policy) -> Policy:
    """The policy before all that the ledger holds. A `measure` records one too."""
    first = next(iter(history.runs.values()), None)
    later = len(_changes_since(history, first)) if first else 0
    made = [part for change in history.changes for part in changes.parts(change)]
    undone = ((*change.place, change.previous) for change in made[::-1][later:])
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
