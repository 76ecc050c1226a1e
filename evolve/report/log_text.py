"""`evolve log`, as plain lines and as rows for a spreadsheet."""

import csv
import json
from collections.abc import Iterator
from io import StringIO
from itertools import groupby
from textwrap import indent
from typing import Any

from evolve.common.tables import table
from evolve.events.records import Estimate, Member
from evolve.proof.rulebook import TESTS
from evolve.report import basis, words
from evolve.report.entries import COLUMNS, FATES, Entry, trials_of
from evolve.report.outcome_text import in_brief, outcome_lines, outcome_of
from evolve.report.summary import summary_lines
from evolve.report.trials import Trial
from evolve.store.history import History, run_state
from evolve.store.run import Run

NOTE_CHARS = 1_200
MEMBERS_SHOWN = 3
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def log_lines(history: History, entries: list[Entry], runs: list[str], every: bool) -> list[str]:
    """Each run with its tests and changes, and with `every` its other proposals too."""
    grouped = {run: list(own) for run, own in groupby(entries, lambda entry: entry.last.run)}
    began = {run: own[0].last.data["time"] for run, own in grouped.items()}
    began |= {run: history.runs[run].rows[0].data["time"] for run in runs}
    lines: list[str] = []
    for name in sorted(began, key=lambda name: began[name]):
        run, own = history.runs.get(name), grouped.get(name, [])
        lines.append(
            _heading(history, run) if run else f"By the operator, {words.moment(began[name])}"
        )
        shown = [e for e in own if every or e.trials or e.change or e.group == "culprit"]
        header = ("Id", "Arm", "Status", "Tested gain", "Pairs", "Section", "Why")
        lines += [f"  {line}" for line in table([header, *_rows(shown, every)])] if shown else []
        if untested := len(own) - len(shown):
            lines.append(
                f"  {words.counted(untested, 'proposal')} had no test. `--all` lists them."
            )
        lines += [*(f"  Note: {note}" for note in (run.started.caveats if run else ())), ""]
    if not lines:
        return ["The ledger is empty. Try `evolve run`."]
    return [
        *lines,
        "Only a run's holdout gain is a claim. Any other figure is an estimate.",
        *([basis.SET_CAVEAT] if any(entry.set_trial for entry in entries) else []),
        "`evolve log ID` explains one verdict.",
    ]


def tsv(entries: list[Entry]) -> str:
    out = StringIO()
    writer = csv.writer(out, "excel-tab", lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(_cell, entry.data().values()) for entry in entries)
    return out.getvalue().removesuffix("\n")


def explanation_lines(history: History, explained: dict[str, Any]) -> list[str]:
    if run := history.runs.get(explained["id"]):
        heading = _heading(history, run)
        if run.is_inquiry:
            return [heading, "", *outcome_lines(outcome_of(history, run))]
        if run.arms[-1] in run.finished:
            return [heading, "", *summary_lines(history, run)]
        cause = [f"Cause: {run.halt}"] if run.halt else []
        notes = [f"Note: {caveat}" for caveat in run.started.caveats]
        return [heading, *cause, "It has no verdict: the holdout has not judged it.", *notes]
    stories = [
        *map(_story, explained.get("entries", ())),
        *map(_set_story, explained.get("sets", ())),
    ]
    return [line for story in stories for line in ("", *story)][1:]


def _heading(history: History, run: Run) -> str:
    if run.is_inquiry:
        return f"Run {run.id} ({run.arms[0]}): {in_brief(history, run)}"
    arm = run.finished.get(run.arms[-1])
    told = arm.verdict if arm and run.is_search else run_state(history, run)
    if arm and arm.holdout and arm.holdout.goal:
        told += (
            f", holdout gain {words.estimate(arm.holdout.goal.estimate, run.alpha_of(arm.holdout))}"
        )
    return f"Run {run.id} ({', '.join(run.arms)}): {told}"


