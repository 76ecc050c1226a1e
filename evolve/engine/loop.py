"""The loop that runs every experiment."""

from evolve.engine.experiment import Experiment
from evolve.engine.recorder import Recorder
from evolve.engine.scheduler import Scheduler


def run_to_the_end(experiment: Experiment, scheduler: Scheduler, recorder: Recorder) -> None:
    """Run the experiment until it is finished. Each step is a no-op unless the state calls for it.

    The state changes only by what is recorded, so a run that was killed goes on from any line.
    """
    while not experiment.finished:
        scheduler.ask_the_mutator()
        scheduler.run_rollouts()
        recorder.record_all(experiment.decide())
