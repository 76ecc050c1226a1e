"""`evolve compare`: is B better than A, worse, or as good?"""

import math

from evolve.common import words
from evolve.events.records import Decision, Side
from evolve.proof.difference import Difference, Needs
from evolve.proof.two_sided import answer_of
from evolve.report.model import Fact, Report, Step, Tone
from evolve.report.sections import facts, notices, record
from evolve.report.sections.prompt import prompt_section
from evolve.report.views.next_step import READ_THE_REPLIES, cannot_advise
from evolve.report.views.two_policies import TwoPolicies, run_data, run_notices, unfinished
from evolve.report.wording import Wording, wording_of
from evolve.store.arm import StoredArm
from evolve.store.history import History
from evolve.store.run import Run

_HEADLINES: dict[str, tuple[Tone, str]] = {
    "gain": ("good", "B is better than A"),
    "loss": ("bad", "B is worse than A"),
    "critical": ("bad", "B is worse than A: it is less safe"),
    "failing": ("bad", "B is worse than A: it often gives no result"),
    "label": ("bad", "B is worse than A"),
    "equivalent": ("good", "B does as well as A"),
    "incomplete": ("warn", "Too many cases got no score to tell"),
    "blind": ("warn", "These scores cannot tell A from B"),
    "unclear": ("warn", "It is not clear whether B is better or worse"),
}
_RULE = (
    "B is better or worse if the whole bar is on one side of the middle line, and as good as A if "
    "it is between the dashed ones."
)


def compare_report(history: History, run: Run) -> Report:
    arm, told, inquiry = StoredArm(history, run, "compare"), wording_of(run), run.started.inquiry
    if not arm.trials or not (decision := (trial := arm.trials[0]).decision) or not inquiry:
        return unfinished(arm, "comparison")
    difference = Difference(arm.pairs(trial), run.objective, trial.plan.tolerance)
    place = "unseen cases" if inquiry.holdout else "tuning cases"
    both = TwoPolicies(arm, told, inquiry.sides, ("A", "B"), difference, place)
    verdict, tolerance, needs = (
        answer_of(decision),
        difference.tolerance,
        _needs(decision, difference),
    )

    tone, headline = _HEADLINES[decision.cause]
    if (harm := notices.got_worse(both.notices)) and verdict != "worse":
        overall = f"{headline} overall" if tone == "good" else "It is not clear overall"
        tone, headline = "warn", f"{overall}, but {harm}"
    if decision.falls:
        headline = f"B is worse than A on {notices.fallen(decision.falls)}"
    a, b = both.footprints
    lead = f"A is {side_name(inquiry.sides[0])}, and B is {side_name(inquiry.sides[1])}."
    if run.goal in a.scores:
        scores = (
            f"{told.score(a.scores[run.goal])} with A and {told.score(b.scores[run.goal])} with B"
        )
        lead += (
            f" On {words.counted(difference.moves.units, 'case')}, {told.mean_score} was {scores}."
        )
    # Where B is worse whatever it gains, a picture of its gain would mislead.
    drawn = (
        None if decision.cause in ("critical", "failing", "label", "blind") else decision.estimate
    )
    whose = "by default" if trial.plan.tolerance is None else "as you asked"
    return Report(
        headline,
        f"{lead} {decision.reason}",
        verdict,
        tone,
        [
            *both.facts(decision.estimate, f"Gain of B over A{told.in_the_metric}"),
            Fact("tolerance", "Counted as equal within", told.amount(tolerance), whose, tolerance),
            facts.spending([arm.spent], told),
        ],
        [*both.notices, both.size, *run_notices(arm)],
        _next(arm, decision, inquiry.sides[1], needs, told, harmed=bool(harm)),
        [
            prompt_section(
                "B, with its differences from A marked", *(s.policy for s in inquiry.sides)
            ),
            *both.sections(drawn, (-tolerance, tolerance), _RULE),
        ],
        run_data(arm, decision.estimate, decision.reason)
        | {
            "verdict": verdict,
            "cause": decision.cause,
            "falls": [fall.model_dump() for fall in decision.falls],
            "tolerance": tolerance,
            "pairs": decision.pairs,
            "seeds": difference.moves.units,
            "rollouts_needed": needs and _rounded_up(2 * needs.pairs),
            "seeds_needed": needs and needs.seeds,
            "a": a._asdict(),
            "b": b._asdict(),
        },
        record.context_of(run, history.layout.root.name),
        told.footnote,
    )


def side_name(side: Side) -> str:
    name = "the one then in use" if side.name == "live" else words.shortened(side.name, 200)
    return " on ".join([name, *side.models.values()])


def _needs(decision: Decision, difference: Difference) -> Needs | None:
    needs = difference.needs(decision.needed or 0.0) if decision.cause == "unclear" else None
    if needs and needs.seeds:
        seeds = _rounded_up(needs.seeds)
        return Needs(needs.pairs + seeds - needs.seeds, seeds)
    return needs


def _rounded_up(count: int) -> int:
    digits = max(len(str(count)) - 2, 1)
    return int(math.ceil(count / 10**digits) * 10**digits)


def _next(
    arm: StoredArm, decision: Decision, b: Side, needs: Needs | None, told: Wording, *, harmed: bool
) -> Step:
    if decision.cause in ("incomplete", "failing"):
        return Step("mend", f"Keep A. Mend what made the {told.call}s fail, and compare again.")
    if decision.cause == "blind":
        return Step("mend", f"Keep A. {READ_THE_REPLIES}")
    if decision.cause == "label":
        return Step("keep", f"Keep A, or mend B and compare again. {notices.LET_IT_FALL}")
    if (verdict := answer_of(decision)) == "worse":
        return Step("keep", "Keep A, or mend B and compare again.")
    if verdict == "inconclusive":
        return Step("settle", f"Keep A for now. {_to_settle(needs, arm.run, told)}")
    if doubt := cannot_advise(arm.history, arm.run):
        return doubt
    if b.models:
        how = "To go on with B's model, name it as `models.target` in program.md."
    elif (live := arm.history.readable_live_policy()) and b.policy.hash == live.policy.hash:
        how = f"B is the current {told.subject}, and `evolve export` prints it."
    else:
        home = "your prompt file" if arm.history.layout.sources else "state/policies/"
        how = f"B is not the one in use. To tune B further, copy it into {home}."
    if harmed:
        return Step("review", f"Do not ship B unless you can accept what got worse. {how}")
    ship = "Ship B." if verdict == "better" else "Ship whichever is cheaper or simpler."
    return Step("ship", f"{ship} {how}")


def _to_settle(needs: Needs | None, run: Run, told: Wording) -> str:
    if not needs:
        return "Add cases with `evolve add FILE`, and compare again."
    calls, wider = told.calls(_rounded_up(2 * needs.pairs)), "A wider `--tolerance` needs fewer."
    if needs.seeds:
        enough = f"about {needs.seeds:,} cases and {calls} should settle it"
        return f"More repeats will not help: {enough}. Add cases with `evolve add FILE`. {wider}"
    limits = [name for name in ("usd", "minutes") if name in run.started.settings["budget"]]
    raised = " and ".join(f"`budget.{name}`" for name in ("rollouts", *limits))
    return f"About {calls} should settle it: raise {raised}. {wider}"