def _rows(entries: list[Entry], every: bool) -> list[tuple[str, ...]]:
    """In the order of events. A set's row has its members below it, or the first few."""
    blocks = [
        (entry.last.data["seq"], [_row(entry)])
        for entry in entries
        if not entry.set_trial or entry.group == "culprit"
    ]
    for trial in (trial for trial in trials_of(entries) if trial.is_set):
        own = {entry.id: entry for entry in entries if trial in entry.trials}
        members = [
            m for m in basis.best_first(trial.members.values()) if every or own[m.id].is_kept
        ]
        members = [m for m in members if own[m.id].set_trial is trial]
        shown = members if every else members[:MEMBERS_SHOWN]
        rows = [_set_row(trial, list(own.values())), *(_member_row(m, own[m.id]) for m in shown)]
        if hidden := len(members) - len(shown):
            more = f"`evolve log {trial.name}` lists them"
            rows.append((f"  {hidden:,} more", "", "", "", "", "", more))
        blocks.append((trial.opened.data["seq"], rows))
    return [row for _, rows in sorted(blocks) for row in rows]


def _figures(trial: Trial | None) -> tuple[str, str]:
    if not trial or not trial.decision:
        return "", ""
    found = trial.decision.estimate
    return words.number(found.gain, True) if found else "", f"{trial.pairs:,}"


def _row(entry: Entry) -> tuple[str, ...]:
    tested = entry.decision and entry.status != "reverted"
    why = FATES[entry.fate][0].lower() if tested else words.one_line(entry.reason, 100)
    status, figures = entry.status.replace("_", " "), _figures(entry.own_trial)
    why = "" if why == "kept" else why
    return entry.id or "-", entry.last.arm, status, *figures, entry.label, why


def _set_row(trial: Trial, members: list[Entry]) -> tuple[str, ...]:
    status, cause = trial.status, trial.decision.cause if trial.decision else "testing"
    why = "proved together" if cause == "gain" else FATES[cause][0].lower()
    if status == "kept" and all(entry.status == "reverted" for entry in members):
        status, why = "reverted", words.one_line(members[0].reason, 100)
    return trial.name, trial.opened.arm, status, *_figures(trial), f"{len(members):,} changes", why


