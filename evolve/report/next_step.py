"""The command that an operator most likely wants after a search."""

from evolve.report import unproved
from evolve.report.standing_text import is_undone
from evolve.store.run import Run
from evolve.store.standing import Standing

_RESUME = "`evolve run{arm}` resumes it, and pays for no recorded rollout again."
_UNFINISHED = {
    "running": "It goes on in another process. `evolve report` shows all of it so far.",
    "halted": _RESUME,
    "interrupted": _RESUME,
    "abandoned": "`evolve run` starts a new search from the live policy.",
}


def next_step(run: Run, state: str, standing: Standing, *, harmed: bool, stale: bool) -> str:
    """`harmed` if something got worse on the holdout, and `stale` if the measurement changed."""
    if state in ("halted", "interrupted") and not run.resumable:
        return "An earlier release began it. `evolve run` goes on from its champion, in a new run."
    if stale and state in ("halted", "interrupted"):
        return "Undo that change to resume it, or start again with `evolve run --new`."
    if stale and state == "finished":
        return (
            "`evolve measure` scores the live policy as things are now, and `evolve run` searches."
        )
    if state in _UNFINISHED:
        arms = "all" if run.arms[1:] else run.arms[0]
        return _UNFINISHED[state].format(arm="" if arms == "gate" else f" --arm {arms}")
    if not (arm := run.finished.get("gate")):
        return "That was a control, and changed nothing. `evolve run` starts the real search."
    if arm.verdict == "reverted":
        return "The policy is as it was before the run. `evolve log` shows what was undone."
    if arm.unproved and not arm.checked and arm.champion.hash == standing.policy.hash:
        return unproved.to_settle(arm.unproved)
    if not arm.checked:
        return (
            "`evolve log --all` shows why nothing was kept, and `evolve check` the smallest gain "
            "that this budget can find."
        )
    if is_undone(run, standing):
        return "`evolve run` starts a new search from the live policy."
    if arm.champion.hash != standing.policy.hash:
        return "`evolve diff` shows the live policy's changes, and `evolve measure` scores it."
    last = run.proofs("gate")[-1].id if arm.kept else arm.inherited[-1]
    if harmed:
        return (
            "Weigh what got worse before you ship. `evolve diff` shows the changes, which are "
            f"live, and `evolve revert {last}` undoes the last KEEP."
        )
    if arm.verdict == "confirmed":
        return "Read the changes with `evolve diff`, and get the policy with `evolve export`."
    return (
        "The changes are live, with no gain confirmed. `evolve diff` shows them, and "
        f"`evolve revert {last}` undoes the last KEEP."
    )
