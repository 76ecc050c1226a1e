"""A best candidate that a search could not prove, in words."""

from evolve.events.records import Unproved
from evolve.report import words


def gain(best: Unproved) -> str:
    what = f"A candidate with {words.counted(len(best.changes), 'change')}"
    if not best.estimate:
        return f"{what} looks better on the search seeds, and has had no test."
    gained = words.estimate(best.estimate, best.alpha)
    return f"{what} looks better, but the holdout cannot tell it from luck: {gained}."


def found(best: Unproved) -> str:
    return f"{gain(best)} It is not applied."


def to_settle(best: Unproved) -> str:
    take = "`evolve export --best` gives it as it is, unproved."
    if not best.rollouts_needed:
        return f"`evolve run` goes on from it. {take}"
    budget = f"a `budget.rollouts` of about {best.rollouts_needed:,}"
    if best.holdout_needed:
        budget = f"about {best.holdout_needed:,} holdout seeds, and {budget}"
    return (
        f"To settle a gain of that size, `evolve run` needs {budget}. It goes on from there. {take}"
    )
