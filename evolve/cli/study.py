"""`evolve study`: can a cheaper judge replace the one in use?"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import AsJson, say, say_json, show, workspace_root
from evolve.common.errors import InputError
from evolve.common.masking import Masker
from evolve.models.names import SMALL_MODEL

commands = typer.Typer()
study = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(study, name="study", help="Test whether a cheaper judge can replace yours.")

Approve = Annotated[
    str | None, typer.Option(metavar="HASH", help="Approve the study that has this hash.")
]
Folder = Annotated[Path, typer.Argument(metavar="[DIR]")]
New = Annotated[bool, typer.Option("--new", help="Start afresh, and keep the earlier study.")]


@study.command()
def init(
    context: typer.Context,
    directory: Folder = Path(),
    llm: Annotated[
        str, typer.Option(metavar="MODEL", help="The judge that you trust today.")
    ] = SMALL_MODEL,
    candidate: Annotated[
        str, typer.Option(metavar="MODEL", help="The cheaper judge: `jev`, or a model.")
    ] = "jev",
    target: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The agent's model. Default: as --llm.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write study.yaml, with the starter panel and tasks."""
    from evolve.study.scaffold import create_study

    root = workspace_root(context) / directory
    files = [str(path) for path in create_study(root, llm, candidate, target or llm)]
    if as_json:
        say_json({"root": str(root), "files": files})
        return
    where = "" if root == Path.cwd() else f" -C {shlex.quote(str(root))}"
    say("\n".join(f"Wrote {name}" for name in files))
    say(f"The starter cases are model-written and model-labelled. Next: evolve{where} study panel")


@study.command()
def check(context: typer.Context, as_json: AsJson = False) -> None:
    """Validate study.yaml offline; show each study's hash and cost."""
    from evolve.cli.studying import check_studies

    check_studies(workspace_root(context), as_json=as_json)


@study.command()
def panel(
    context: typer.Context, approve: Approve = None, new: New = False, as_json: AsJson = False
) -> None:
    """Compare two judges on labelled examples. Run it again to resume."""
    from evolve.cli.studying import run_and_show

    run_and_show(workspace_root(context), "panel", approve, new=new, as_json=as_json)


@study.command()
def runs(
    context: typer.Context, approve: Approve = None, new: New = False, as_json: AsJson = False
) -> None:
    """Compare the judges end to end, on an agent's tasks. Run it again to resume."""
    from evolve.cli.studying import run_and_show

    run_and_show(workspace_root(context), "runs", approve, new=new, as_json=as_json)


@study.command()
def score(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Answers as JSON Lines, or a study's ledger.")],
    margin: Annotated[
        float | None, typer.Option(help="The loss that you accept. Default: -0.05 (5 points).")
    ] = None,
    alpha: Annotated[
        float | None,
        typer.Option(help="The error rate on each side of the interval. Default: 0.025."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="How far probabilities may be from summing to 1. Default: rounding."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="ENGINE",
            help="The judge in use. Default: `llm`, else the first that is not Jev.",
        ),
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Option(metavar="ENGINE", help="The cheaper judge. Default: the first other engine."),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compute the figures from stored answers, with no model."""
    from evolve.cli.studying import show_result
    from evolve.report.files import write_report
    from evolve.study.figures import score_file
    from evolve.study.records import read_study
    from evolve.study.report.result import study_report

    root = Path(context.find_root().obj or "")
    if html and (root / html).resolve() == (root / file).resolve():
        raise InputError(html, "the report would replace the answers", "Name another file.")
    figures = score_file(root / file, margin, alpha, tolerance, baseline, candidate)
    report = study_report(figures, read_study(root / file) if figures["study"] else None)
    if html:
        write_report(report, root / html)
    show_result(report, {"report": root / html} if html else {}, as_json=as_json)


@study.command()
def export(
    context: typer.Context,
    directory: Folder = Path("study-bundle"),
    name: Annotated[
        str | None, typer.Option("--study", metavar="NAME", help="Only this one, such as panel-1.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the studies as a redacted bundle that others can check."""
    from evolve.study.bundle import export_bundle
    from evolve.study.records import stored_studies
    from evolve.study.settings import StudyLayout, load_settings
    from evolve.workspace.lock import sole_writer

    layout = StudyLayout(workspace_root(context))
    masker = Masker(load_settings(layout).credentials)
    with sole_writer(layout):
        made = export_bundle(stored_studies(layout, name), layout.root / directory, masker)
    if as_json:
        say_json(made)
        return
    redacted = ", ".join(f"{n:,} {kind}" for kind, n in made["redacted"].items() if n) or "nothing"
    say(f"Wrote {', '.join(made['studies'])} to {made['bundle']}\nSeal: {made['seal']}")
    say(f"Redacted: {redacted}. Names and prose are not, so read it before you publish.")


@study.command()
def reproduce(
    context: typer.Context, directory: Folder = Path("study-bundle"), as_json: AsJson = False
) -> None:
    """Check a bundle's files and recompute its figures, offline."""
    from evolve.study.bundle import reproduce_bundle
    from evolve.study.report.result import study_report

    found = reproduce_bundle(workspace_root(context) / directory)
    if as_json:
        say_json(found)
        return
    for figures in found["studies"].values():
        show(study_report(figures))
        say()
    say(f"Reproduced: all {found['files']} files and all figures match. Seal: {found['seal']}")
    say("The figures were recomputed from stored answers. This is not a rerun.")