def _member_row(member: Member, entry: Entry) -> tuple[str, ...]:
    why = "" if member.gain is None else f"estimate: {basis.estimate(member)}"
    return f"  {entry.id}", "", entry.status.replace("_", " "), "", "", entry.label, why


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers stay numbers."""
    if isinstance(value, list | bool):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = "\\n".join(value.replace("\t", "\\t").splitlines())
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _story(entry: dict[str, Any]) -> Iterator[str]:
    status = entry["status"].replace("_", " ").upper()
    yield f"{entry['id']}: {status} in run {entry['run']} ({entry['arm']})"
    yield words.one_line(entry["reason"] or entry["meaning"], 1_000)
    if not entry["section"]:
        yield "The unchanged policy was tested against itself, so any gain here is luck."
    labels = [label for label in ("section", "hypothesis", "evidence") if entry[label]]
    facts = [(label.capitalize(), words.one_line(entry[label], 1_000)) for label in labels]
    yield from (f"  {line}" for line in (table(facts) if facts else ()))
    yield from (f"    {line}" for line in entry["diff"])
    if (screen := entry["screen"]) and (entry["set"] or not entry["tests"]):
        yield (
            f"\nIts own effect is only an estimate: {basis.estimate(Member(id='', **screen))}. "
            f"That comes from {words.counted(screen['rollouts'], 'screening rollout')} with it on "
            "among other changes, and proves nothing."
        )
    for shared in entry["sets"]:
        yield from _shared_test(shared)
    for test in entry["tests"]:
        yield from _test(test, entry["status"] in ("kept", "reverted") and entry["arm"] == "gate")
    yield from (f"Note: {caveat}" for caveat in entry["caveats"])


def _shared_test(shared: dict[str, Any]) -> Iterator[str]:
    size = words.counted(len(shared["members"]), "change")
    yield f"\n{shared['id']}, all {size} together: {shared['status'].upper()}"
    yield f"  {shared['reason'] or FATES['testing'][1]}"
    yield f"  `evolve log {shared['id']}` has that test, and the other members."


def _set_story(shared: dict[str, Any]) -> Iterator[str]:
    status, members = shared["status"], {each["id"]: each for each in shared["members"]}
    yield f"{shared['id']}: {status.upper()} in run {shared['run']} ({shared['arm']})"
    yield f"{len(members):,} changes, tested together. {shared['reason']}".rstrip()
    if gone := [name for name, each in members.items() if each["status"] == "reverted"]:
        rest = f"{words.some(gone)} has" if not gone[1:] else f"{words.some(gone)} have"
        yield (
            "All of it has since been reverted."
            if len(gone) == len(members)
            else f"{rest} since been reverted, so the rest is no longer exactly what was proved."
        )
    if shared["cause"] == "gain":
        yield basis.SET_CAVEAT
    elif shared["cause"] not in (None, "coin"):
        yield "That is no verdict on any one of them."
    rows = [("Id", "Status", "Estimate, not proof", "Section", "Text")]
    for member in basis.best_first(map(Member.model_validate, members.values())):
        each = members[member.id]
        now = "kept later" if each["status"] == "kept" != status else each["status"]
        told = now.replace("_", " "), basis.estimate(member), each["section"]
        rows.append((member.id, *told, words.one_line(each["text"], 60)))
    yield from ("", *(f"  {line}" for line in table(rows)))
    yield from _test(shared["test"], status == "kept" and shared["arm"] == "gate")
    yield from (f"Note: {caveat}" for caveat in shared["caveats"])


def _test(test: dict[str, Any], selected: bool) -> Iterator[str]:
    decision = test["decision"] or {}
    pairs = f"{words.counted(test['pairs'], 'fresh pair')} of {test['planned_pairs']:,} planned"
    yield f"\nTest {test['trial']}: {pairs}, decided by {TESTS[test['rule']].description}."
    if test["rechecks"]:
        again = words.counted(test["rechecks"], "more pair")
        yield f"  Then {again} only checked that the scores repeat. No figure here counts them."
    if estimate := decision.get("estimate"):
        gain = words.estimate(Estimate(**estimate), test["alpha"])
        place = basis.place(test["holdout_pairs"], test["pairs"])
        yield f"  Gain in {test['goal']} on {place}: {gain}."
        if selected and decision["keep"] and test["rule"] != "exact" and not test["holdout_pairs"]:
            yield "  It was kept because this came out high, so the true gain is likely smaller."
    if decision.get("z") is not None:
        needed = decision["needed"]
        bar = f"a KEEP needed {needed:.2f}" if needed else "it was too early for a KEEP"
        yield f"  The evidence stood at z = {decision['z']:.2f}, and {bar}."
    if test["margin"] or decision.get("penalty"):
        cost = words.number(decision.get("penalty", 0.0))
        yield f"  It had to clear a margin of {test['margin']:g}, and {cost} for other losses."
    if any((gaps := test["gaps"]).values()):
        yield f"  Gaps: {gaps['candidate']} for the candidate, {gaps['champion']} for the champion."
    if test["dimensions"]:
        header = ("Dimension", "Tier", "Champion", "Candidate", "Pairs better", "Pairs worse")
        rows = [_dimension(name, seen) for name, seen in test["dimensions"].items()]
        yield from ("", *(f"  {line}" for line in table([header, *rows])))
        yield "  These are plain means of the pairs."
    if test["worst"]:
        where = " in the search, as the holdout's are never shown" * bool(test["holdout_pairs"])
        yield f"\nThe candidate's worst rollouts{where}"
    for rollout in test["worst"]:
        yield from _rollout(rollout)


def _dimension(name: str, seen: dict[str, Any]) -> tuple[str, ...]:
    means = (words.number(seen[side]) for side in ("champion", "candidate"))
    return name, seen["tier"], *means, f"{seen['better']:,}", f"{seen['worse']:,}"


def _rollout(rollout: dict[str, Any]) -> Iterator[str]:
    own, other = rollout["scores"] or {}, rollout["champion_scores"] or {}
    scores = ", ".join(
        f"{name} {words.number(value)}"
        + (f" (champion {words.number(other[name])})" if other.get(name, value) != value else "")
        for name, value in own.items()
    )
    yield f"  Seed {words.one_line(rollout['seed'], 200)}: {scores or f'a gap, {rollout["gap"]}'}"
    if rollout["note"]:
        yield indent(words.shortened(rollout["note"].strip(), NOTE_CHARS), "    | ")
    if rollout["log"]:
        yield f"    Transcript: {rollout['log']}"
