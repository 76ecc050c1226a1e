"""What happened, and why: `status`, `log`, `diff` and `report`. All work during a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root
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
    """Show the last search, how far it is, and what needs attention."""
    from evolve.report.status_text import status_lines
    from evolve.store import history

    found = history.status(root := workspace_root(context))
    if as_json:
        say_json(found)
    else:
        say("\n".join(status_lines(found, history.open_history(root))))


@commands.command()
def log(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A mutation, set or run to explain.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run.")] = None,
    every: Annotated[bool, typer.Option("--all", help="List untested proposals too.")] = False,
    tsv: Annotated[bool, typer.Option("--tsv", help="Export rows for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the verdicts, or explain one with its numbers and worst rollouts."""
    from evolve.report import log_text
    from evolve.report.entries import read_entries, trials_of
    from evolve.report.explanation import explain
    from evolve.store.history import open_history

    if tsv and as_json:
        raise InputError("--tsv", "it cannot be combined with --json", "Choose one of the two.")
    history = open_history(workspace_root(context))
    runs = [history.run(run).id] if run else None
    if name is not None:
        explained = explain(history, name, runs)
        name = explained["id"]
        runs, name = ([name], None) if name in history.runs else (runs, name)
        if as_json:
            say_json(explained)
        elif tsv:
            say(log_text.tsv(read_entries(history, runs, name)))
        else:
            say("\n".join(log_text.explanation_lines(history, explained)))
    elif as_json:
        entries = read_entries(history, runs)
        rows = [entry.data() for entry in entries]
        sets = [trial.data() for trial in trials_of(entries) if trial.is_set]
        caveats = {name: history.runs[name].started.caveats for name in runs or history.runs}
        torn = sorted(set(history.torn))
        say_json({"entries": rows, "sets": sets, "caveats": caveats, "torn": torn})
    elif tsv:
        say(log_text.tsv(read_entries(history, runs)))
    else:
        entries, shown = read_entries(history, runs), runs or list(history.runs)
        say("\n".join(log_text.log_lines(history, entries, shown, every)))
    _warn(history)


@commands.command()
def diff(context: typer.Context, run: LastSearch = None, as_json: AsJson = False) -> None:
    """Show how the live policy differs from the one that a run started with."""
    from evolve.report.diffs import diff_lines, live_diff
    from evolve.store.history import open_history

    history = open_history(workspace_root(context))
    found = live_diff(history, history.run(run) if run else history.last_change_of_policy())
    if as_json:
        say_json(found)
    else:
        say("\n".join(diff_lines(found)))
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
    """Write a run's report: one HTML file that needs no network."""
    from evolve.report.html import write_report
    from evolve.report.outcome_text import outcome_of
    from evolve.report.review import review_of
    from evolve.store.history import open_history, run_state

    history = open_history(workspace_root(context))
    chosen = history.run(run) if run else history.last_reported()
    if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise InputError(out, "this is not the name of an HTML file", "End `--out` in `.html`.")
    path = write_report(history, chosen, out.absolute() if out else None)
    if not as_json:
        say(f"Report: {path}")
    elif chosen and chosen.is_inquiry:
        told = outcome_of(history, chosen).data()
        say_json({"report": str(path), "state": run_state(history, chosen)} | told)
    elif chosen:
        review = review_of(history, chosen, state := run_state(history, chosen)).data()
        say_json({"report": str(path), "state": state} | chosen.summary() | review)
    else:
        say_json({"report": str(path), "state": None, "run": None, "verdict": None})
    _warn(history)


def _warn(history: "History") -> None:
    """On stderr, so that what is on stdout can be piped."""
    from evolve.report.status_text import warnings

    for warning in warnings(history):
        say(f"Warning: {warning}", error=True)
