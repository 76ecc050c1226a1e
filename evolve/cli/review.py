"""`evolve review`: release, reject or continue the answers that verification held."""

import json
import textwrap
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evolve.cli.ask import show_outcome
from evolve.cli.common import AsJson, say, say_json, workspace_root
from evolve.common.errors import InputError
from evolve.common.masking import Masker

if TYPE_CHECKING:
    from evolve.ask.sessions import Decision, Session, Sessions

commands = typer.Typer()
review = typer.Typer(rich_markup_mode=None)
commands.add_typer(review, name="review")

Id = Annotated[str, typer.Argument(metavar="ID", help="A session's id, or its start or end.")]
Note = Annotated[str, typer.Option(help="Why; it is kept with the decision.")]
LINE_CHARS = 88


@review.callback(invoke_without_command=True)
def held_answers(context: typer.Context, as_json: AsJson = False) -> None:
    """List, show and decide the answers that are held."""
    context.meta["json"] = as_json
    if context.invoked_subcommand is None:
        list_held(context)


@review.command("list")
def list_held(context: typer.Context, as_json: AsJson = False) -> None:
    """List the answers that are held, oldest first."""
    sessions, held = _sessions(context), []
    for session_id in sessions.ids():
        try:
            if (session := sessions.read(session_id)).is_held:
                held.append(session)
        except InputError as error:
            say(f"evolve: left out: {error}", error=True)
    if as_json or context.meta["json"]:
        say_json([_details(session) for session in held])
        return
    for session in held:
        say(f"{session.id}  {session.cause}")
        say(f"  task: {_one_line(session.order.task)}")
        say(f"  held: {_one_line(session.pending_text or '')}")
    say("Next: evolve review show|release|reject|continue ID" if held else "No answer is held.")


@review.command()
def show(context: typer.Context, session_id: Id, as_json: AsJson = False) -> None:
    """Show a held answer with its evidence and verdicts."""
    session = _sessions(context).load(session_id)
    if as_json or context.meta["json"]:
        say_json(_details(session))
        return
    state = session.review.decision if session.review else session.status
    say(f"{session.id}  {state}  {session.order.model}")
    _block("Task", session.order.task)
    _block("Why", ": ".join(filter(None, [session.cause or session.reason, session.detail])))
    _block("Evidence", "\n".join(_evidence_lines(each) for each in session.evidence))
    for number, verdict in enumerate(session.verdicts, 1):
        ruling = "passed" if verdict["passed"] else f"failed {', '.join(verdict['rubric_misses'])}"
        _block(f"Verdict {number}", f"{ruling}\n{verdict['error'] or verdict['reflection']}")
        _block("The judge's reply", verdict.get("reply", ""))
    _block("Warnings", "\n".join(session.warnings))
    _block("Held answer", session.pending_text or "")
    _block("Answer", "" if session.pending_text else session.answer)
    _block("Operator's note", session.review.note if session.review else "")


@review.command()
def release(
    context: typer.Context, session_id: Id, note: Note = "", as_json: AsJson = False
) -> None:
    """Release a held answer although it did not pass, and print it."""
    _decide(context, session_id, "released", note, as_json)


@review.command()
def reject(
    context: typer.Context, session_id: Id, note: Note = "", as_json: AsJson = False
) -> None:
    """Reject a held answer. Files stay as the agent wrote them, and their originals are kept."""
    _decide(context, session_id, "rejected", note, as_json)


@review.command("continue")
def continue_session(
    context: typer.Context,
    session_id: Id,
    note: Annotated[str, typer.Option(help="What the agent should do next.")],
    as_json: AsJson = False,
) -> None:
    """Send the agent back to work with a note. Its next answer is checked as the first was."""
    if not note.strip():
        raise InputError("--note", "it is empty", "Say what the agent should do next.")
    from evolve.ask.task_runner import continue_held, load_task_runner

    runner = load_task_runner(workspace_root(context))
    session = continue_held(runner, session_id, note)
    show_outcome(session, runner.masker, as_json or context.meta["json"])


def _decide(
    context: typer.Context, session_id: str, decision: "Decision", note: str, as_json: bool
) -> None:
    from evolve.ask.sessions import Review

    sessions = _sessions(context)
    with sessions.reviewing(session_id) as session:
        sessions.record(session, Review(decision=decision, note=note))
    for warning in session.where_originals_are:
        say(f"evolve: {warning}", error=True)
    if as_json or context.meta["json"]:
        say_json({"session": session.id, "decision": decision, "answer": session.answer})
        return
    if decision == "released":
        say(session.answer)
    say(f"{session.id} is {decision}.", error=True)


def _sessions(context: typer.Context) -> "Sessions":
    from evolve.ask.sessions import Sessions
    from evolve.workspace.contract import load_contract
    from evolve.workspace.layout import Layout

    layout = Layout(workspace_root(context))
    contract, _ = load_contract(layout.program)
    return Sessions(layout.local("sessions"), Masker(contract.credentials))


def _details(session: "Session") -> dict[str, Any]:
    shown = {"started", "detail", "pending_text", "review", "continues", "verdicts", "evidence"}
    return session.outcome() | {"task": session.order.task} | session.model_dump(include=shown)


def _evidence_lines(seen: dict[str, Any]) -> str:
    call = _one_line(f"{seen['tool']} {json.dumps(seen['arguments'], ensure_ascii=False)}")
    return f"{call}\n  {_one_line(f'error: {seen["error"]}' if seen['error'] else seen['result'])}"


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= LINE_CHARS else f"{text[: LINE_CHARS - 3]}..."


def _block(title: str, text: str) -> None:
    if text.strip():
        say(f"\n{title}\n{textwrap.indent(text.rstrip(), '  ')}")
