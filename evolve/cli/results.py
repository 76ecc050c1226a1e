"""What happened, and why: `status`, `log`, `diff` and `report`. All work during a run."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evolve.cli.common import AsJson, say, show, workspace_root
from evolve.common.errors import InputError

if TYPE_CHECKING:
    from evolve.store.history import History

commands = typer.Typer()

LastSearch = Annotated[
    str | None,
    typer.Option("--run", metavar="ID", help="The run. Default: the last search or trim."),
]


@commands.command()
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the last search's result, or its progress."""
    from evolve.report.views.status import status_report
    from evolve.store.history import open_history

    show(status_report(open_history(workspace_root(context))), as_json)


@commands.command()
def log(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A change, set or run to explain.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run.")] = None,
    every: Annotated[bool, typer.Option("--all", help="List untested changes too.")] = False,
    tsv: Annotated[bool, typer.Option("--tsv", help="Export rows for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the changes that were tried, or explain one."""
    from evolve.report.views import explanation
    from evolve.report.views.log import as_tsv, log_report
    from evolve.report.views.runs import report_of
    from evolve.store.history import open_history
    from evolve.store.proposals import read_proposals

    if tsv and as_json:
        raise InputError("--tsv", "it cannot be combined with --json", "Choose one of the two.")
    history = open_history(workspace_root(context))
    runs = [history.run(run).id] if run else None
    name = name if name is None else explanation.resolve(history, name)
    if name is not None and name not in history.runs:
        if tsv:
            say(as_tsv(explanation.proposals_named(history, runs, name)))
        else:
            show(explanation.explanation(history, runs, name), as_json)
    elif tsv:
        say(as_tsv(read_proposals(history, [name] if name else runs)))
    elif name:
        told, halt = report_of(history, history.runs[name]), history.runs[name].halt
        show(replace(told, data={"id": name, "halt": halt, **told.data}), as_json)
    else:
        show(log_report(history, runs, every=every), as_json)
    _warn(history)


@commands.command()
def diff(context: typer.Context, run: LastSearch = None, as_json: AsJson = False) -> None:
    """Show how the prompt has changed since a run started."""
    from evolve.report.views.diff import diff_report
    from evolve.store.history import open_history

    history = open_history(workspace_root(context))
    show(
        diff_report(history, history.run(run) if run else history.last_change_of_policy()), as_json
    )
    _warn(history)


@commands.command()
def report(
    context: typer.Context,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="Default: the last search, comparison or trim.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: report.html in the workspace.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's report, as one HTML page or in Markdown."""
    from evolve.common.files import read_text
    from evolve.report.files import publish
    from evolve.report.render.markdown import MARK
    from evolve.store.history import open_history

    history = open_history(workspace_root(context))
    chosen = history.run(run) if run else history.last_reported()
    if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm", ".md")):
        raise InputError(out, "no report can have this name", "End `--out` in `.html` or `.md`.")
    if out and out.suffix.lower() == ".md" and out.exists() and MARK not in read_text(out):
        raise InputError(out, "the report would replace a file of your own", "Name a new one.")
    written = publish(history, chosen, out.absolute() if out else None)
    if as_json:
        show(written, as_json)
    else:
        for label, key in (("Suspect cases", "suspects_file"), ("Report", "report")):
            if key in written.data:
                say(f"{label}: {written.data[key]}")
    _warn(history)


def _warn(history: "History") -> None:
    """Print warnings about the ledger on stderr, so that stdout can be piped."""
    from evolve.report.sections.notices import ledger_warnings

    for notice in ledger_warnings(history):
        say(f"Warning: {notice.text}", error=True)
