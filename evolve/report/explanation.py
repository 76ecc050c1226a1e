"""Why one verdict fell as it did: its numbers, and its worst rollouts."""

from statistics import fmean
from typing import Any

from evolve.errors import InputError
from evolve.events.records import Rollout
from evolve.report.diffs import value_diff
from evolve.report.entries import FATES, Entry, Trial, read_entries
from evolve.schema import suggest
from evolve.selection.gate import Measured
from evolve.store.history import History, Run, run_state
from evolve.workspace.rubric import Objective

WORST_SHOWN = 3


def explain(history: History, wanted: str, runs: list[str] | None = None) -> dict[str, Any]:
    """All that is known of a mutation or a run. The start of an id is enough, if it is unique."""
    name = _resolve(history, wanted)
    if run := history.runs.get(name):
        return run.summary() | {"id": name, "state": run_state(history, run), "halt": run.halt}
    if not (entries := read_entries(history, runs, name)):
        raise InputError(name, "that run has no such mutation", "Leave out `--run`.")
    return {"id": name, "entries": [_explained(history, entry) for entry in entries]}


def _resolve(history: History, wanted: str) -> str:
    names = {str(row.data.get("id")) for row in history.rows("mutations", ("proposed",))}
    for run in history.runs.values():
        nulls = (row for row in run.rows if (row.type, row.arm) == ("trial_opened", "never"))
        names |= {run.id, *(f"never-{row.data['trial']}" for row in nulls)}
    matches = [wanted] if wanted in names else sorted(n for n in names if n.startswith(wanted))
    if len(matches) > 1:
        cause = f"{len(matches):,} ids start like this, such as {', '.join(matches[:3])}"
        raise InputError(wanted, cause, "Give more of the id.")
    if not matches:
        remedy = suggest(wanted, names) if 0 < len(names) < 2_000 else "See `evolve log --all`."
        raise InputError(wanted, "the ledger has no such mutation or run", remedy)
    return matches[0]


def _explained(history: History, entry: Entry) -> dict[str, Any]:
    run, change, mutation = history.runs.get(entry.last.run), entry.change, entry.mutation
    lines = value_diff(change.previous, change.value) if change else []
    if mutation and run and not change:
        added = entry.proposed and entry.proposed.data.get("added")
        before = run.started.policy.get(mutation.surface, mutation.section)
        lines = value_diff(None, added) if added else value_diff(before, mutation.value)
    screened = entry.screened
    return entry.data() | {
        "meaning": FATES[entry.fate][1] if entry.fate in FATES else "",
        "diff": [f"{line.sign} {line.text}" for line in lines],
        "screen": screened and {"rollouts": screened.rollouts, "gain": screened.gain},
        "tests": [_test(history, run, trial) for trial in entry.trials] if run else [],
        "caveats": run.started.caveats if run else [],
    }


def _test(history: History, run: Run, trial: Trial) -> dict[str, Any]:
    plan, decision, objective = trial.plan, trial.decision, run.objective
    rollouts = history.rollouts(run.id, trial.opened.arm)
    slots = {rollout.slot: rollout for rollout in rollouts if rollout.trial == trial.number}
    # Rollouts that were under way when the verdict fell had no part in it.
    count = decision.pairs if decision else len(plan.seeds)
    pairs = [(slots[s], slots[s + 1]) for s in range(0, 2 * count, 2) if {s, s + 1} <= slots.keys()]
    blamed = {"critical": objective.critical, "auxiliary": objective.auxiliary}
    suspects = blamed.get(decision.cause if decision else "", [])
    gaps_first = decision is not None and decision.cause == "incomplete"
    ranked = sorted(pairs, key=lambda pair: _rank(pair, objective, suspects, gaps_first))
    worst = [pair for pair in ranked if _flawed(pair, objective)][:WORST_SHOWN]
    shown = {"seed", "scores", "gap", "note", "log"}
    return {
        "trial": trial.number,
        "goal": objective.goal,
        "rule": plan.rule,
        "alpha": plan.alpha,
        "margin": plan.margin,
        "pairs": len(pairs),
        "planned_pairs": len(plan.seeds),
        "decision": decision and decision.model_dump(),
        "dimensions": _dimensions(pairs, objective),
        "gaps": {
            "champion": sum(bool(before.gap) for before, _ in pairs),
            "candidate": sum(bool(after.gap) for _, after in pairs),
        },
        "worst": [
            after.model_dump(mode="json", include=shown) | {"champion_scores": before.scores}
            for before, after in worst
        ],
    }


def _dimensions(pairs: list[Measured], objective: Objective) -> dict[str, Any]:
    found = {}
    for name in sorted(objective.rubric, key=lambda name: name not in objective.critical):
        read, sign = objective.reader(name), objective.rubric[name].sign
        values = ((read(before.scores), read(after.scores)) for before, after in pairs)
        if both := [(old, new) for old, new in values if old is not None and new is not None]:
            found[name] = {
                "tier": objective.rubric[name].tier,
                "champion": sign * fmean(old for old, _ in both),
                "candidate": sign * fmean(new for _, new in both),
                "better": sum(new > old for old, new in both),
                "worse": sum(new < old for old, new in both),
            }
    return found


def _loss(before: Rollout, after: Rollout, objective: Objective, name: str) -> float:
    read = objective.reader(name)
    old, new = read(before.scores), read(after.scores)
    return 0.0 if old is None or new is None else (old - new) / objective.rubric[name].span


def _flawed(pair: Measured, objective: Objective) -> bool:
    before, after = pair
    fell = any(_loss(before, after, objective, name) > 0 for name in objective.rubric)
    return fell or objective.value(after.scores) != objective.best


def _rank(
    pair: Measured, objective: Objective, suspects: list[str], gaps_first: bool
) -> tuple[float, ...]:
    """First the pairs that show the verdict's cause, then the goal's falls and lowest scores."""
    before, after = pair
    old, new = objective.value(before.scores), objective.value(after.scores)
    harm = max((_loss(before, after, objective, name) for name in suspects), default=0.0)
    fall = 0.0 if old is None or new is None else old - new
    return objective.complete(after.scores) == gaps_first, -harm, -fall, new or 0.0
