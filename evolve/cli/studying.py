"""A study at the command line: the prompt before it, its progress, and its output."""

import time
from pathlib import Path

from evolve.cli.common import ask, say, say_json, stopping_on_signals
from evolve.common.errors import EvolveError, InputError
from evolve.common.files import write_atomically
from evolve.common.masking import Masker
from evolve.study import text
from evolve.study.figures import study_figures
from evolve.study.plan import Plan
from evolve.study.records import Study, StudyKind
from evolve.study.settings import StudyLayout, load_settings
from evolve.study.text import Figures

PROGRESS_SECONDS = 5


def check_studies(root: Path, *, as_json: bool) -> None:
    layout = StudyLayout(root)
    settings = load_settings(layout)
    kinds: tuple[StudyKind, ...] = ("panel", "runs")
    plans = {kind: _plan(layout, kind).described() for kind in kinds if getattr(settings, kind)}
    if not plans:
        raise InputError(layout.program, "no study is set up", "Add `panel` or `runs`.")
    if as_json:
        say_json(plans)
        return
    for kind, plan in plans.items():
        how = "" if plan["approved"] else f" --approve {plan['hash']}"
        say("\n".join([*text.plan_lines(plan), f"Next:     evolve study {kind}{how}", ""]))
    say("The study is valid.")


def run_study(
    root: Path, kind: StudyKind, approve: str | None, *, new: bool, as_json: bool
) -> None:
    """With `as_json`, stdout holds the one object, and all else goes to stderr."""
    from evolve.study.conduct import conduct

    plan = _plan(StudyLayout(root), kind)
    say("\n".join([*text.plan_lines(plan.described()), ""]), error=as_json)
    due = 0.0

    def observe(study: Study) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + PROGRESS_SECONDS
            done = text.share(len(study.done), study.registered.planned)
            say(f"[{study.registered.name}] {done} rollouts done", error=as_json)

    with stopping_on_signals():
        approval = approve or (lambda: ask("Approve this study?"))
        study, unfinished = conduct(plan, approval, observe, new=new)
    figures, report = study_figures(study), plan.layout.report(study.path.stem)
    write_report(report, figures, study, plan.masker)
    show(figures, report, as_json=as_json, ledger=study.path)
    if unfinished:
        raise EvolveError(plan.masker.text(unfinished))


def write_report(
    path: Path, figures: Figures, study: Study | None, masker: Masker | None = None
) -> None:
    from evolve.study.report import study_page

    write_atomically(path, study_page(figures, study, masker))


def show(
    figures: Figures, report: Path | None, *, as_json: bool, ledger: Path | None = None
) -> None:
    files = {name: str(path) for name, path in (("ledger", ledger), ("report", report)) if path}
    if as_json:
        say_json(figures | {"notes": text.notes(figures)} | files)
    else:
        places = [f"{name.capitalize()}: {path}" for name, path in files.items()]
        say("\n".join([*text.result_lines(figures), *places]))


def _plan(layout: StudyLayout, kind: StudyKind) -> Plan:
    settings = load_settings(layout)
    if kind == "panel":
        from evolve.study.panel import plan_panel

        return plan_panel(layout, settings)
    from evolve.study.runs import plan_runs

    return plan_runs(layout, settings)
