"""The changes that a search kept, and what it saw of the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from evolve.common import words
from evolve.diagnosis.catalogue import Catalogue
from evolve.diagnosis.change_effects import ChangeEffect, change_effects
from evolve.report.diffs import proposal_diff
from evolve.report.model import (
    Block,
    Card,
    Cell,
    Details,
    Diff,
    Fold,
    Section,
    Table,
    Text,
    folded_table,
)
from evolve.report.sections.cases import case_text
from evolve.report.wording import Wording
from evolve.store.arm import StoredArm
from evolve.store.proposals import Proposal
from evolve.store.trials import Trial

CARDS_SHOWN, MOST_CARDS, DIFF_LINES = 8, 100, 30
ROWS_SHOWN, MOST_ROWS, CASES_NAMED = 8, 200, 3
TESTED_TOGETHER = (
    "Changes that are tested together are proved only as a whole, so some may add nothing."
)
SPARED = (
    "Alone it showed neither a clear gain nor harm. It was kept together with others, and claims "
    "no gain by itself, so it stays."
)


def reason_for(proposal: Proposal) -> str:
    """Why it has its status. A test of several changes is no verdict on any one."""
    trial = proposal.set_trial
    if proposal.cause == "spared":
        return SPARED
    if proposal.status == "testing":
        return "Its test has not ended."
    if not trial or proposal.status not in ("kept", "rejected", "screening", "set_aside"):
        return proposal.reason or "The search had not finished with it."
    place = f"It was one of the {words.counted(len(trial.members), 'change')} of {trial.name}"
    if trial.decision and trial.decision.cause == "coin":
        return f"{place}, which a coin {trial.status}."
    if trial.status == "kept":
        return f"{place}, which passed its test as a whole."
    return f"{place}, which failed its test as a whole. That is no verdict on this change."


def did_harm(proposal: Proposal) -> bool:
    return bool(proposal.harm) or proposal.cause in ("critical", "auxiliary", "label")


def tested_on(trial: Trial) -> str:
    if not trial.plan.holdout_pairs:
        return "tuning cases"
    return "unseen cases" if trial.pairs <= trial.plan.holdout_pairs else "cases new to the search"


@dataclass
class Changes:
    arm: StoredArm
    catalogue: Catalogue
    told: Wording

    def sections(self) -> list[Section]:
        unproved = self.arm.finished and self.arm.finished.unproved
        best = unproved.changes if unproved else []
        kept = [each for each in self.arm.proposals if each.passed]
        leading = [each for each in self.arm.proposals if each.id in best]
        others = [each for each in self.arm.proposals if not each.passed and each.id not in best]
        unproved_title = (
            f"The changes of the best candidate, which are not in your {self.told.subject}"
        )
        return [
            Section("kept", "What was kept", self._kept(kept), self._data(), quote=True),
            Section("best", unproved_title, self._cards(leading), quote=True),
            Section(
                "rejected",
                "What was not kept" if self.arm.finished else "What has been tried so far",
                self._others(others),
                quote=True,
            ),
        ]

    @cached_property
    def _effects(self) -> Mapping[str, ChangeEffect]:
        return change_effects(self.arm.tuning_rollouts, self.told.objective)

    def _effect(self, proposal: Proposal) -> ChangeEffect:
        return self._effects.get(proposal.id, ChangeEffect())

    def _data(self) -> dict[str, object]:
        listed = (
            {"id": each.id, "section": each.section, "status": each.status, "harm": each.harm}
            | {"estimate": each.estimate and each.estimate.gain}
            | vars(self._effect(each))
            for each in self.arm.proposals
            if each.id
        )
        return {"changes": list(listed)}

    def _kept(self, kept: Sequence[Proposal]) -> list[Block]:
        if not kept:
            return []
        about = "A coin kept these, in this control alone."
        if self.arm.name == "gate":
            together = f" {TESTED_TOGETHER}" if any(each.set_trial for each in kept) else ""
            about = f"To take one out, give its id (m…) to `evolve revert`.{together}"
        return [Text(about), *self._cards(kept)]

    def _cards(self, proposals: Sequence[Proposal]) -> list[Block]:
        """Those that are gone come first, and then those that seem to help most."""

        def rank(each: Proposal) -> tuple[bool, float]:
            return each.id not in self._gone, -((each.estimate and each.estimate.gain) or 0.0)

        ranked = sorted(proposals, key=rank)
        cards: list[Block] = [self._card(each) for each in ranked[:MOST_CARDS]]
        if unlisted := len(ranked[MOST_CARDS:]):
            cards.append(Text(f"`evolve log --all` lists the other {unlisted:,}."))
        more = words.counted(len(ranked) - CARDS_SHOWN, "more change")
        return [*cards[:CARDS_SHOWN], Fold(more, rest)] if (rest := cards[CARDS_SHOWN:]) else cards

    def _card(self, proposal: Proposal) -> Card:
        lines = proposal_diff(proposal, self.arm.run.started.policy)
        blocks: list[Block] = [Diff(lines[:DIFF_LINES])]
        if more := len(lines[DIFF_LINES:]):
            blocks.append(Text(f"… and {words.counted(more, 'more line')}", small=True))
        blocks.append(Details([row for row in self._about(proposal) if row[1]]))
        badge = "no longer in the policy" * (proposal.id in self._gone)
        return Card(proposal.section, blocks, proposal.id, badge, "bad")

    def _about(self, proposal: Proposal) -> Iterator[tuple[str, str]]:
        effect, mutation, trial = self._effect(proposal), proposal.mutation, proposal.own_trial
        yield "Idea", words.shortened(proposal.hypothesis, 600)
        yield "Evidence", words.shortened(mutation.evidence, 600) if mutation else ""
        if trial and trial.decision and trial.decision.estimate:
            gain = self.told.estimate(trial.decision.estimate, trial.plan.alpha)
            yield "Tested alone", f"{gain}, on {tested_on(trial)}"
        elif proposal.estimate:
            yield (
                "Rough effect",
                f"{self.told.guess(proposal.estimate.gain)}, {self._tried(effect)}",
            )
        yield "Mends", self._named(effect.mends)
        yield "Breaks", self._named(effect.breaks)
        yield "Since then", self._gone.get(proposal.id, "")

    def _named(self, cases: Sequence[str]) -> str:
        lines = [f"“{case_text(case, self.catalogue, 120)}”" for case in cases[:CASES_NAMED]]
        more = [f"and {words.counted(len(cases) - CASES_NAMED, 'more case')}"]
        return "\n".join(lines + more * bool(cases[CASES_NAMED:]))

    def _tried(self, effect: ChangeEffect) -> str:
        return f"tried in {self.told.calls(effect.rollouts)}" if effect.rollouts else "never tried"

    def _others(self, others: Sequence[Proposal]) -> list[Block]:
        """Those that did harm come first, and then those of which most was seen."""
        ranked = sorted(others, key=lambda each: (not did_harm(each), -self._effect(each).rollouts))
        table = Table(("Change", "What was seen", "Why not"), list(map(self._row, ranked)))
        about = "For the details of a change, give its id (m…) to `evolve log`."
        blocks = folded_table(table, ROWS_SHOWN, "change", MOST_ROWS)
        return [Text(about), *blocks] if blocks else []

    def _row(self, proposal: Proposal) -> tuple[Cell, Cell, Cell]:
        effect, estimate = self._effect(proposal), proposal.estimate
        seen = [self.told.guess(estimate.gain)] if estimate and effect.rollouts else []
        for verb, cases in (("mends", effect.mends), ("breaks", effect.breaks)):
            seen += [f"{verb} {words.counted(len(cases), 'case')}"] if cases else []
        return (
            Cell(words.one_line(proposal.text, 300), f"{proposal.section} {proposal.id}"),
            Cell(words.sentence(self._tried(effect)), ", ".join(seen)),
            Cell(
                words.shortened(reason_for(proposal), 400), "", "harm" * did_harm(proposal), "bad"
            ),
        )

    @cached_property
    def _gone(self) -> dict[str, str]:
        """Why each change that passed its test is not in the live policy any more."""
        arm, passed = self.arm, [each for each in self.arm.proposals if each.passed]
        kept = arm.finished.kept if arm.finished else [each.id for each in passed]
        gone = {
            each.id: each.reason if each.status == "reverted" else "A later change replaced it."
            for each in passed
            if each.id not in kept
        }
        latest = {change.id: change for change in arm.history.changes if arm.name == "gate"}
        reverts = (change for change in latest.values() if change.kind == "revert")
        return gone | {change.id: change.reason for change in reverts if change.id in kept}
