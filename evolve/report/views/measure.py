"""`evolve measure` and `evolve replicate`."""

from typing import Any

from evolve.report.model import Notice, Report, Tone
from evolve.report.sections import facts, live_policy, notices, record, scores
from evolve.report.sections.changes import SPARED
from evolve.report.views.two_policies import unfinished
from evolve.report.wording import wording_of
from evolve.store.arm import StoredArm
from evolve.store.history import History, run_state
from evolve.store.proposals import was_spared
from evolve.store.run import Run

_OUTCOMES: dict[str, tuple[Tone, str]] = {
    "upheld": ("good", "{name} passed its new test"),
    "overturned": ("bad", "{name} failed its new test, and has been taken out"),
    "rejected": ("plain", "{name} failed its new test"),
    "undecided": ("warn", "The new test of {name} did not settle it"),
}


def measure_report(history: History, run: Run) -> Report:
    arm, told = StoredArm(history, run, "measure"), wording_of(run)
    if not arm.finished:
        return unfinished(arm, "measurement")
    found = arm.baseline and arm.baseline.dimensions.get(run.goal)
    score = f"is {told.score(found.mean)}" if found else "could not be measured"
    return Report(
        f"On tuning cases, {told.mean_score} {score}",
        facts=[facts.spending([arm.spent], told)],
        notices=notices.caveats(run),
        sections=[
            scores.baseline_section(arm.baseline, told, brief=True),
            record.gaps_section(arm, told),
        ],
        data=_data(arm),
    )


def replicate_report(history: History, run: Run) -> Report:
    arm, told, name = StoredArm(history, run, "replicate"), wording_of(run), run.started.subject
    if not arm.finished:
        return unfinished(arm, f"test of {name}")
    outcome, found = _outcome(arm), notices.caveats(run)
    if was_spared(history, run):
        found.append(Notice("spared", "plain", f"{SPARED} `evolve revert {name}` takes it out."))
    if outcome == "overturned" and (live := history.readable_live_policy()):
        broken = (proof for proof in live.broken if name in proof.ids)
        found += [Notice("broken_set", "warn", live_policy.broken_set(p, live)) for p in broken]
    tone, headline = _OUTCOMES[outcome]
    tests = [trial.decision.model_dump() for trial in arm.trials if trial.decision]
    return Report(
        headline.format(name=name),
        arm.finished.reason,
        outcome,
        tone,
        [facts.spending([arm.spent], told)],
        found,
        sections=[record.gaps_section(arm, told)],
        data=_data(arm) | {"mutation": name, "outcome": outcome, "tests": tests},
    )


def _outcome(arm: StoredArm) -> str:
    decision = arm.trials[-1].decision if arm.trials else None
    if not decision or decision.cause in ("stopped", "incomplete", "noise"):
        return "undecided"
    if decision.keep:
        return "upheld"
    if was_spared(arm.history, arm.run):
        return "undecided"
    return "overturned" if arm.finished and arm.finished.verdict == "reverted" else "rejected"


def _data(arm: StoredArm) -> dict[str, Any]:
    baseline = arm.baseline and arm.baseline.model_dump()["dimensions"]
    return arm.run.summary() | {"state": run_state(arm.history, arm.run), "baseline": baseline}
