"""The outcome of `evolve compare`."""

import math
from typing import Any

from evolve.events import records
from evolve.events.records import Decision, Side
from evolve.proof.difference import Difference, Needs
from evolve.proof.two_sided import answer_of
from evolve.report import outcome, standing_text, words
from evolve.report.answer import Answer, Fact
from evolve.report.footprint import footprints
from evolve.report.outcome import Interval, Outcome
from evolve.report.review import Review
from evolve.store.history import History
from evolve.store.run import Run

NAMES = ("A", "B")
_HEADLINES = {
    "gain": ("good", "B is better than A"),
    "loss": ("bad", "B is worse than A"),
    "critical": ("bad", "B is worse than A: it is less safe"),
    "failing": ("bad", "B is worse than A: it often gives no result"),
    "equivalent": ("good", "B does as well as A"),
    "incomplete": ("warn", "Too many rollouts failed to tell"),
    "unclear": ("warn", "It is not clear whether B is better or worse"),
}


def compared(history: History, run: Run) -> Outcome:
    verdicts, inquiry = run.events(records.TrialClosed, "compare"), run.started.inquiry
    if not verdicts or not inquiry:
        return outcome.unfinished(history, run, "comparison", NAMES)
    decision, plan = verdicts[0].decision, run.events(records.TrialOpened, "compare")[0].plan
    verdict, spent = answer_of(decision), outcome.spent_by(history, run)
    difference = Difference(outcome.test_pairs(history, run), run.objective, plan.tolerance)
    place = "the holdout" if inquiry.holdout else "the search seeds"
    contrast = outcome.contrast_of(history, run, difference.distinct, place)
    notices, by_label = outcome.warnings_of(contrast, difference, NAMES)
    notices += [contrast.footprint(*(side.policy for side in inquiry.sides))]
    notices += outcome.earlier_looks(history, run)
    needs = difference.needs(decision.needed or 0.0) if decision.cause == "unclear" else None
    if needs and needs.seeds:
        seeds = _rounded_up(needs.seeds)
        needs = Needs(needs.pairs + seeds - needs.seeds, seeds)
    sides = footprints(run.started, inquiry.sides, difference.distinct)
    found = decision.estimate
    interval = Interval(found, difference.tolerance, words.level(plan.alpha)) if found else None

    tone, headline = _HEADLINES[decision.cause]
    harms = [notice.harm for notice in notices if notice.harm]
    if harms and verdict != "worse":
        overall = headline + " overall, but" if tone == "good" else "It is not clear overall, but"
        tone, headline = "warn", f"{overall} {words.got_worse(harms)}"
    goal, lead = run.started.goal, decision.reason
    if goal in sides[0].scores:
        a, b = (words.number(side.scores[goal]) for side in sides)
        cases = words.counted(difference.moves.units, "case")
        way = "higher" if run.objective.sign > 0 else "lower"
        lead += f" On {cases}, {goal} was {a} with A and {b} with B ({way} is better)."
    facts = [*_gain(interval, plan.tolerance is not None, run), outcome.cost_of(spent)]
    step = _next(decision, inquiry.sides[1], needs, history, run, harmed=bool(harms))
    if harms and decision.cause == "unclear":
        step = f"Keep A until you have looked at what got worse. {step}"
    figures: dict[str, Any] = {
        "verdict": verdict,
        "cause": decision.cause,
        "tolerance": difference.tolerance,
        "pairs": decision.pairs,
        "seeds": difference.moves.units,
        "rollouts_needed": needs and _rollouts(needs),
        "seeds_needed": needs and needs.seeds,
        "a": sides[0]._asdict(),
        "b": sides[1]._asdict(),
    }
    return Outcome(
        run,
        Answer(verdict, tone, headline, lead, facts),
        Review(standing_text.stale(history, run), step, notices, by_label),
        spent,
        NAMES,
        figures,
        place,
        interval,
        sides,
        outcome.search_cases(history, run, difference.measured, contrast),
    )


def _gain(interval: Interval | None, chosen: bool, run: Run) -> list[Fact]:
    if not interval:
        return [Fact("Gain of B over A", "Not measured", "no pair had both scores")]
    whose = "as you asked" if chosen else "by default"
    return [
        outcome.gain_of("B over A", interval, run),
        Fact(
            "Tolerance", f"±{interval.tolerance:g}", f"a difference that does not matter, {whose}"
        ),
    ]


def _rollouts(needs: Needs) -> int:
    return _rounded_up(2 * needs.pairs)


def _rounded_up(count: int) -> int:
    digits = max(len(str(count)) - 2, 1)
    return int(math.ceil(count / 10**digits) * 10**digits)


def _next(
    decision: Decision, b: Side, needs: Needs | None, history: History, run: Run, harmed: bool
) -> str:
    if decision.cause in ("incomplete", "failing"):
        return "Mend what made the rollouts fail, and compare again."
    if (verdict := answer_of(decision)) == "worse":
        return "Keep A, or mend B and run `evolve compare` again."
    if verdict != "inconclusive":
        ship = "Ship B." if verdict == "better" else "Ship whichever is cheaper or simpler."
        ship = "Weigh what got worse before you ship B." if harmed else ship
        if b.models:
            return f"{ship} To go on with B's model, name it as `models.target` in program.md."
        if b.policy.hash == run.started.policy.hash:
            return f"{ship} B is the live policy, and `evolve export` prints it."
        home = "your prompt file" if history.layout.source.exists() else "state/policies"
        return f"{ship} No policy was changed: once B is in {home}, `evolve run` starts from it."
    wider = "A wider `--tolerance` needs fewer."
    if not needs:
        return "Add cases with `evolve add FILE`, and compare again."
    if needs.seeds:
        budget = f"about {needs.seeds:,} seeds and {_rollouts(needs):,} rollouts should settle it"
        return f"More repeats will not help: {budget}. Add cases with `evolve add FILE`. {wider}"
    limits = [name for name in ("usd", "minutes") if name in run.started.settings["budget"]]
    raised = " and ".join(f"`budget.{name}`" for name in ("rollouts", *limits))
    return f"About {_rollouts(needs):,} rollouts should settle it. Raise {raised}. {wider}"
