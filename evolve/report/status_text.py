"""`evolve status`, as plain lines."""

from typing import Any

from evolve.common.errors import InputError
from evolve.common.tables import table
from evolve.events.records import ArmFinished
from evolve.policy import load_policy
from evolve.report import basis, unproved, words
from evolve.report.outcome_text import in_brief, outcome_of
from evolve.report.review import Review, review_of
from evolve.report.standing_text import is_undone, live_policy, since_the_run, so_far, stale
from evolve.store.history import History
from evolve.store.run import Run
from evolve.store.standing import Standing


def status_lines(status: dict[str, Any], history: History) -> list[str]:
    rows, standing = [("Policy", status["policy"])], history.standing()
    told = live_policy(history, standing) if standing.made else []
    checked = history.runs[standing.check.run] if standing.check else history.last_search()
    rows += [("", line) for line in told]
    rows += [("Stale", line) for line in (stale(history, checked) if checked else ())]
    if checked and checked is not history.last_search():
        review = (
            outcome_of(history, checked).review
            if checked.is_inquiry
            else review_of(history, checked, "finished")
        )
        rows += [("Warning", notice.text) for notice in review.notices if notice.tone != "plain"]
    rows.append(("Runs", f"{status['runs']:,}"))
    step = "No search has run. Try `evolve run`."
    if last := status["last_run"]:
        review = review_of(history, run := history.run(last["run"]), last["state"])
        rows += _search(last, run, standing, review)
        step = review.next
    if asked := history.runs.get(status["last_inquiry"]):
        rows.append((asked.arms[0].capitalize(), f"{asked.id}, {in_brief(history, asked)}"))
        searching = last and last["state"] not in ("finished", "abandoned")
        if asked is history.last_reported() and not searching and not (last and asked.only_asks):
            step = outcome_of(history, asked).review.next
    found = _warnings(history, status["unsettled"], status["edited"], status["torn"])
    return table([*rows, *(("Warning", warning) for warning in found), ("Next", step)])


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


def _search(
    last: dict[str, Any], run: Run, standing: Standing, review: Review
) -> list[tuple[str, str]]:
    rows = [("Search", f"{run.id}, {last['state']}"), ("Goal", last["goal"])]
    if last["state"] == "halted":
        rows.append(("Cause", last["halt"]))
    if last["waiting"] and run.waiting:
        rows.append(("Waiting", words.one_line(words.waiting(run.waiting), 400)))
    if arm := run.finished.get(run.arms[-1]):
        rows += _result(run, arm, standing, review)
    elif progress := last["progress"]:
        used, budget = progress["used"], progress["budget"]
        spent = words.usage(
            used.get("rollouts", 0), used.get("usd", 0), used.get("seconds", 0), budget
        )
        kept = words.counted(progress["changes"], "change")
        rows += [("Arm", progress["arm"]), ("Used", spent)]
        rows.append(("Tests", f"{progress['tests']:,} decided, {kept} kept"))
        # The policy's own row has said it, if every change is live and no earlier run counts.
        told = not standing.check and len(standing.unchecked) == progress["changes"]
        if progress["changes"] and progress["arm"] == "gate" and not told:
            rows.append(("", so_far(run, standing)))
    return rows + [("Note", caveat) for caveat in last["caveats"]]


def _result(
    run: Run, arm: ArmFinished, standing: Standing, review: Review
) -> list[tuple[str, str]]:
    name = run.arms[-1]
    aside = "" if name == "gate" else f" (the {name} arm)"
    if is_undone(run, standing):
        undone = f"It ended {arm.verdict}, and all that it kept has since been undone or replaced."
        return [("Verdict", undone), ("Spent", words.spending(arm.spent))]
    rows = [("Verdict", f"{arm.verdict}{aside}. {arm.reason}")]
    if arm.holdout and arm.holdout.goal:
        then = ", before the policy changed" if since_the_run(run, standing) else ""
        rows.append(
            ("Holdout", words.estimate(arm.holdout.goal.estimate, run.alpha_of(arm.holdout)) + then)
        )
    rows += [("Best", unproved.found(arm.unproved))] if arm.unproved else []
    kept = words.counted(len(arm.kept), "change") if arm.kept else "nothing"
    proofs = (("", line) for line in [*basis.kept_lines(run, name), *basis.inherited_lines(arm)])
    return [*rows, *review.rows(), ("Kept", kept), *proofs, ("Spent", words.spending(arm.spent))]
