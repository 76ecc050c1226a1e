"""The commands for changes by hand: `apply`, `revert`, `commit` and `verify`."""

from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root

commands = typer.Typer()


@commands.command()
def apply(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Changes, as JSON, JSON Lines or YAML.")],
    as_json: AsJson = False,
) -> None:
    """Apply your own changes without testing them. `evolve revert` undoes one."""
    from evolve.commands.operations import apply_file
    from evolve.workspace.loading import load_workspace

    root = workspace_root(context)
    made = apply_file(load_workspace(root), file if file.exists() else root / file)
    if as_json:
        applied = [change.model_dump(mode="json") for change in made]
        say_json({"id": made[-1].id if made else None, "applied": applied})
        return
    for change in made:
        say(
            f"Applied {change.id} to {change.surface}.{change.section}. "
            f"Test it with `evolve replicate {change.id}`."
        )
    if not made:
        say("The current policy has these changes already.")


@commands.command()
def revert(
    context: typer.Context,
    mutation: Annotated[str, typer.Argument(metavar="ID")],
    keep_file: Annotated[
        bool,
        typer.Option("--keep-file", help="After a failed revert: keep the file as it is."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Undo a change, or a set of changes that were kept together."""
    from evolve.commands import operations
    from evolve.common import words
    from evolve.report.sections.live_policy import broken_set
    from evolve.store.history import load_history
    from evolve.store.trials import SET_PREFIX
    from evolve.workspace.loading import load_workspace

    workspace = load_workspace(workspace_root(context))
    if mutation.startswith(SET_PREFIX) and not keep_file:
        members = operations.revert_set(workspace, mutation)
        if as_json:
            say_json({"id": mutation, "members": [c.model_dump(mode="json") for c in members]})
        else:
            back = all(change.previous is None for change in members)
            what, went = ("section", "put back") if back else ("change", "taken out")
            say(f"Reverted {mutation}: {words.counted(len(members), what)} {went}.")
        return
    undone = operations.revert(workspace, mutation, keep_file=keep_file)
    live = load_history(workspace.layout).live_policy()
    broken = next((proof for proof in live.broken if undone and mutation in proof.ids), None)
    if as_json:
        reverted = undone and undone.model_dump(mode="json")
        say_json({"id": mutation, "reverted": reverted, "broken_set": broken and broken.id})
    elif undone:
        say(f"Reverted {mutation}: {undone.surface}.{undone.section} is restored.")
        if broken:
            say(f"{broken_set(broken, live)} `evolve revert {broken.id}` undoes it all.")
    else:
        say(f"Settled {mutation}: the file stays as it is.")


@commands.command()
def commit(
    context: typer.Context,
    message: Annotated[
        str, typer.Option("--message", "-m")
    ] = "Record the evolve policy and ledger",
    as_json: AsJson = False,
) -> None:
    """Commit the settings, cases, policy and runs to git. Other files are left alone."""
    from evolve.store.history import open_history
    from evolve.store.vcs import commit_state
    from evolve.workspace.lock import sole_writer

    layout = open_history(workspace_root(context)).layout
    with sole_writer(layout):
        made = commit_state(layout, message)
    if as_json:
        say_json({"commit": made})
    else:
        say(f"Committed {made:.10}." if made else "Nothing to commit.")


@commands.command()
def verify(context: typer.Context, as_json: AsJson = False) -> None:
    """Recompute every verdict from the stored scores. Exits 1 on a mismatch."""
    from dataclasses import asdict

    from evolve.proof import verify as verification

    result = verification.verify(workspace_root(context))
    if as_json:
        say_json({"ok": not result.mismatches} | asdict(result))
    else:
        for place in result.torn:
            say(f"{place} was torn by a crash, and is skipped.")
        for run in result.unverifiable:
            say(f"Run {run} is skipped: its metric was a function of yours, which is not stored.")
        for mismatch in result.mismatches:
            say(f"Mismatch at {mismatch}")
        found = f"{len(result.mismatches)} mismatched" if result.mismatches else "all match"
        say(
            f"Recomputed {result.verdicts:,} verdicts from {result.rollouts:,} stored results "
            f"of {result.runs:,} runs: {found}."
        )
    if result.mismatches:
        raise typer.Exit(1)
