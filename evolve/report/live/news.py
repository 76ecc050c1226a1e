"""Which events of a run are worth a lasting line, and in what words."""

from collections import Counter
from dataclasses import dataclass

from evolve.common import words
from evolve.events import records
from evolve.events.statuses import spares
from evolve.experiments.base import PairedExperiment
from evolve.report import wording
from evolve.store.trials import status_after, subject_name

# News that can come by the hundred is told this often in an arm. `evolve log --all` has the rest.
MOST_TOLD = {"Refused": 3, "Mutator": 3, "Dropped": 6}
_WORDS = {
    "kept": ("Passed", "green"),
    "upheld": ("Passed", "green"),
    "false_keep": ("Lucky pass", "yellow"),
    "rejected": ("Failed", "red"),
    "undecided": ("Undecided", "yellow"),
}
_TOLD_OTHERWISE = (
    records.Weighed,
    records.TrialOpened,
    records.TrialClosed,
    records.SearchEnded,
    records.HoldoutOpened,
    records.HoldoutClosed,
)


@dataclass(frozen=True)
class News:
    """`passing` news is left out where a panel shows the same."""

    word: str
    text: str
    colour: str = ""
    passing: bool = False


class Narrator:
    def __init__(self) -> None:
        self._told = Counter[tuple[str, str]]()

    def news(self, experiment: PairedExperiment, event: records.Event) -> News | None:
        if experiment.setup.arm in ("compare", "trim") and isinstance(event, _TOLD_OTHERWISE):
            return _of_compare_or_trim(experiment, event)
        if isinstance(event, records.Rollout | records.Void):
            return self._gap(experiment, event) if event.gap else None
        if not (told := _news(experiment, event)) or told.word not in MOST_TOLD:
            return told
        self._told[key := (experiment.setup.arm, told.word)] += 1
        if self._told[key] == MOST_TOLD[told.word] + 1:
            return News(told.word, "again. No more of these are shown here.", told.colour)
        return told if self._told[key] <= MOST_TOLD[told.word] else None

    def _gap(
        self, experiment: PairedExperiment, event: records.Rollout | records.Void
    ) -> News | None:
        self._told[key := (experiment.setup.arm, str(event.gap))] += 1
        if self._told[key] > 1:
            return None
        cause = f" on {event.seed}: {event.note}" if event.seed in experiment.setup.search else ""
        return News("No score", f"({event.gap}){cause}", "yellow")


def _news(experiment: PairedExperiment, event: records.Event) -> News | None:
    match event:
        case records.Baseline():
            found = event.dimensions.get(goal := experiment.objective.goal)
            mean = experiment.objective.score_in_words(found.mean) if found else "not measured"
            text = f"{goal} {mean}, in {_calls(experiment, event.rollouts)}"
            return News("Start", text + (" of an earlier run." if event.reused else "."))
        case records.TrialOpened(plan=plan) if experiment.live:
            where = " on unseen cases" * bool(plan.holdout_pairs)
            size = f"in up to {_calls(experiment, 2 * len(plan.seeds))}{where}"
            return News("Testing", f"{_subject(experiment, event)}, {size}.", passing=True)
        case records.TrialClosed(decision=decision):
            spared = spares(decision, experiment.setup.subject)
            status = "undecided" if spared else status_after(decision, experiment.setup.arm)
            word, colour = _WORDS[status]
            return News(word, f"{_subject(experiment, event)}: {decision.reason}", colour)
        case records.Moved(screen=None, parent=[_, *_]):
            size = words.counted(len(event.parent), "change")
            return News("Going on", f"from the last run's best: {size}, not yet proved.")
        case records.Moved(screen="rounds", parent=[_, *_]):
            size = words.counted(len(event.parent), "change")
            return News("New round", f"from {size}, not yet proved.")
        case records.Screened(harm=str()):
            proposed = experiment.proposals.by_id[event.id]
            gist = f"{proposed.mutation.label}: {words.one_line(proposed.text, 60)}"
            return News("Dropped", f"{event.id} ({gist}). {event.reason}", "red")
        case records.Refused(duplicate=False):
            return News("Refused", event.reason, "yellow")
        case records.Waiting():
            return News("Waiting", wording.waiting(event), "yellow")
        case records.Recovered():
            cost = f", which cost {_calls(experiment, event.rollouts)}" * bool(event.rollouts)
            return News("Going on", f"after a wait of {words.duration(event.seconds)}{cost}.")
        case records.Answered(error=str(error), outage=False):
            return News("Mutator", f"failed: {error}", "yellow")
        case records.Changed(kind="revert") if experiment.setup.subject:
            return News("Reverted", f"{event.id}: {event.reason}", "red")
        case records.Changed(kind="revert") if not experiment.changes:
            kept = sum(len(closed.ids) for closed in experiment.verdicts if closed.decision.keep)
            return News("Reverted", f"all that was kept: {words.counted(kept, 'change')}.", "red")
        case records.SearchEnded() if not experiment.setup.subject:
            return News("Ended", event.reason)
        case records.HoldoutOpened(plan=plan):
            size = _calls(experiment, 2 * len(plan.seeds))
            return News("Testing", f"all the changes together, in {size} on unseen cases.")
    return None


def _of_compare_or_trim(experiment: PairedExperiment, event: records.Event) -> News | None:
    """The summary has the verdict, so this tells only how far it is."""
    match event:
        case records.Weighed(parts=parts):
            idle = sum(not part.stays for part in parts)
            return News("Weighed", f"{len(parts):,} sections, of which {idle:,} may do nothing.")
        case records.TrialOpened(plan=plan):
            what = "the shorter prompt against the whole" if event.ids else "B against A"
            return News("Testing", f"{what}, in up to {_calls(experiment, 2 * len(plan.seeds))}.")
        case records.TrialClosed() if event.ids:
            return News("Tested", event.decision.reason)
        case records.HoldoutOpened(plan=plan):
            size = _calls(experiment, 2 * len(plan.seeds))
            return News("Testing", f"the same on unseen cases, in {size}.")
    return None


def _subject(experiment: PairedExperiment, test: records.TrialOpened | records.TrialClosed) -> str:
    name, count = subject_name(test), len(test.ids)
    if count > 1:
        return f"{name} ({count:,} changes together)"
    if proposed := experiment.proposals.by_id.get(name):
        return f"{name} ({proposed.mutation.label})"
    return name if count else "the unchanged policy"


def _calls(experiment: PairedExperiment, count: int) -> str:
    return words.counted(count, wording.call_in(experiment.contract.audit.kind))
