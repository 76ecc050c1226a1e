"""`evolve status`, as plain lines."""

from typing import Any

from evolve.errors import InputError
from evolve.policy import load_policy
from evolve.report import words
from evolve.store.history import History, Run
from evolve.tables import table

_NEXT = {
    "running": "It goes on in another process. `evolve report` shows all of it so far.",
    "halted": "`evolve run` resumes it, and pays for no recorded rollout again.",
    "interrupted": "`evolve run` resumes it, and pays for no recorded rollout again.",
    "finished": "`evolve diff`, `evolve log` and `evolve report` say what changed and why.",
    "abandoned": "`evolve run` starts a new search from the live policy.",
}


def status_lines(status: dict[str, Any], history: History) -> list[str]:
    rows = [("Policy", status["policy"]), ("Runs", f"{status['runs']:,}")]
    if last := status["last_run"]:
        rows += _search(last, history.run(last["run"]))
    found = _warnings(history, status["unsettled"], status["edited"], status["torn"])
    rows += [("Warning", warning) for warning in found]
    rows.append(("Next", _NEXT[last["state"]] if last else "No search has run. Try `evolve run`."))
    return table(rows)


def warnings(history: History) -> list[str]:
    """Unsettled restores, edits by hand, and the torn lines that have been read so far."""
    try:
        edited = history.ledger_policy not in (None, load_policy(history.layout.policies).hash)
    except InputError as error:
        return [str(error), *_warnings(history, history.unsettled, False, history.torn)]
    return _warnings(history, history.unsettled, edited, history.torn)


def _warnings(
    history: History, unsettled: dict[str, str], edited: bool, torn: list[str]
) -> list[str]:
    found = [
        f"{name} is unsettled: {reason.rstrip('.')}. No run starts until you mend the file and run "
        f"`evolve revert {name}`, or keep the file with `evolve revert {name} --keep-file`."
        for name, reason in unsettled.items()
    ]
    if edited and not unsettled and (pending := history.unwritten):
        found.append(f"{pending[0].id} is recorded, and is not yet in state/policies.")
    elif edited:
        found.append(
            "state/policies was edited by hand. It differs from the ledger's champion, and no "
            "result covers the edit."
        )
    return found + [f"{place} was torn by a crash, and is skipped." for place in sorted(set(torn))]


def _search(last: dict[str, Any], run: Run) -> list[tuple[str, str]]:
    rows = [("Search", f"{run.id}, {last['state']}"), ("Goal", last["goal"])]
    if last["state"] == "halted":
        rows.append(("Cause", last["halt"]))
    if arm := run.finished.get(run.arms[-1]):
        name = "" if run.arms[-1] == "gate" else f" (the {run.arms[-1]} arm)"
        rows.append(("Verdict", f"{arm.verdict}{name}. {arm.reason}"))
        if arm.holdout and arm.holdout.goal:
            rows.append(("Holdout", words.estimate(arm.holdout.goal.estimate, run.alpha)))
        rows += [("Kept", ", ".join(arm.kept) or "nothing"), ("Spent", words.spending(arm.spent))]
    elif progress := last["progress"]:
        used, budget = progress["used"], progress["budget"]
        spent = words.usage(
            used.get("rollouts", 0), used.get("usd", 0), used.get("seconds", 0), budget
        )
        tests = f"{progress['tests']:,} decided, {progress['keeps']:,} kept"
        rows += [("Arm", progress["arm"]), ("Used", spent), ("Tests", tests)]
    return rows + [("Note", caveat) for caveat in last["caveats"]]
