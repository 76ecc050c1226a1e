"""What the reports of `compare` and `trim` share: two policies that ran on the same cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evolve.diagnosis.catalogue import Catalogue, catalogue_for
from evolve.diagnosis.changed_cases import changed_cases
from evolve.diagnosis.footprint import Footprint, footprints
from evolve.diagnosis.labels import LabelResult, results_by_field, results_by_label
from evolve.events.records import Estimate, Side
from evolve.proof.difference import Difference
from evolve.proof.holdout import examine
from evolve.report.model import Block, Fact, Notice, Range, Report, Section, Step, Text
from evolve.report.sections import cases, facts, live_policy, notices, record, scores
from evolve.report.sections.metric import metric_section, unmet_floors
from evolve.report.wording import Wording, wording_of
from evolve.store.arm import StoredArm
from evolve.store.history import run_state
from evolve.store.run import Run
from evolve.workspace.rubric import Objective


@dataclass
class TwoPolicies:
    """`names` are the sides' in a sentence, and `place` is such as `tuning cases`."""

    arm: StoredArm
    told: Wording
    sides: Sequence[Side]
    names: Sequence[str]
    difference: Difference
    place: str

    @cached_property
    def footprints(self) -> list[Footprint]:
        return footprints(self.arm.run, self.sides, self.difference.distinct)

    @cached_property
    def notices(self) -> list[Notice]:
        pairs, told, alpha = self.difference.distinct, self.told, self.arm.run.alpha
        if not pairs:
            return []
        shifts = examine(pairs, told.objective, alpha / 2).dimensions
        return [
            *notices.safety(pairs, told, alpha, self.place),
            *notices.label_falls(self._by_label, self.arm.run, told, self.place),
            *unmet_floors(pairs, told.objective),
            *notices.unchecked_labels(self.arm),
            *notices.groups(pairs),
            *notices.other_scores(shifts, told, self.place),
            *notices.gaps(self.difference.measured, self.names, told),
        ]

    @property
    def size(self) -> Notice:
        return notices.size(self.footprints[0], self.footprints[1], self.told)

    def facts(self, found: Estimate | None, label: str) -> list[Fact]:
        if not found:
            return [Fact("gain", label, "Not measured", "no case has both scores")]
        told = self.told
        gain = Fact("gain", label, told.gain(found.gain), told.interval(found), dict(found))
        worse = facts.worse_cases(self.difference.distinct, told, self.place)
        return [*facts.unsafe_replies(self.notices, told), gain, worse]

    def sections(self, found: Estimate | None, limits: Sequence[float], rule: str) -> list[Section]:
        """`rule` says how to read the interval against the `limits`."""
        blocks: list[Block] = [Text(f"Both ran on the same {self.place}, at the same time.")]
        if found and found.low is not None and found.high is not None:
            caption = (
                f"The dot is the measured gain, {self.told.gain(found.gain)}. The bar is where the "
                f"true gain is likely to be. {rule}"
            )
            blocks.append(Range(found.gain, found.low, found.high, limits, self.names[1], caption))
        a, b = self.footprints
        blocks.append(scores.side_by_side(a, b, self.names, self.told))
        return [
            Section(
                "sides", "Side by side", blocks if self.difference.measured else [], brief=True
            ),
            metric_section(self.difference.distinct, self.told, self.place, self.names),
            cases.labels_section(self._by_label, self.told, self.place, self.names),
            cases.labels_section(self._by_field, self.told, self.place, self.names, "field"),
            *self._cases(),
            record.spending_section(self.arm),
            record.settings_section(self.arm, self.told),
        ]

    def _cases(self) -> Iterator[Section]:
        shown = [pair for pair in self.difference.measured if pair[0].purpose != "holdout"]
        old, new = [pair[0] for pair in shown], [pair[1] for pair in shown]
        unsafe = (
            each.value["name"] for each in self.notices if each.harm and each.kind == "safety"
        )
        for check in (*unsafe, None):
            objective = Objective(check or self.arm.run.goal, self.told.objective.rubric)
            found = changed_cases(old, new, objective)
            yield cases.worse_section(found, self._catalogue, self.told, self.names, check)

    @cached_property
    def _catalogue(self) -> Catalogue:
        return catalogue_for(self.arm.history, self.arm.run)

    @cached_property
    def _by_label(self) -> list[LabelResult]:
        run, pairs = self.arm.run, self.difference.distinct
        return results_by_label(pairs, run.objective, run.alpha, self._catalogue.labels)

    @property
    def _by_field(self) -> list[LabelResult]:
        run = self.arm.run
        return results_by_field(self.difference.distinct, run.objective, run.alpha)


def run_notices(arm: StoredArm) -> list[Notice]:
    history, run = arm.history, arm.run
    return [
        *notices.earlier_looks(history, run),
        *_quoted(run),
        *notices.flaws(arm.rollouts()),
        *live_policy.stale(history, run),
        *notices.caveats(run),
    ]


def _quoted(run: Run) -> Iterator[Notice]:
    if cases := run.started.inquiry and run.started.inquiry.quoted:
        text = f"Cases that only one side quotes were left out: {len(cases):,}."
        yield Notice("quoted", "plain", text, "", len(cases))


def run_data(arm: StoredArm, found: Estimate | None, reason: str) -> dict[str, Any]:
    run = arm.run
    return {
        "verdict": None,
        **(found.model_dump() if found else dict.fromkeys(("gain", "low", "high"))),
        "reason": reason,
        "goal": run.goal,
        "by_label": [],
        "by_field": [],
        "spent": arm.spent.model_dump(),
        "caveats": run.started.caveats,
        "run": run.id,
        "state": run_state(arm.history, run),
        "contract": run.started.contract,
        "epoch": run.epoch,
    }


def unfinished(arm: StoredArm, what: str) -> Report:
    run, state, told = arm.run, run_state(arm.history, arm.run), wording_of(arm.run)
    happened = {"running": "is still running", "halted": "stopped"}.get(state, f"was {state}")
    again = f"The same `evolve {arm.name}` command resumes it, and pays for nothing twice."
    step = {
        "running": Step("wait", "It goes on in another process."),
        "abandoned": Step("run", f"`evolve {arm.name}` starts another."),
    }.get(state, Step("resume", again))
    lead = "It has no result yet."
    return Report(
        f"The {what} {happened}",
        lead,
        state,
        "warn",
        [facts.spending([arm.spent], told)],
        [*notices.halt(run), *notices.caveats(run)],
        step,
        data=run_data(arm, None, lead),
        context=record.context_of(run, arm.history.layout.root.name),
    )
