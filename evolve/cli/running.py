"""Runs an experiment at the command line: approval, progress and the result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from textwrap import indent

from evolve.cli.common import ask, say, say_json, stopping_on_signals
from evolve.commands.check import describe, describe_inquiry, uses_the_mutator
from evolve.commands.compare_trim import cautions
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.commands.trim_consent import trim_with_consent
from evolve.common.errors import ApprovalNeeded, EvolveError
from evolve.events import records
from evolve.report.files import publish
from evolve.report.live.views import open_view
from evolve.report.model import Report
from evolve.report.render.data import as_data
from evolve.report.render.markdown import as_markdown
from evolve.report.render.text import as_text
from evolve.report.sections.live_policy import so_far
from evolve.report.views.check import check_report, inquiry_report
from evolve.report.views.runs import report_of
from evolve.store.history import History, load_history
from evolve.store.run import Run
from evolve.store.vcs import commit_state, open_repository
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace, load_workspace


def run_and_report(root: Path, request: RunRequest, *, as_json: bool, commit: bool = False) -> None:
    """Run a search, `measure` or `replicate`. With `as_json`, all but the result goes to stderr."""
    workspace = load_workspace(root)
    if commit:
        open_repository(root).close()

    def tell(text: str) -> None:
        say(text, error=as_json)

    def deliver(history: History, run: Run) -> None:
        _show_result(publish(history, run) if run.is_search else report_of(history, run), as_json)

    def show_contract() -> None:
        search = uses_the_mutator(request.arms)
        checked = describe(
            workspace, arms=len(request.arms), search=search, replicate=request.replicate
        )
        tell(as_text(check_report(checked, workspace.objective)) + "\n")

    request = replace(
        request,
        approval=request.approval or (lambda: ask("Approve these settings?")),
        new=request.new or (lambda why: ask(f"{why}\nStart a new run from the current prompt?")),
    )
    with (
        stopping_on_signals(),
        _reporting_a_halt(workspace.layout, tell),
        closing(open_view(tell, error=as_json)) as view,
    ):
        run = execute(workspace, request, RunCallbacks(show_contract, tell, view.observe, deliver))
    if commit:
        verdict = run.finished[run.arms[-1]].verdict
        made = commit_state(workspace.layout, f"Record evolve run {run.id}: {verdict}")
        tell(f"Committed {made:.10}." if made else "Nothing to commit.")


def run_compare(
    workspace: Workspace, request: RunRequest, *, as_json: bool, markdown: Path | None
) -> str:
    """Run a comparison, and return its verdict."""

    def deliver(report: Report) -> None:
        if markdown:
            markdown.write_text(as_markdown(report, workspace.masker), encoding="utf-8")
        _show_result(report, as_json)

    return str(_inquire(workspace, request, deliver, as_json).data["verdict"])


def run_trim(workspace: Workspace, request: RunRequest, *, as_json: bool, yes: bool) -> None:
    inquiry, show = request.inquiry or records.Inquiry(), partial(_show_result, as_json=as_json)
    if yes or inquiry.dry_run:
        _inquire(workspace, request, show, as_json)
        return

    def run(asked: records.Inquiry) -> Report:
        deliver = (lambda report: None) if asked.dry_run else show
        return _inquire(workspace, replace(request, inquiry=asked), deliver, as_json)

    def agree(section: str, text: str) -> bool:
        say(f"\nYou wrote the section `{section}`:\n\n{indent(text, '    ')}\n", error=True)
        return ask("Your cases did as well without it, but may not test it. Remove it?")

    at_a_terminal = sys.stdin.isatty()
    report = trim_with_consent(workspace, inquiry, run, agree if at_a_terminal else None)
    if report.data["dry_run"]:
        show(report)
        if report.data["removed"] and not at_a_terminal:
            raise ApprovalNeeded("Nothing was removed: text that you wrote goes only with `--yes`.")


def _inquire(
    workspace: Workspace, request: RunRequest, deliver: Callable[[Report], None], as_json: bool
) -> Report:
    inquiry, reports = request.inquiry or records.Inquiry(), list[Report]()

    def tell(text: str) -> None:
        say(text, error=as_json)

    def finish(history: History, run: Run) -> None:
        reports.append(publish(history, run))
        deliver(reports[0])

    def show_contract() -> None:
        checked = describe_inquiry(workspace, inquiry)
        tell(as_text(inquiry_report(checked, inquiry, cautions(workspace, inquiry))) + "\n")

    request = replace(request, approval=request.approval or (lambda: ask("Approve this?")))
    with stopping_on_signals(), closing(open_view(tell, error=as_json)) as view:
        execute(workspace, request, RunCallbacks(show_contract, tell, view.observe, finish))
    return reports[0]


@contextmanager
def _reporting_a_halt(layout: Layout, tell: Callable[[str], None]) -> Iterator[None]:
    """On a halt, show the progress so far and write the report, then raise the halt again.

    A failure here never hides the halt's cause. After a signal no report is written, to end
    quickly.
    """
    began = datetime.now(UTC).isoformat(timespec="microseconds")
    try:
        yield
    except (EvolveError, KeyboardInterrupt) as stop:
        with suppress(Exception):
            run = (history := load_history(layout)).last_search()
            if run and run.halt is not None and run.rows[-1].time >= began:
                if "gate" not in run.finished:
                    tell(so_far(run, history.live_policy()))
                if isinstance(stop, EvolveError):
                    tell(f"Report: {publish(history, run).data['report']}")
        raise


def _show_result(report: Report, as_json: bool) -> None:
    if as_json:
        say_json({"report": None} | as_data(report))
    else:
        say(f"\n{as_text(report)}")
        if "report" in report.data:
            say(f"Report: {report.data['report']}")
