"""The top of the report: did the agent get better, by how much, how sure is that, at what cost."""

from dataclasses import dataclass
from typing import NamedTuple

from evolve.events.records import Finding, Shift, Spent
from evolve.report import basis, unproved, words
from evolve.report.arms import ArmStory
from evolve.report.standing_text import is_undone, since_the_run, so_far
from evolve.store.run import Run
from evolve.store.standing import Standing

_VERDICTS = {
    "confirmed": ("good", "The agent got better"),
    "unconfirmed": ("warn", "Changes were kept, but no gain is confirmed"),
    "unchanged": ("plain", "No change earned its place"),
    "reverted": ("bad", "The holdout showed harm, so the changes were undone"),
}
_UNFINISHED = {
    "running": ("plain", "The search is still running"),
    "halted": ("warn", "The search halted before its verdict"),
    "interrupted": ("warn", "The search was interrupted before its verdict"),
    "abandoned": ("plain", "The search was abandoned before its verdict"),
}


class Fact(NamedTuple):
    label: str
    figure: str
    detail: str


@dataclass(frozen=True)
class Answer:
    badge: str
    tone: str
    headline: str
    lead: str
    facts: list[Fact]


def answer(
    run: Run, state: str, arms: list[ArmStory], standing: Standing | None, harms: list[str]
) -> Answer:
    """`arms` are the run's own, the one that speaks for it first."""
    arm, finished = arms[0], run.finished.get(run.arms[-1])
    facts = [*_gain(arm.finding if finished else None, run), _kept(arm), _cost(arms)]
    if not finished:
        return Answer(state, *_UNFINISHED[state], _so_far(arm, standing), facts)
    (tone, headline), lead = _VERDICTS[finished.verdict], finished.reason
    if finished.noise:
        noise = finished.noise
        headline = "This run measured the noise, and changed nothing"
        lead = (
            f"The unchanged policy went through the gate {words.times(noise.trials)}, "
            f"with {words.counted(noise.false_keeps, 'false KEEP')}. {lead}"
        )
    elif finished.unproved and not finished.holdout:
        tone, headline = "warn", "A better policy may have been found, but it is not proved"
        lead = f"The policy is as it was. {unproved.found(finished.unproved)}"
    elif not finished.holdout:
        lead = f"The policy is as it was. {lead}"
    elif goal := finished.holdout.goal:
        went = (
            f"On {words.counted(finished.holdout.seeds, 'holdout seed')} that the search never "
            f"saw, {run.started.goal} {_went(goal)} "
            f"({'higher' if run.objective.sign > 0 else 'lower'} is better)."
        )
        lead = went if finished.verdict == "confirmed" else f"{lead} {went}"
        lead = " ".join([lead, *basis.inherited_lines(finished)])
    if harms:
        tone = "warn"
        gained = "The goal improved" if finished.verdict == "confirmed" else "No gain is confirmed"
        joint = "but" if finished.verdict == "confirmed" else "and"
        headline = f"{gained}, {joint} {words.got_worse(harms)}"
    if arm.name == "random":
        headline = f"The random control ended {finished.verdict}"
        lead += " A coin chose this arm's changes, and none is in the live policy."
    if standing and is_undone(run, standing):
        lead = f"The run ended {finished.verdict}, but the live policy holds none of its changes."
        facts = [Fact("Holdout gain", "None claimed", "its changes are gone"), *facts[-2:]]
        return Answer(
            "undone", "plain", "What this run kept is no longer in the policy", lead, facts
        )
    if standing and since_the_run(run, standing):
        tone, headline = "warn", "The policy has changed since this run"
        lead = f"The run ended {finished.verdict}. {lead}"
    return Answer(finished.verdict, tone, headline, lead, facts)


def _went(goal: Shift) -> str:
    before, after = words.number(goal.before), words.number(goal.after)
    if before == after:
        return f"stayed at {after}"
    return f"{'rose' if goal.after > goal.before else 'fell'} from {before} to {after}"


def _so_far(arm: ArmStory, standing: Standing | None) -> str:
    kept = [so_far(arm.run, standing)] if standing else []
    waiting = [f"It got as far as the {arm.name} arm."] if len(arm.run.arms) > 1 else []
    return " ".join([*kept, *waiting, "No gain is claimed."])


def _gain(finding: Finding | None, run: Run) -> list[Fact]:
    if not finding or not finding.goal:
        why = "no pair was scored" if finding else "the holdout has not judged this run"
        if not finding and run.arms[-1] in run.finished:
            why = "nothing was kept"
        return [Fact("Holdout gain", "None claimed", why)]
    found = finding.goal.estimate
    alpha = run.alpha_of(finding)
    p = 1.0 if finding.p is None else finding.p
    return [
        Fact("Holdout gain", words.number(found.gain, True), words.interval(found, alpha)),
        Fact(
            "Could a gain be luck?",
            "Yes" if p > alpha else "Unlikely" if p > 1e-3 else "Very unlikely",
            f"{'p < 0.0001' if p < 1e-4 else f'p = {p:.2g}'}; {alpha:.2g} or less confirms",
        ),
    ]


def _kept(arm: ArmStory) -> Fact:
    tested = len(arm.trials)
    if arm.name == "never":
        keeps = sum(decision.keep for _, decision in arm.verdicts)
        return Fact("False KEEPs", f"{keeps:,}", f"in {words.counted(tested, 'test')}")
    standing = len(arm.finished.kept) if arm.finished else len(arm.changes)
    label = "Changes kept" if arm.name == "gate" else "Kept by coin"
    sets = sum(trial.is_set for trial, _ in arm.keeps)
    how = f"in {words.counted(sets, 'set')}" if sets and standing else words.counted(tested, "test")
    if alone := standing and sets and len(arm.keeps) - sets:
        how += f" and {alone:,} alone"
    return Fact(label, f"{standing:,}", f"of {len(arm.entries):,} proposed; {how}")


def _cost(arms: list[ArmStory]) -> Fact:
    spent = [arm.spent for arm in arms]
    total = Spent(usd=sum(s.usd for s in spent), unpriced=sum(s.unpriced for s in spent))
    rollouts = words.counted(sum(s.rollouts for s in spent), "rollout")
    if reused := sum(s.reused for s in spent):
        rollouts += f" ({reused:,} reused)"
    detail = f"{rollouts} in {words.duration(sum(s.seconds for s in spent))}"
    figure = words.cost(total).removeprefix("cost ").capitalize()
    return Fact("Cost" if len(arms) == 1 else f"Cost of {len(arms)} arms", figure, detail)
