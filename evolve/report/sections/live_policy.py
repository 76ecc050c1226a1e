"""What is known of the policy that is live now, which may not be what a run left behind."""

from collections.abc import Iterator

from evolve.common import words
from evolve.report.model import Notice
from evolve.report.render.data import OUTDATED
from evolve.report.wording import wording_of
from evolve.store.history import History
from evolve.store.live_policy import LivePolicy
from evolve.store.run import Run
from evolve.store.trials import Proof


def origin(history: History, live: LivePolicy) -> str:
    """Which result covers it."""
    if not (check := live.check):
        if live.unchecked:
            return not_checked(len(live.unchecked))
        return "It holds no change that a search kept."
    run = history.runs[check.run]
    if not live.measured:
        since = f"It has changed since run {run.id} ({_differences(check.arm.checked, live)})"
        return f"{since}, and has not been tested as it is now."
    if run.is_compare_or_trim:
        return f"It is what the trim {run.id} left."
    goal = check.arm.holdout and check.arm.holdout.goal
    gain = f", with a gain of {wording_of(run).gain(goal.estimate.gain)}" if goal else ""
    return f"It is what run {run.id} left: {check.arm.verdict}{gain}."


def not_checked(count: int) -> str:
    are, them = ("is", "it") if count == 1 else ("are", "them")
    changes = words.counted(count, "change")
    return f"{changes} {are} live in state/policies, and no unseen case has checked {them}."


def broken_set(proof: Proof, live: LivePolicy) -> str:
    return (
        f"The {len(proof.ids):,} changes of {proof.id} were tested together. With "
        f"{words.some(live.reverted(proof.ids))} taken out, the rest has not been tested."
    )


def so_far(run: Run, live: LivePolicy) -> str:
    """What a search that has no verdict has done to the live policy."""
    proofs = run.proofs("gate")
    held = sum(name in live.held for proof in proofs for name in proof.ids)
    parts = [not_checked(held)] if held else []
    # A stop can come between a test and its changes, or between those and the files.
    last = proofs[-1].ids if proofs else []
    if owed := sum(name not in live.held for name in last) - len(live.reverted(last)):
        parts.append(
            f"{words.counted(owed, 'change')} passed a test, and will be made on resuming."
        )
    if proofs and not parts:
        return "What it kept has been undone."
    return " ".join(parts) or "Nothing has been changed."


def stale(history: History, run: Run) -> Iterator[Notice]:
    if parts := history.stale(run):
        text = f"Changed since run {run.id}: {'; '.join(parts)}. Its result may not hold now."
        yield Notice(OUTDATED, "warn", text, "", {"stale": parts})


def outdated(history: History, run: Run, live: LivePolicy) -> Iterator[Notice]:
    """What a reader of this search's result would get wrong about the policy that is live now."""
    arm = run.finished.get("gate")
    if arm and not arm.checked and live.held:
        held = f"The live policy holds {words.counted(len(live.held), 'change')} from elsewhere."
        value = {"checked_by": live.check and live.check.run}
        yield Notice(OUTDATED, "warn", f"{held} {origin(history, live)}", "", value)
    elif is_undone(run, live):
        text = "All that this run kept has since been undone or replaced, so its gain is gone."
        yield Notice(OUTDATED, "warn", text, "", {"undone": True})
    elif arm and has_changed(run, live):
        text = (
            f"The live policy has changed since this run ({_differences(arm.checked, live)}). "
            "These figures are of the policy that the run ended with."
        )
        yield Notice(OUTDATED, "warn", text, "", {"changed": True})
    for proof in live.broken:
        yield Notice(OUTDATED, "warn", broken_set(proof, live), "", {"broken_set": proof.id})


def is_undone(run: Run, live: LivePolicy) -> bool:
    """Whether the live policy holds nothing of what this search kept."""
    arm = run.finished.get("gate")
    return bool(arm and arm.checked and not live.held.keys() & set(arm.checked))


def has_changed(run: Run, live: LivePolicy) -> bool:
    arm = run.finished.get("gate")
    return bool(arm and arm.checked and arm.champion.hash != live.policy.hash)


def _differences(kept: list[str], live: LivePolicy) -> str:
    order = [change.id for _, change in live.made if change.kind != "revert"]
    last = max((at for at, name in enumerate(order) if name in kept), default=len(order))
    later = live.held.keys() & set(order[last + 1 :])
    removed = sum(live.held[name].value is None for name in later)
    counts = ((len(live.reverted(kept)), "reverted"), (len(later) - removed, "added"))
    parts = [f"{words.counted(count, 'change')} {how}" for count, how in counts if count]
    parts += [f"{words.counted(removed, 'section')} removed"] if removed else []
    return ", ".join(parts) or "edited by hand"
