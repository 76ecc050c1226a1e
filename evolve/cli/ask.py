"""`evolve ask`: one task, done by the agent under the current policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root
from evolve.common.masking import Masker

if TYPE_CHECKING:
    from evolve.ask.sessions import Session

commands = typer.Typer()

ModelOption = Annotated[
    str | None, typer.Option(metavar="M", help="The agent's model. Default: `models.target`.")
]
JudgeOption = Annotated[
    str | None,
    typer.Option(metavar="M", help="The judge. Default: `models.verifier`, else --model."),
]
EngineOption = Annotated[
    Literal["llm", "jev"] | None,
    typer.Option(help="Who judges. Default: `runtime.judgment_engine`."),
]
FolderOption = Annotated[
    Path, typer.Option(metavar="DIR", help="The one folder that the file tools may use.")
]


@commands.command()
def ask(
    context: typer.Context,
    task: Annotated[str, typer.Argument(metavar="TASK", help="What the agent should do.")],
    model: ModelOption = None,
    judge: JudgeOption = None,
    engine: EngineOption = None,
    folder: FolderOption = Path(),
    skip_verification: Annotated[
        bool, typer.Option("--skip-verification", help="Deliver unchecked, and record that.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Do a task under the current policy, and deliver a verified answer.

    Only a completed task exits 0. An answer that fails verification is held for `evolve review`.
    """
    from evolve.ask.task_runner import load_task_runner

    runner, verify = load_task_runner(workspace_root(context)), not skip_verification
    job = runner.start(task, folder, model=model, judge=judge, engine=engine, verify=verify)
    if job.plan:
        say(f"evolve: {job.plan}", error=True)
    show_outcome(job.run_to_end(), runner.masker, as_json)


def show_outcome(session: "Session", masker: Masker, as_json: bool) -> None:
    """Prints how the session ended. Only the answer, or the JSON, goes to stdout."""
    outcome = masker.data(session.outcome())
    if as_json:
        say_json(outcome)
    elif session.status == "completed":
        say(outcome["answer"])
    if session.judge and session.judge["note"]:
        say(f"evolve: {session.judge['note']}", error=True)
    for warning in outcome["warnings"]:
        say(f"evolve: {warning}", error=True)
    if session.status == "completed":
        if not session.order.verify:
            say("evolve: this answer was not verified.", error=True)
        return
    why = ": ".join(filter(None, [session.cause or session.reason, outcome["detail"].rstrip(".")]))
    if session.status == "pending_review":
        say(f"evolve: {session.reason}: the answer is held ({why}).", error=True)
        say(f"See it with `evolve review show {session.id}`.", error=True)
    else:
        say(f"evolve: stopped with no answer ({why}). Session: {session.id}.", error=True)
    raise typer.Exit(1)
