"""Why one verdict fell as it did: its numbers, and its worst rollouts."""

from statistics import fmean
from typing import Any

from evolve.common.errors import InputError
from evolve.common.schema import suggest
from evolve.events.records import Rollout, TrialOpened
from evolve.proof.gate import Measured
from evolve.report.diffs import entry_diff
from evolve.report.entries import FATES, Entry, read_entries, trials_of
from evolve.report.outcome_text import outcome_of
from evolve.report.trials import Trial
from evolve.store.history import History, run_state
from evolve.store.proofs import SET_PREFIX, subject_name
from evolve.store.run import Run
from evolve.workspace.rubric import Objective

WORST_SHOWN = 3


def explain(history: History, wanted: str, runs: list[str] | None = None) -> dict[str, Any]:
    """All that is known of a mutation, a set or a run. The start of an id is enough."""
    name = _resolve(history, wanted)
    trims = (run for run in reversed(history.runs.values()) if run.is_inquiry)
    name = next(
        (run.id for run in trims if name in (p.id for p in run.live_proofs if p.is_set)), name
    )
    if run := history.runs.get(name):
        found = outcome_of(history, run).data() if run.is_inquiry else run.summary()
        return found | {"id": name, "state": run_state(history, run), "halt": run.halt}
    if not (entries := read_entries(history, runs, name)):
        raise InputError(name, "that run has no such mutation", "Leave out `--run`.")
    if name.startswith(SET_PREFIX):
        own = (trial for trial in trials_of(entries) if trial.name == name)
        return {"id": name, "sets": [_set(history, trial, entries) for trial in own]}
    return {"id": name, "entries": [_explained(history, entry) for entry in entries]}


def _resolve(history: History, wanted: str) -> str:
    names = {str(row.data.get("id")) for row in history.rows("mutations", ("proposed", "changed"))}
    for run in history.runs.values():
        tests = (test for arm in run.arms for test in run.events(TrialOpened, arm))
        proofs = (proof.id for proof in run.live_proofs)
        names |= {run.id, *(proofs if run.is_inquiry else map(subject_name, tests))}
    matches = [wanted] if wanted in names else sorted(n for n in names if n.startswith(wanted))
    if len(matches) > 1:
        cause = f"{len(matches):,} ids start like this, such as {', '.join(matches[:3])}"
        raise InputError(wanted, cause, "Give more of the id.")
    if not matches:
        remedy = suggest(wanted, names) if 0 < len(names) < 2_000 else "See `evolve log --all`."
        raise InputError(wanted, "the ledger has no such mutation or run", remedy)
    return matches[0]


def _explained(history: History, entry: Entry) -> dict[str, Any]:
    run, found = history.runs.get(entry.last.run), entry.estimate
    lines = entry_diff(entry, run.started.policy if run else None)
    own = [trial for trial in entry.trials if not trial.is_set]
    return entry.data() | {
        "meaning": FATES[entry.group][1] if entry.group in FATES else "",
        "diff": [f"{line.sign} {line.text}" for line in lines],
        "screen": found and found.model_dump(exclude={"id"}),
        "tests": [_test(history, run, trial) for trial in own] if run else [],
        "sets": [trial.data() for trial in entry.trials if trial.is_set],
        "caveats": run.started.caveats if run else [],
    }


def _set(history: History, trial: Trial, entries: list[Entry]) -> dict[str, Any]:
    """Each member has the estimate with which it entered the test, and its status since."""
    run = history.runs[trial.opened.run]
    own = {entry.id: entry for entry in entries if trial in entry.trials}
    latest = {change.id: change.kind for change in history.changes}
    live = trial.status == "kept" and trial.opened.arm == "gate"
    members = [
        member.model_dump()
        | {"section": own[name].label, "text": own[name].text}
        | {"status": "reverted" if live and latest.get(name) == "revert" else own[name].status}
        for name, member in trial.members.items()
    ]
    test = _test(history, run, trial)
    return trial.data() | {"members": members, "test": test, "caveats": run.started.caveats}


def _test(history: History, run: Run, trial: Trial) -> dict[str, Any]:
    plan, decision, objective = trial.plan, trial.decision, run.objective
    rollouts = list(history.rollouts(run.id, trial.opened.arm))
    slots = {rollout.slot: rollout for rollout in rollouts if rollout.trial == trial.number}
    # Rollouts that were under way when the verdict fell had no part in it.
    count = trial.pairs if decision else len(plan.seeds)
    pairs = [(slots[s], slots[s + 1]) for s in range(0, 2 * count, 2) if {s, s + 1} <= slots.keys()]
    blamed = {"critical": objective.critical, "auxiliary": objective.auxiliary}
    suspects = blamed.get(decision.cause if decision else "", [])
    gaps_first = decision is not None and decision.cause == "incomplete"
    open_to_view = _in_the_search(rollouts, trial) if plan.holdout_pairs else pairs
    ranked = sorted(open_to_view, key=lambda pair: _rank(pair, objective, suspects, gaps_first))
    worst = [pair for pair in ranked if _flawed(pair, objective)][:WORST_SHOWN]
    shown = {"seed", "scores", "gap", "note", "log"}
    return {
        "trial": trial.number,
        "goal": objective.goal,
        "rule": plan.rule,
        "alpha": plan.alpha,
        "margin": plan.margin,
        "pairs": len(pairs),
        "holdout_pairs": min(plan.holdout_pairs, len(pairs)),
        "planned_pairs": len(plan.seeds),
        "rechecks": decision.pairs - trial.pairs if decision else 0,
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


def _in_the_search(rollouts: list[Rollout], trial: Trial) -> list[Measured]:
    """By seed, the champion's rollout and the last of those that had most of the members on."""
    searched = [each for each in rollouts if each.purpose != "holdout"]
    before = {each.seed: each for each in searched if each.policy == trial.plan.before}

    def likeness(rollout: Rollout) -> int:
        whole = rollout.policy == trial.plan.after
        return len(trial.members) + 1 if whole else len(trial.members.keys() & set(rollout.on))

    after = {each.seed: each for each in sorted(filter(likeness, searched), key=likeness)}
    return [(before[seed], rollout) for seed, rollout in after.items() if seed in before]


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
