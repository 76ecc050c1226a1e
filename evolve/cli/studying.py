"""A study at the command line: the approval prompt, its progress, and its result."""

import time
from dataclasses import replace
from pathlib import Path

from evolve.cli.common import ask, say, say_json, show, stopping_on_signals
from evolve.common.errors import EvolveError, InputError
from evolve.report.files import write_report
from evolve.report.model import Report
from evolve.report.render.data import as_data
from evolve.study.figures import study_figures
from evolve.study.plan import Plan
from evolve.study.records import Study, StudyKind
from evolve.study.report.plan import plan_report
from evolve.study.report.result import JOBS, study_report
from evolve.study.settings import StudyLayout, load_settings

PROGRESS_SECONDS = 5


def check_studies(root: Path, *, as_json: bool) -> None:
    layout = StudyLayout(root)
    settings = load_settings(layout)
    kinds: tuple[StudyKind, ...] = ("panel", "runs")
    plans = {kind: _plan(layout, kind).described() for kind in kinds if getattr(settings, kind)}
    if not plans:
        raise InputError(layout.program, "no study is set up", "Add `panel` or `runs`.")
    if as_json:
        say_json({kind: as_data(plan_report(plan)) for kind, plan in plans.items()})
        return
    for plan in plans.values():
        show(plan_report(plan))
        say()
    say(f"{layout.program.name} is valid.")


def run_and_show(
    root: Path, kind: StudyKind, approve: str | None, *, new: bool, as_json: bool
) -> None:
    """With `as_json`, stdout holds the one object, and all else goes to stderr."""
    from evolve.study.runner import run_study

    plan = _plan(StudyLayout(root), kind)
    show(replace(plan_report(plan.described()), next=None), error=as_json)
    say(error=as_json)
    due = 0.0

    def show_progress(study: Study) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + PROGRESS_SECONDS
            done = f"{len(study.done):,} of {study.registered.planned:,} {JOBS[kind]}s done"
            say(f"[{study.registered.name}] {done}", error=as_json)

    with stopping_on_signals():
        approval = approve or (lambda: ask("Approve this study?"))
        study, unfinished = run_study(plan, approval, show_progress, new=new)
    report, page = study_report(study_figures(study), study), plan.layout.report(study.path.stem)
    write_report(report, page, plan.masker)
    show_result(report, {"ledger": study.path, "report": page}, as_json=as_json)
    if unfinished:
        raise EvolveError(plan.masker.text(unfinished))


def show_result(report: Report, files: dict[str, Path], *, as_json: bool) -> None:
    paths = {name: str(path) for name, path in files.items()}
    show(replace(report, data={**report.data, **paths}), as_json)
    if not as_json:
        for name, path in paths.items():
            say(f"{name.capitalize()}: {path}")


def _plan(layout: StudyLayout, kind: StudyKind) -> Plan:
    settings = load_settings(layout)
    if kind == "panel":
        from evolve.study.panel import plan_panel

        return plan_panel(layout, settings)
    from evolve.study.runs import plan_runs

    return plan_runs(layout, settings)
