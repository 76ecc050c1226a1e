"""Keeps the sections that a label needs, before a shorter prompt is tested."""

from evolve.events.records import Fall, Part
from evolve.experiments.base import PairedExperiment


class LabelVetting:
    def __init__(self, experiment: PairedExperiment) -> None:
        self._experiment = experiment
        # By a removal's id, the label that it was found to wreck.
        self._wrecks: dict[str, Fall] = {}
        # By round, the calls to leave for the proof. Vetting must not move that line as it spends.
        self._to_leave: dict[int, int] = {}

    def vetted(self, parts: list[Part]) -> list[Part] | None:
        """The parts, of which those that a label needs now stay. None while it waits for calls."""
        experiment, labels = self._experiment, self._experiment.labels
        going = [part.id for part in parts if not part.stays and part.id not in self._wrecks]
        left = experiment.budget.remaining()[0] - labels.calls_to_vet
        keep = self._to_leave.setdefault(len(experiment.verdicts), left), labels.calls_after_a_test
        while (found := labels.vet(going, experiment.side_with, keep)) and found.falls:
            for name in [found.culprit] if found.culprit else list(going):
                self._wrecks[name] = found.falls[0]
                going.remove(name)
        return list(map(self._with_its_label, parts)) if found else None

    def _with_its_label(self, part: Part) -> Part:
        if part.stays or not (fall := self._wrecks.get(part.id)):
            return part
        reason = "case" if fall.is_case else "label"
        return part.model_copy(update={"stays": reason, "dimension": fall.name})
