"""An outage costs rollouts. That must not be what ends a test or uses up the holdout."""

from evolve.loop.state import ArmState

# The run halts if the budget ends while more than this share of a step is missing for that reason.
MOST_MISSING = 1 / 2


def shortfall(state: ArmState) -> str | None:
    """Why the run must halt, if it must."""
    budget, trial = state.budget, state.trial
    if not state.void_in_step or budget.running or state.finding:
        return None
    if trial:
        what, block = "test", trial.pairs
    elif state.holdout:
        what, block = "holdout", state.holdout
    else:
        return None
    if min(state.void_in_step, block.unstarted) <= MOST_MISSING * block.size:
        return None
    if not (budget.stalled or (trial and state.overdrawn)) or (trial and block.decided):
        return None
    return (
        f"An outage has left too little of `budget.{budget.outlook()[1]}` to finish the {what}, "
        f"which lacks {block.unstarted:,} rollouts. Raise it and run again. If you run again "
        f"without that, the {what} is judged on what it has."
    )
