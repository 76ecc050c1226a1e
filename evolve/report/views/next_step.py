"""Whether to ship what a search left, and the command to run next."""

from evolve.events.records import ArmFinished, Unproved
from evolve.proof.verdicts import VETOES
from evolve.report.model import Step
from evolve.report.sections import record
from evolve.report.sections.live_policy import is_undone
from evolve.report.wording import Wording
from evolve.store.arm import StoredArm
from evolve.store.history import History
from evolve.store.live_policy import LivePolicy
from evolve.store.run import Run
from evolve.workspace.contract import MutatorSettings

READ_THE_REPLIES = (
    "Read some replies in the report. Check that the scorer can pass one, and that "
    "`sampling.target.max_tokens` leaves room for an answer."
)
_LET_A_MODEL = "let a model write changes: add `llm` to `mutator.kind`, and name `models.mutator`"
_MORE_IDEAS = {
    "llm": "Say more in the text of program.md about what goes wrong, name a stronger "
    "`models.mutator`, or give it new failures with `evolve add FILE`.",
    "python": "Have your `propose` function offer more changes, or other ones.",
    "queue": f"Add changes to the file that `mutator.file` names, or {_LET_A_MODEL}.",
    "examples": f"Add examples to the file that `mutator.file` names, or {_LET_A_MODEL}.",
    "demos": f"Add cases with `evolve add FILE --split`, or {_LET_A_MODEL}.",
}


def next_step(
    arm: StoredArm, state: str, live: LivePolicy | None, told: Wording, *, harmed: bool
) -> Step:
    """`harmed` if a label or a safety check got worse on the holdout."""
    history, run, subject = arm.history, arm.run, told.subject
    if run is not history.last_search():
        return Step("status", "A later search has run. `evolve status` tells of that one.")
    if not live:
        return Step("mend", "Mend state/policies, which cannot be read.")
    if state != "finished":
        return _unfinished(arm, state)
    if doubt := cannot_advise(history, run):
        return doubt
    if not (end := run.finished.get("gate")):
        return Step("run", "There is nothing to ship. `evolve run` starts a real search.")
    if end.verdict == "reverted":
        return Step("keep", f"Keep your {subject}. `evolve log` shows what was undone.")
    if not end.checked:
        return _nothing_kept(arm, end, told)
    if is_undone(run, live):
        return Step("run", f"`evolve run` starts a new search from the current {subject}.")
    if end.champion.hash != live.policy.hash:
        return Step(
            "measure", f"`evolve diff` shows the current {subject}, and `evolve measure` scores it."
        )
    tests = [*end.inherited, *(proof.id for proof in run.proofs("gate") if end.kept)]
    undo = f"`evolve revert {tests[-1]}`"
    if tests[1:]:
        undo = f"`evolve revert` of each of {', '.join(reversed(tests))}"
    if harmed:
        return Step(
            "review",
            f"Do not ship it unless you can accept what got worse. If you can, "
            f"{export_command(history, subject)}. If not, {undo} takes the changes out.",
        )
    if end.verdict == "confirmed":
        return Step("ship", f"Ship it: {export_command(history, subject)}.")
    if not (goal := end.holdout and end.holdout.goal) or goal.estimate.gain <= 0:
        return Step("revert", f"Do not ship it: {undo} takes the changes out.")
    return Step(
        "more_cases",
        "Ship it only if you can do without proof. For proof, add cases with "
        f"`evolve add FILE --split` and compare it with the old one. {undo} takes the changes out.",
    )


def cannot_advise(history: History, run: Run) -> Step | None:
    """The step in place of any advice to ship, if the result may not hold as things are now."""
    if not history.workspace:
        why = "The workspace cannot be read, so no label could be checked."
        return Step("mend", f"{why} Run `evolve check`, and then look here again.")
    if history.stale(run):
        return Step("measure", "Things have changed since. Run it again, or `evolve measure`.")
    return None


def export_command(history: History, subject: str) -> str:
    if history.layout.sources:
        return "`evolve export --write` puts it in your prompt file"
    return f"`evolve export` prints the new {subject}"


def _unfinished(arm: StoredArm, state: str) -> Step:
    run, wait = arm.run, "There is nothing to ship yet."
    if state == "running":
        return Step("wait", f"{wait} The run goes on in another process.")
    if state == "abandoned":
        return Step("run", f"{wait} `evolve run` starts a new search.")
    if not run.resumable:
        return Step("run", f"{wait} An earlier release began it, so `evolve run` starts anew.")
    if arm.history.stale(run):
        return Step("new", f"{wait} Undo that change to resume it, or use `evolve run --new`.")
    option = "" if run.arms == ["gate"] else f" --arm {'all' if run.arms[1:] else run.arms[0]}"
    return Step("resume", f"{wait} `evolve run{option}` resumes it, and pays for nothing twice.")


def _nothing_kept(arm: StoredArm, end: ArmFinished, told: Wording) -> Step:
    keep, objective = f"Keep your {told.subject}", told.objective
    if end.verdict == "inconclusive":
        return Step("mend", f"{keep}. {READ_THE_REPLIES}")
    if end.unproved:
        take = "`evolve export --best` gives the candidate as it is, unproved."
        return Step("settle", f"{keep} for now. {_to_settle(end.unproved, arm)} {take}")
    start = arm.baseline and arm.baseline.dimensions.get(objective.goal)
    cause, last = arm.ended and arm.ended.cause, arm.trials[-1] if arm.trials else None
    if last and last.decision and last.decision.cause in VETOES:
        return Step("keep", f"{keep}. `evolve log {last.name}` shows what went wrong.")
    if start and objective.sign * start.mean >= objective.best:
        harder = "To improve it, add cases that it fails with `evolve add FILE`."
        return Step("harder_cases", f"{keep}: it got every tuning case right. {harder}")
    if cause == "ideas":
        kinds = MutatorSettings.model_validate(arm.run.started.settings["mutator"]).kinds
        how = next(advice for kind, advice in _MORE_IDEAS.items() if kind in kinds)
        used = record.usage(arm, told).partition(", ")[0]
        why = f"The search ran out of ideas after {used}, so a larger budget will not help."
        return Step("more_ideas", f"{keep}. {why} {how}")
    if cause == "candidates":
        return Step("more_candidates", f"{keep}. To try more changes, raise `budget.candidates`.")
    if cause == "budget":
        check = "`evolve check` shows the smallest gain that a budget can confirm."
        return Step("more_budget", f"{keep}. To search further, raise the budget. {check}")
    return Step("keep", f"{keep}. `evolve log --all` shows what was tried.")


def _to_settle(best: Unproved, arm: StoredArm) -> str:
    """Only what the workspace lacks is asked for."""
    needs = []
    if best.holdout_needed:
        needs.append(f"about {best.holdout_needed:,} unseen cases (`evolve add FILE --split`)")
    if (best.rollouts_needed or 0) > arm.run.started.settings["budget"]["rollouts"]:
        needs.append(f"a `budget.rollouts` of about {best.rollouts_needed:,}")
    lacking = f" To settle a gain of this size it needs {' and '.join(needs)}." if needs else ""
    return f"`evolve run` goes on from the candidate.{lacking}"
