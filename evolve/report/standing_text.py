"""What is known of the policy that is live now, which may not be what a run left behind."""

from evolve.report import basis, words
from evolve.store.history import History
from evolve.store.run import Run
from evolve.store.standing import Standing


def live_policy(history: History, standing: Standing) -> list[str]:
    """One sentence on which result covers it, and one for each set that has lost a member."""
    check, unchecked = standing.check, len(standing.unchecked)
    if not check:
        found = "It holds no change that a search kept, so no gain is claimed for it."
        if unchecked:
            found = f"{not_checked(unchecked)} No gain is claimed."
    elif standing.measured and history.runs[check.run].is_inquiry:
        found = f"It is the policy that the trim {check.run} left. {check.arm.reason}"
    elif standing.measured:
        found = f"It is the policy that run {check.run} left: {check.arm.verdict}"
        if (holdout := check.arm.holdout) and holdout.goal:
            alpha = history.runs[check.run].alpha_of(holdout)
            found += f", holdout gain {words.estimate(holdout.goal.estimate, alpha)}"
        found += "."
    else:
        found = (
            f"It has changed since run {check.run} ({_differences(check.arm.checked, standing)}), "
            "and no holdout has measured it as it is now."
        )
    return [found, *(basis.broken_set(proof, standing) for proof in standing.broken)]


def not_checked(count: int) -> str:
    are = f"{words.counted(count, 'change')} {_is(count)}"
    return f"{are} live in state/policies, and no holdout has checked {_them(count)}."


def so_far(run: Run, standing: Standing) -> str:
    """What a search that has no verdict has done to the live policy."""
    kept = [name for proof in run.proofs("gate") for name in proof.ids]
    live = sum(name in standing.held for name in kept)
    parts = [not_checked(live)] if live else []
    # A stop can come between a KEEP and its changes, or between those and the files.
    last = [name for proof in run.proofs("gate")[-1:] for name in proof.ids]
    if owed := sum(name not in standing.held for name in last) - len(standing.reverted(last)):
        parts.append(f"{words.counted(owed, 'change')} passed a test, but {_is(owed)} not live.")
    if kept and not parts:
        return "What it kept has been undone."
    return " ".join(parts) or "Nothing has been kept, so the policy is as it was."


def stale(history: History, run: Run) -> list[str]:
    if not (parts := history.stale(run)):
        return []
    since = f"Changed since run {run.id}: {'; '.join(parts)}."
    return [f"{since} Its result is stale, and may not hold now."]


def outdated(history: History, run: Run, standing: Standing) -> list[str]:
    """What a reader of this run's result would get wrong about the policy that is live now."""
    arm, found = run.finished.get("gate"), since_the_run(run, standing)
    if arm and not arm.checked and standing.held:
        first, *rest = live_policy(history, standing)
        held = words.counted(len(standing.held), "change")
        found = [f"The live policy holds {held} from outside this run. {first}", *rest]
    return found + stale(history, run)


def is_undone(run: Run, standing: Standing) -> bool:
    """Whether the live policy holds nothing of what this search kept."""
    arm = run.finished.get("gate")
    return bool(arm and arm.checked and not standing.held.keys() & set(arm.checked))


def since_the_run(run: Run, standing: Standing) -> list[str]:
    """Why a finished search's result does not describe the live policy. Empty if it does."""
    arm = run.finished.get("gate")
    if not arm or not arm.checked or arm.champion.hash == standing.policy.hash:
        return []
    if is_undone(run, standing):
        return ["All that this run kept has since been undone or replaced, so its gain is gone."]
    changed = (
        f"The live policy has changed since this run ({_differences(arm.checked, standing)}). "
        "Its figures are of the policy that it ended with."
    )
    own = (proof for proof in standing.broken if proof in run.proofs("gate"))
    return [changed, *(basis.broken_set(proof, standing) for proof in own)]


def _differences(kept: list[str], standing: Standing) -> str:
    reverted = standing.reverted(kept)
    order = [change.id for _, change in standing.made if change.kind != "revert"]
    last = max((at for at, name in enumerate(order) if name in kept), default=len(order))
    later = standing.held.keys() & set(order[last + 1 :])
    removed = sum(standing.held[name].value is None for name in later)
    counts = ((len(reverted), "reverted"), (len(later) - removed, "added"))
    parts = [f"{words.counted(count, 'change')} {how}" for count, how in counts if count]
    parts += [f"{words.counted(removed, 'section')} removed"] if removed else []
    return ", ".join(parts) or "edited by hand"


def _is(count: int) -> str:
    return "is" if count == 1 else "are"


def _them(count: int) -> str:
    return "it" if count == 1 else "them"
