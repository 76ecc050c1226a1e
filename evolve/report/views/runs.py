"""The report of any run, and a few words on it for a list."""

from collections.abc import Callable

from evolve.common import words
from evolve.proof.two_sided import answer_of
from evolve.report.model import Report, Step
from evolve.report.sections.verification import UNVERIFIED, verified
from evolve.report.views.compare import compare_report, side_name
from evolve.report.views.measure import measure_report, replicate_report
from evolve.report.views.search import search_report
from evolve.report.views.trim import trim_report
from evolve.report.wording import wording_of
from evolve.store.history import History, run_state
from evolve.store.run import Run

NO_RUN = Report(
    "No search has run here yet",
    next=Step("run", "`evolve check` shows what a search would cost, and `evolve run` starts one."),
    data={"state": None, "run": None, "verdict": None},
)
_VIEWS: dict[str, Callable[[History, Run], Report]] = {
    "compare": compare_report,
    "trim": trim_report,
    "measure": measure_report,
    "replicate": replicate_report,
}


def report_of(history: History, run: Run | None) -> Report:
    if not run:
        return NO_RUN
    return verified(_VIEWS.get(run.arms[0], search_report)(history, run), history, run)


def in_brief(history: History, run: Run) -> str:
    """It reads no rollout."""
    name, inquiry = run.arms[-1], run.started.inquiry
    if not (arm := run.finished.get(name)) or not (run.is_search or inquiry):
        return run_state(history, run)
    if run.fork:
        return UNVERIFIED
    if not inquiry:
        goal = arm.holdout and arm.holdout.goal
        gain = f", {wording_of(run).gain(goal.estimate.gain)} on unseen cases" if goal else ""
        return arm.verdict + gain
    if name == "trim":
        nothing = "a dry run" if inquiry.dry_run else "nothing removed"
        return f"{words.counted(len(arm.kept), 'section')} removed" if arm.kept else nothing
    (a, b), decision = map(side_name, inquiry.sides), run.trials(name)[0].decision
    return f"{answer_of(decision) if decision else 'inconclusive'} ({b} against {a})"
