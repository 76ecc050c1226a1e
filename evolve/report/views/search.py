"""A search: is the result better, by how much, how sure, at what cost, what got worse, what next?

`search_summary` is the first screen, and reads few rollouts. `search_report` adds the diagnosis.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace

from evolve.common import words
from evolve.diagnosis.added import added_cases
from evolve.diagnosis.catalogue import catalogue_for
from evolve.diagnosis.changed_cases import changed_cases
from evolve.diagnosis.footprint import footprints
from evolve.diagnosis.labels import results_by_field, results_by_label
from evolve.diagnosis.mistakes import Mistakes
from evolve.events import changes
from evolve.events.records import ArmFinished, Finding, Side
from evolve.mutators.rewrites import lost_sentences
from evolve.policy import Policy
from evolve.report.model import Fact, Notice, Report, Section, Tone
from evolve.report.sections import cases, facts, live_policy, mistakes, notices, record, scores
from evolve.report.sections.changes import Changes
from evolve.report.sections.controls import controls_section
from evolve.report.sections.metric import metric_section, unmet_floors
from evolve.report.sections.prompt import prompt_section
from evolve.report.sections.verification import verified
from evolve.report.views.next_step import next_step
from evolve.report.wording import wording_of
from evolve.store.arm import StoredArm, main_arm
from evolve.store.history import History, run_state
from evolve.store.run import Run

UNSEEN, SIDES = "unseen cases", ("Before", "After")
_UNFINISHED: dict[str, tuple[Tone, str]] = {
    "running": ("plain", "The search is still running"),
    "halted": ("warn", "The search stopped before it had a result"),
    "interrupted": ("warn", "The search was interrupted before it had a result"),
    "abandoned": ("plain", "The search was abandoned before it had a result"),
}


def search_summary(history: History, run: Run) -> Report:
    return verified(_Search(history, run).summary(), history, run)


def search_report(history: History, run: Run) -> Report:
    search = _Search(history, run)
    sections = list(search.sections())
    summary = search.summary()
    found = [*summary.notices, *search.diagnosis_notices()]
    return replace(summary, notices=found, sections=sections, data=search.data())


class _Search:
    def __init__(self, history: History, run: Run) -> None:
        self.history, self.run, self.told = history, run, wording_of(run)
        self.arm, self.state = main_arm(history, run), run_state(history, run)
        self.live, self.catalogue = history.readable_live_policy(), catalogue_for(history, run)
        self.end = run.finished.get(run.arms[-1])
        self.undone = bool(self.live and live_policy.is_undone(run, self.live))
        self.finding = self.end.holdout if self.end and not self.undone else None
        self.pairs = self.arm.holdout_pairs if self.finding else []
        self.by_label = results_by_label(
            self.pairs, run.objective, run.alpha, self.catalogue.labels
        )

    def summary(self) -> Report:
        found = list(self._notices())
        harm = notices.got_worse(found)
        tone, headline, lead = self._answer(self.end, harm) if self.end else self._unfinished()
        return Report(
            headline,
            lead,
            "undone" if self.undone else self.end.verdict if self.end else self.state,
            tone,
            [*facts.unsafe_replies(found, self.told), *self._facts()],
            found,
            next_step(self.arm, self.state, self.live, self.told, harmed=bool(harm)),
            context=record.context_of(self.run, self.history.layout.root.name),
            footnote=self.told.footnote,
        )

    def _unfinished(self) -> tuple[Tone, str, str]:
        used = f"It has used {record.usage(self.arm, self.told)}"
        used += f", in the {self.arm.name} arm." if self.run.arms[1:] else "."
        changed = live_policy.so_far(self.run, self.live) if self.live else ""
        return *_UNFINISHED[self.state], f"{used} {changed}".strip()

    def _answer(self, end: ArmFinished, harm: str) -> tuple[Tone, str, str]:
        subject, lead = self.told.subject, self._lead(end)
        if self.arm.name == "never":
            return "plain", "This run measured the noise, and changed nothing", lead
        if self.arm.name == "random":
            return "plain", "This run was a control, and changed nothing", lead
        if self.undone:
            return "plain", f"What this run kept is no longer in the {subject}", lead
        if self.live and live_policy.has_changed(self.run, self.live):
            return "warn", f"The {subject} has changed since this run", lead
        if end.verdict == "reverted":
            return "bad", "The changes did harm on unseen cases, so they were undone", lead
        if end.verdict == "confirmed":
            if harm:
                return "warn", f"The new {subject} scores better, but {harm}", lead
            return "good", f"The new {subject} is better", lead
        if end.verdict == "unconfirmed":
            headline = f"The new {subject} may be better, but that is not confirmed"
            if not (goal := end.holdout and end.holdout.goal) or goal.estimate.gain <= 0:
                headline = f"The new {subject} did no better on unseen cases"
            return "warn", headline + f", and {harm}" * bool(harm), lead
        if end.verdict == "inconclusive":
            return "warn", "Nothing scored, so this run shows nothing", lead
        if end.unproved:
            return "warn", f"A better {subject} may have been found, but it is not proved", lead
        if self._vetoed:
            return "warn", f"The best candidate may be less safe, so your {subject} stays", lead
        return "plain", f"No better {subject} was found", lead

    def _lead(self, end: ArmFinished) -> str:
        told, finding = self.told, self.finding
        if self.undone:
            return f"The run ended {end.verdict}, but none of its changes is live."
        if finding and finding.goal:
            unseen = f"{words.counted(finding.seeds, 'case')} that the search never saw"
            went = f"On {unseen}, {told.goal} {told.went(finding.goal.before, finding.goal.after)}."
            return went if end.verdict == "confirmed" else f"{went} {end.reason}"
        start = self.arm.baseline and self.arm.baseline.dimensions.get(told.objective.goal)
        lead = f"Your {told.subject} is unchanged."
        if start:
            lead += f" On tuning cases {told.mean_score} is {told.score(start.mean)}."
        if unproved := end.unproved:
            what = f"A candidate with {words.counted(len(unproved.changes), 'change')}"
            doubt = (
                "the gain could be luck" if unproved.estimate else "there was no budget to test it"
            )
            return f"{lead} {what} looks better, but {doubt}."
        return f"{lead} {end.reason}"

    def _facts(self) -> Iterator[Fact]:
        told, finding, unproved = self.told, self.finding, self.end and self.end.unproved
        if finding and finding.goal:
            found = finding.goal.estimate
            interval = told.interval(found, self.run.alpha_of(finding))
            yield Fact("gain", "Gain on unseen cases", told.gain(found.gain), interval, dict(found))
            yield _luck(finding, self.run.alpha_of(finding))
            yield facts.worse_cases(self.pairs, told, UNSEEN)
        elif unproved and (guess := unproved.estimate):
            interval = told.interval(guess, unproved.alpha)
            yield Fact(
                "unproved_gain", "Unproved gain", told.gain(guess.gain), interval, dict(guess)
            )
        else:
            yield Fact("gain", "Proved gain", "None")
        if self.end and self.arm.name != "never":
            kept, proposed = len(self.end.kept), self.end.spent.candidates
            sets = [proof.id for proof in self.run.proofs(self.arm.name) if kept]
            detail = f"{proposed:,} proposed" + f"; id {words.some(sets)}" * bool(sets)
            yield Fact("kept", "Changes kept", f"{kept:,}", detail, kept)
        begun = dict.fromkeys([*self.run.finished, self.arm.name])
        yield facts.spending([StoredArm(self.history, self.run, n).spent for n in begun], told)

    def _notices(self) -> Iterator[Notice]:
        history, run = self.history, self.run
        if self.state == "halted":
            yield from notices.halt(run)
        if self.end and self.arm.name == "gate":
            yield from self._shipping_notices(self.end)
            yield from notices.earlier_looks(history, run)
        if self.end and self.end.inherited:
            names = words.some(self.end.inherited)
            text = f"These figures include changes that an earlier run left unchecked: {names}."
            yield Notice("inherited", "plain", text)
        yield from live_policy.outdated(history, run, self.live) if self.live else ()
        yield from live_policy.stale(history, run)
        yield from notices.caveats(run)

    def _shipping_notices(self, end: ArmFinished) -> Iterator[Notice]:
        told, alpha = self.told, self.run.alpha
        if end.verdict == "reverted" or self._vetoed:
            pairs = self.pairs or self.arm.pairs(self.arm.trials[-1])
            for notice in notices.safety(pairs, told, alpha, UNSEEN):
                yield notice._replace(text=f"{notice.text} That candidate was not kept.", harm="")
        elif not end.holdout:
            yield from notices.safety_alone(self.arm.rollouts("baseline"), told)
        elif self.finding:
            yield from notices.safety(self.pairs, told, alpha, UNSEEN)
            yield from notices.label_falls(self.by_label, self.run, told, UNSEEN)
            yield from unmet_floors(self.pairs, told.objective)
            yield from notices.unchecked_labels(self.arm)
            yield from notices.groups(self.pairs)
            yield from notices.other_scores(self.finding.dimensions, told, UNSEEN)
            sides = [Side(name="", policy=policy) for policy in (self._start, end.champion)]
            before, after = footprints(self.run, sides, self.pairs)
            yield notices.size(before, after, told)
            if lost := lost_sentences(self._start, self._start, end.champion):
                said = words.some([repr(words.one_line(each, 100)) for each in lost])
                text = f"It no longer says {said}. If no case tests that, see if you still need it."
                yield Notice("text_dropped", "plain", text, "", lost)

    def diagnosis_notices(self) -> Iterator[Notice]:
        yield from notices.flaws(self.arm.rollouts())
        if harmful := [each.id for each in self.arm.proposals if each.harm]:
            text = f"Dropped for doing harm: {words.some(harmful)}. `evolve log ID` says why."
            if wrecks := [each.reason for each in self.arm.proposals if each.harm == "label"]:
                text += f" {wrecks[0].replace('With it', 'With one', 1)} {notices.LET_IT_FALL}"
            yield Notice("dropped_for_harm", "plain", text, "", harmful)
        if added := added_cases(self.arm):
            others = (
                (added.passed_already, "passed already"),
                (len(added.failing), "still failing"),
                (len(added.unmeasured), "not measured"),
            )
            text = (
                f"Of the {words.counted(added.cases, 'case')} that you added: {added.fixed:,} fixed"
                + "".join(f", {count:,} {what}" for count, what in others if count)
                + ". The search was tuned on these, so they say nothing of new cases."
            )
            yield Notice("added", "plain", text, "", asdict(added))

    def sections(self) -> Iterator[Section]:
        arm, told, catalogue = self.arm, self.told, self.catalogue
        tuning, final = arm.tuning_rollouts, arm.champion
        if self.end and self.end.unproved and not self.end.kept:
            title = f"The best candidate, with its changes marked (not your {told.subject} yet)"
            yield prompt_section(title, self._start, self.end.best)
        elif final.hash != self._start.hash:
            whose = "new" if arm.name == "gate" else "coin's"
            title = f"The {whose} {told.subject}, with its changes marked"
            yield prompt_section(title, self._start, final, brief=True)
        else:
            title = "Your {}, unchanged" if self.end else "The {} that this run began with"
            yield prompt_section(title.format(told.subject), final, final)
        yield metric_section(self.pairs, told, UNSEEN, SIDES)
        yield cases.labels_section(self.by_label, told, UNSEEN, SIDES)
        by_field = results_by_field(self.pairs, self.run.objective, self.run.alpha)
        yield cases.labels_section(by_field, told, UNSEEN, SIDES, "field")
        start = self.run.started.policy.hash
        of_final = [rollout for rollout in tuning if rollout.policy == final.hash]
        of_start = [rollout for rollout in tuning if start == rollout.policy != final.hash]
        moved = changed_cases(of_start, of_final, told.objective)
        yield cases.worse_section(moved, catalogue, told, SIDES)
        found = Mistakes(tuning, told.objective, catalogue)
        kept = self.end.kept if self.end else []
        yield mistakes.confusions_section(found.confusions(final.hash, kept), told)
        yield mistakes.suspects_section(found.suspects(), found.cases, told)
        yield cases.failing_section(of_final, catalogue, told)
        yield from Changes(arm, catalogue, told).sections() if arm.name != "never" else ()
        if self.finding:
            yield scores.dimensions_section(self.finding, self.pairs, told)
        else:
            yield scores.baseline_section(arm.baseline, told)
        yield controls_section(self.run, told)
        yield record.gaps_section(arm, told)
        yield record.spending_section(arm)
        yield record.settings_section(arm, told)

    def data(self) -> dict[str, object]:
        baseline, added = self.arm.baseline, added_cases(self.arm)
        return (
            self.run.summary()
            | {"state": self.state, "baseline": baseline and baseline.model_dump()["dimensions"]}
            | ({"added": asdict(added)} if added else {})
        )

    @property
    def _start(self) -> Policy:
        """The policy that the gain is measured from."""
        return changes.without(self.run.started.inherited, self.run.started.policy)

    @property
    def _vetoed(self) -> bool:
        """Whether nothing was kept because the last test saw signs of harm."""
        last = self.arm.trials[-1].decision if self.arm.trials else None
        return bool(self.end and not self.end.holdout and last and last.cause == "critical")


def _luck(finding: Finding, alpha: float) -> Fact:
    p = 1.0 if finding.p is None else finding.p
    answer = "Yes" if p > alpha else "Unlikely" if p > 1e-3 else "Very unlikely"
    odds = "under 1 time in 1,000" if p < 1e-3 else f"about 1 time in {float(f'{1 / p:.1g}'):,.0f}"
    detail = f"luck alone does this well {odds if p < 0.4 else 'often'}"
    return Fact("luck", "Could it be luck?", answer, detail, p)
