"""Which events of a run are worth a lasting line, and in what words."""

from collections import Counter
from dataclasses import dataclass

from evolve.events import records
from evolve.experiments.base import PairedExperiment
from evolve.report import basis, words
from evolve.report.entries import wording
from evolve.report.trials import outcome, spared
from evolve.store.proofs import subject_name

MEMBERS_SHOWN = 3
# News that can come by the hundred is told this often in an arm. `evolve log --all` has the rest.
MOST_TOLD = {"Refused": 3, "Mutator": 3, "Dropped": 6}
_WORDS = {
    "kept": ("KEEP", "green"),
    "upheld": ("KEEP", "green"),
    "false_keep": ("FALSE KEEP", "yellow"),
    "rejected": ("REJECT", "red"),
    "undecided": ("UNDECIDED", "yellow"),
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
    """`passing` news is left out below a panel. Each of `details` is a line of its own."""

    word: str
    text: str
    colour: str = ""
    passing: bool = False
    details: tuple[str, ...] = ()


class Narrator:
    def __init__(self) -> None:
        self._told = Counter[tuple[str, str]]()
        self._members: list[records.Member] = []

    def news(self, experiment: PairedExperiment, event: records.Event) -> News | None:
        # The state forgets a test at its verdict, and a resumed run is not shown its opening.
        if experiment.trial:
            self._members = experiment.trial.opened.members
        if experiment.setup.arm in ("compare", "trim") and isinstance(event, _TOLD_OTHERWISE):
            return _of_an_inquiry(experiment, event)
        if isinstance(event, records.TrialClosed):
            return _verdict(experiment, event, self._members)
        if isinstance(event, records.Rollout | records.Void) and event.gap:
            return self._gap(experiment, event)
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
        return News("Gap", f"the first {event.gap}{cause}", "yellow")


def subject(experiment: PairedExperiment, test: records.TrialOpened | records.TrialClosed) -> str:
    name, count = subject_name(test), len(test.ids)
    if count > 1:
        return f"{name} ({count:,} changes together)"
    if proposed := experiment.proposals.by_id.get(name):
        return f"{name} ({proposed.mutation.label})"
    return name if count else "the unchanged policy"


def _news(experiment: PairedExperiment, event: records.Event) -> News | None:
    match event:
        case records.Baseline():
            found = event.dimensions.get(goal := experiment.objective.goal)
            mean = words.number(found.mean if found else None)
            text = f"{goal} {mean} in {event.rollouts:,} rollouts"
            return News("Baseline", text + (", reused." if event.reused else "."))
        case records.TrialOpened(plan=plan) if experiment.live:
            where = " on seeds that the search never saw" * bool(plan.holdout_pairs)
            pairs = f"in up to {len(plan.seeds):,} pairs of rollouts{where}"
            return News("Testing", f"{subject(experiment, event)}, {pairs}.", passing=True)
        case records.Moved(screen=None, parent=[_, *_]):
            size = words.counted(len(event.parent), "change")
            return News("Going on", f"from the last run's best: {size}, not yet proved.")
        case records.Moved(screen="rounds", parent=[_, *_]):
            size = words.counted(len(event.parent), "change")
            return News("Round", f"a new one begins from {size}, not yet proved.")
        case records.Screened(harm=str()):
            text = f"{event.id} ({_gist(experiment, event.id)}): {event.reason}"
            return News("Dropped", text, "red")
        case records.Refused(duplicate=False):
            return News("Refused", event.reason, "yellow")
        case records.Waiting():
            return News("Waiting", words.waiting(event), "yellow")
        case records.Recovered():
            cost = f", which cost {words.counted(event.rollouts, 'rollout')}" * bool(event.rollouts)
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
        case records.HoldoutOpened():
            pairs = words.counted(len(event.plan.seeds), "pair")
            text = (
                f"the new policy against the old, in {pairs}, on seeds that the search never saw."
            )
            return News("Holdout", text)
        case records.HoldoutClosed(finding=finding):
            colour = {"confirmed": "green", "reverted": "red"}.get(finding.verdict, "yellow")
            return News("Holdout", f"{finding.verdict}. {finding.reason}", colour)
    return None


def _of_an_inquiry(experiment: PairedExperiment, event: records.Event) -> News | None:
    """The summary has the verdict, so this tells only how far it is."""
    match event:
        case records.Weighed(parts=parts):
            idle = sum(not part.stays for part in parts)
            return News("Weighed", f"{len(parts):,} sections, of which {idle:,} may be idle.")
        case records.TrialOpened(plan=plan):
            what = "the shorter prompt against the whole" if event.ids else "B against A"
            return News("Testing", f"{what}, in up to {len(plan.seeds):,} pairs of rollouts.")
        case records.TrialClosed() if event.ids:
            return News("Tested", event.decision.reason)
        case records.HoldoutOpened(plan=plan):
            return News("Holdout", f"the same test, in {words.counted(len(plan.seeds), 'pair')}.")
    return None


def _verdict(
    experiment: PairedExperiment, closed: records.TrialClosed, members: list[records.Member]
) -> News:
    decision, details = closed.decision, []
    word, colour = _WORDS[outcome(decision, experiment.setup.arm)]
    text = f"{subject(experiment, closed)}: {decision.reason}"
    if spared(decision, experiment.setup.subject):
        word, colour = _WORDS["undecided"]
    elif len(closed.ids) > 1 and decision.cause == "gain":
        shown = basis.best_first(m for m in members if m.id in closed.ids)[:MEMBERS_SHOWN]
        details = ["That proves the set, not each change. By estimate, these help most:"] * bool(
            shown
        )
        details += [f"{m.id}  {basis.guess(m.gain)}  {_gist(experiment, m.id)}" for m in shown]
    return News(word, text, colour, details=tuple(details))


def _gist(experiment: PairedExperiment, name: str) -> str:
    proposed = experiment.proposals.by_id[name]
    return f"{proposed.mutation.label}: {words.one_line(wording(proposed), 60)}"
