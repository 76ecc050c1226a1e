"""The loop. Start reading here."""

from evolve.loop import steps
from evolve.loop.arms.base import Arm
from evolve.loop.recorder import Recorder
from evolve.loop.scheduler import Scheduler


def improve(arm: Arm, scheduler: Scheduler, recorder: Recorder) -> None:
    """Propose, screen, confirm, keep, and record each of them, until the budget ends.

    A step does what the state calls for, which is often nothing. The state changes only by what
    is recorded, so a run that was killed goes on from any line.
    """
    state, record = arm.state, recorder.record_all
    while not state.finished:
        # Propose: the mutator reads the champion's failures, and tops up the pool.
        scheduler.propose()

        # Screen: rollouts mix the pool's mutations. An open test gets its pairs here too.
        scheduler.run_rollouts()
        record(steps.close_baseline(state))

        # Confirm: the test's rule judges the fresh pairs that are in.
        record(steps.confirm(state))

        # Keep: what passed joins the champion, and what was overturned leaves it.
        recorder.change_policy(steps.keep(state))

        # What has been learnt decides what to set aside, what to test next, and when to stop.
        record(arm.choose_next())

        # Only the holdout makes a claim.
        record(steps.check_on_holdout(state, arm.planner))
