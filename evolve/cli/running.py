"""A run at the command line: the prompts before it, its progress, and its output."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evolve.cli.common import ask, say, say_json, stopping_on_signals
from evolve.commands.check import caveats, describe
from evolve.commands.inquiries import cautions
from evolve.commands.run import Hooks, Request, execute
from evolve.commands.stand_ins import as_paid
from evolve.common.errors import EvolveError
from evolve.events import records
from evolve.report.added import added_cases
from evolve.report.check_text import check_lines, inquiry_lines
from evolve.report.html import write_report
from evolve.report.live import open_view
from evolve.report.outcome_text import outcome_lines, outcome_markdown, outcome_of
from evolve.report.review import review_of
from evolve.report.standing_text import so_far
from evolve.report.summary import replication, summary_lines
from evolve.store.history import History, load_history
from evolve.store.run import Run
from evolve.store.vcs import commit_state, open_repository
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace, load_workspace


def conduct(root: Path, request: Request, *, as_json: bool, commit: bool = False) -> None:
    """With `as_json`, stdout holds the one object, and all else goes to stderr."""
    workspace = load_workspace(root)
    if commit:
        open_repository(root).close()

    def tell(text: str) -> None:
        say(text, error=as_json)

    def deliver(history: History, run: Run) -> None:
        report = str(write_report(history, run)) if run.is_search else None
        if as_json:
            say_json(_as_json(history, run) | {"report": report})
        else:
            say("\n".join(["", *summary_lines(history, run)]))
            if report:
                say(f"Report: {report}")

    def show_contract() -> None:
        checked = describe(workspace, arms=len(request.arms), replicate=request.replicate)
        tell("\n".join([*check_lines(checked), ""]))

    request = replace(
        request,
        approval=request.approval or (lambda: ask("Approve this contract?")),
        new=request.new or (lambda why: ask(f"{why}\nStart a new run from the present policy?")),
    )
    with (
        stopping_on_signals(),
        _reporting_a_halt(workspace.layout, tell),
        closing(open_view(tell, error=as_json)) as view,
    ):
        run = execute(workspace, request, Hooks(show_contract, tell, view.observe, deliver))
    if commit:
        verdict = run.finished[run.arms[-1]].verdict
        made = commit_state(workspace.layout, f"Record evolve run {run.id}: {verdict}")
        tell(f"Committed {made:.10}." if made else "Nothing to commit.")


def inquire(
    workspace: Workspace, request: Request, *, as_json: bool, markdown: Path | None = None
) -> str:
    """A comparison or a trim. Gives its verdict."""
    inquiry, verdicts = request.inquiry or records.Inquiry(), []

    def tell(text: str) -> None:
        say(text, error=as_json)

    def deliver(history: History, run: Run) -> None:
        told, report = outcome_of(history, run), str(write_report(history, run))
        verdicts.append(str(told.figures["verdict"]))
        if markdown:
            markdown.write_text(outcome_markdown(told), encoding="utf-8")
        if as_json:
            say_json(told.data() | {"report": report})
        else:
            say("\n".join(["", *outcome_lines(told), f"Report: {report}"]))

    def show_contract() -> None:
        checked = describe(as_paid(workspace, inquiry)) | {"contract": workspace.hash}
        checked["caveats"] = caveats(workspace.contract, inquiry)
        tell("\n".join([*inquiry_lines(checked, inquiry, cautions(workspace, inquiry)), ""]))

    request = replace(request, approval=request.approval or (lambda: ask("Approve this?")))
    with stopping_on_signals(), closing(open_view(tell, error=as_json)) as view:
        execute(workspace, request, Hooks(show_contract, tell, view.observe, deliver))
    return verdicts[0]


@contextmanager
def _reporting_a_halt(layout: Layout, tell: Callable[[str], None]) -> Iterator[None]:
    """Never in place of the halt's cause. A signal asks for a quick end, so it gets no page."""
    began = datetime.now(UTC).isoformat(timespec="microseconds")
    try:
        yield
    except (EvolveError, KeyboardInterrupt) as stop:
        with suppress(Exception):
            run = (history := load_history(layout)).last_search()
            if run and run.halt is not None and run.rows[-1].data["time"] >= began:
                if "gate" not in run.finished:
                    tell(so_far(run, history.standing()))
                if isinstance(stop, EvolveError):
                    tell(f"Report: {write_report(history, run)}")
        raise


def _as_json(history: History, run: Run) -> dict[str, Any]:
    summary = run.summary()
    if run.arms == ["replicate"]:
        decisions = [c.decision.model_dump() for c in run.events(records.TrialClosed, "replicate")]
        summary |= {
            "mutation": run.started.subject,
            "outcome": replication(history, run),
            "tests": decisions,
        }
    if added := added_cases(history, run):
        summary["added"] = asdict(added)
    if run.is_search:
        summary |= review_of(history, run, "finished").data()
    baselines = [row.data for row in history.rows("baseline") if row.run == run.id]
    return summary | {"baseline": baselines[-1]["dimensions"] if baselines else None}
