"""`evolve log`: every run, with the changes that it tested."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from evolve.common import words
from evolve.proof.statistics import grouped
from evolve.report.model import Block, Notice, Report, Section, Step, Table, Text
from evolve.report.render.spreadsheet import as_rows
from evolve.report.sections.changes import TESTED_TOGETHER, reason_for
from evolve.report.views.runs import in_brief
from evolve.report.wording import Wording, wording_of
from evolve.store.history import History
from evolve.store.proposals import Proposal, read_proposals
from evolve.store.run import Run
from evolve.store.trials import Trial

MEMBERS_SHOWN = 3
COLUMNS = (
    *("run", "arm", "time", "id", "status", "cause", "section"),
    *("pairs", "search_gain", "search_low", "search_high", "z"),
    *("reason", "hypothesis", "evidence", "value"),
    *("basis", "set", "set_size", "set_gain", "screen_gain", "screen_chance", "screen_rollouts"),
)
_HEAD = ("Id", "Status", "Gain", "Section", "Why")

type Row = tuple[str, ...]


def log_report(history: History, runs: Sequence[str] | None, *, every: bool) -> Report:
    """With `every`, changes that had no test are listed too."""
    proposals, shown = read_proposals(history, runs), runs or list(history.runs)
    by_run = grouped((each.run, each) for each in proposals)
    began = {name: own[0].last.time for name, own in by_run.items()}
    began |= {name: history.runs[name].began for name in shown}
    sections = []
    for name in sorted(began, key=began.__getitem__):
        title = f"By you, {words.moment(began[name])}"
        if run := history.runs.get(name):
            title = f"Run {name} ({', '.join(run.arms)}): {in_brief(history, run)}"
        blocks = _blocks(run, by_run.get(name, []), every)
        sections.append(Section(name, title, blocks, brief=True))
    sets = [trial for trial in trials_of(proposals) if trial.is_set]
    data = {
        "entries": list(map(proposal_data, proposals)),
        "sets": list(map(set_data, sets)),
        "caveats": {name: history.runs[name].started.caveats for name in shown},
        "torn": sorted(set(history.torn)),
    }
    if not sections:
        return Report(lead="Nothing has run here yet. Try `evolve run`.", data=data)
    return Report(
        notices=[Notice("sets", "plain", TESTED_TOGETHER)] if sets else [],
        next=Step("explain", "`evolve log ID` tells more of a change, a set or a run."),
        sections=sections,
        data=data,
    )


def as_tsv(proposals: Iterable[Proposal]) -> str:
    """A proposal is one line."""

    def cell(value: object) -> object:
        if isinstance(value, list | bool):
            value = json.dumps(value, ensure_ascii=False)
        if not isinstance(value, str):
            return value
        return "\\n".join(value.replace("\t", "\\t").splitlines())

    rows = ([cell(value) for value in proposal_data(each).values()] for each in proposals)
    return as_rows([COLUMNS, *rows], "excel-tab").removesuffix("\n")


def trials_of(proposals: Iterable[Proposal]) -> list[Trial]:
    """Each test once, in the order in which they began."""
    by_run = grouped((trial.run, trial) for each in proposals for trial in each.trials)
    return [trial for own in by_run.values() for trial in sorted(set(own), key=lambda t: t.seq)]


def proposal_data(proposal: Proposal) -> dict[str, Any]:
    """A row of `--json` and `--tsv`. A set's figures are never given as a member's."""
    mutation, estimate = proposal.mutation, proposal.estimate
    source = proposal.change or mutation
    row = dict.fromkeys(COLUMNS) | {
        "run": proposal.run,
        "arm": proposal.arm,
        "time": proposal.last.time,
        "id": proposal.id or None,
        "status": proposal.status,
        "cause": "no_gain" if proposal.cause == "spared" else proposal.cause or None,
        "section": proposal.section or None,
        "reason": reason_for(proposal),
        "hypothesis": proposal.hypothesis,
        "evidence": mutation.evidence if mutation else "",
        "value": source.value if source else proposal.text or None,
        "basis": "screen" if estimate else None,
    }
    if own := proposal.own_trial:
        row |= _figures(own) | {"basis": "own_test"}
    if shared := proposal.set_trial:
        row |= {"basis": "set_test", "set": shared.name, "set_size": len(shared.members)}
        row["set_gain"] = _figures(shared)["search_gain"]
    if estimate:
        row |= {f"screen_{key}": value for key, value in estimate if key != "id"}
    return row


def set_data(trial: Trial) -> dict[str, Any]:
    return {
        "run": trial.run,
        "arm": trial.arm,
        "id": trial.name,
        "status": trial.status,
        "cause": trial.decision and trial.decision.cause,
        **_figures(trial),
        "reason": trial.decision.reason if trial.decision else "",
        "members": [member.model_dump() for member in trial.members.values()],
    }


def _figures(trial: Trial) -> dict[str, Any]:
    found = trial.decision and trial.decision.estimate
    return {
        "pairs": trial.pairs if trial.decision else None,
        "search_gain": found and found.gain,
        "search_low": found and found.low,
        "search_high": found and found.high,
        "z": trial.decision and trial.decision.z,
    }


def _blocks(run: Run | None, own: list[Proposal], every: bool) -> list[Block]:
    told = wording_of(run) if run else None
    shown = [each for each in own if every or each.trials or each.change or each.harm]
    blocks: list[Block] = []
    for arm, some in grouped((each.arm, each) for each in shown).items():
        blocks += [Text(f"The {arm} arm:")] if run and run.arms[1:] else []
        blocks.append(Table(_HEAD, _rows(some, told, every)))
    if untested := len(own) - len(shown):
        blocks.append(Text(f"{words.counted(untested, 'change')} had no test. `--all` lists them."))
    blocks += [Text(f"Note: {caveat}") for caveat in (run.started.caveats if run else ())]
    return blocks or [Text("It tested no change.")]


def _rows(proposals: list[Proposal], told: Wording | None, every: bool) -> list[Row]:
    """In the order of events. A set's row has its members below it, or the best few."""
    alone = (each for each in proposals if not each.set_trial or each.harm)
    groups = [(each.last.seq, [_row(each, told)]) for each in alone]
    for trial in (trial for trial in trials_of(proposals) if trial.is_set):
        members = [each for each in proposals if each.set_trial is trial and not each.harm]
        members.sort(key=lambda each: -(trial.members[each.id].gain or 0.0))
        listed = members if every else [each for each in members if each.passed][:MEMBERS_SHOWN]
        rows = [_set_row(trial, members, told)]
        rows += [(f"- {each.id}", *_row(each, told)[1:-1], "") for each in listed]
        if listed and (hidden := len(members) - len(listed)):
            rows.append((f"- {hidden:,} more", "", "", "", f"`evolve log {trial.name}` lists them"))
        groups.append((trial.seq, rows))
    return [row for _, rows in sorted(groups) for row in rows]


def _row(proposal: Proposal, told: Wording | None) -> Row:
    gain, estimate = _gain(proposal.own_trial, told), proposal.estimate
    if told and estimate and not gain:
        gain = f"{told.guess(estimate.gain)}, from {told.calls(estimate.rollouts)}"
    elif not gain and proposal.proposed and not (proposal.trials or proposal.change):
        gain = "not measured"
    status, why = proposal.status.replace("_", " "), words.one_line(reason_for(proposal), 120)
    return proposal.id or "-", status, gain, proposal.section, why


def _set_row(trial: Trial, members: list[Proposal], told: Wording | None) -> Row:
    status, why = trial.status, trial.decision.reason if trial.decision else ""
    if status == "kept" and members and all(each.status == "reverted" for each in members):
        status, why = "reverted", members[0].reason
    size = f"{len(trial.members):,} changes"
    return trial.name, status, _gain(trial, told), size, words.one_line(why, 120)


def _gain(trial: Trial | None, told: Wording | None) -> str:
    found = trial and trial.decision and trial.decision.estimate
    return told.gain(found.gain) if told and found else ""
