"""Which answers are mistaken for which, and which labels may be wrong."""

from collections.abc import Sequence

from evolve.common import words
from evolve.diagnosis.mistakes import Confusion, Suspect
from evolve.report.model import Cell, Section, Table, Text, folded_table
from evolve.report.wording import Wording

ROWS_SHOWN = 5


def confusions_section(found: Sequence[Confusion], told: Wording) -> Section:
    rows = [(each.expected, each.answered, f"{each.cases:,} of {each.out_of:,}") for each in found]
    table = folded_table(Table(("Expected", "Answered", "Cases"), rows, (2,)), ROWS_SHOWN, "pair")
    about = f"On tuning cases, each under the {told.subject} most like the final one that it met."
    return Section(
        "confusions",
        "Which answers are mistaken for which",
        [Text(about), *table] if found else [],
        {"confusions": [each._asdict() for each in found]},
        brief=True,
        quote=True,
    )


def suspects_section(found: Sequence[Suspect], cases: int, told: Wording) -> Section:
    """`cases` counts the tuning cases that the search ran."""
    objective, share = told.objective, len(found) / max(cases, 1)
    ceiling = objective.sign * (objective.best - share * objective.span)
    about = (
        f"On {len(found):,} of the {words.counted(cases, 'tuning case')} that the search ran, "
        f"nearly every {told.subject} gave the same other answer. Either the model is stubborn, or "
        f"your answer is wrong. If all of yours are, "
        f"a perfect {told.subject} would score only {told.score(ceiling)} here."
    )
    rows = [
        (
            words.one_line(each.text, 120),
            each.expected,
            Cell(each.answered, f"{each.times:,} times in {each.tries:,}"),
        )
        for each in found
    ]
    table = folded_table(Table(("Case", "Expected", "Answered"), rows), ROWS_SHOWN, "case")
    return Section(
        "suspects",
        "Cases whose expected answer may be wrong",
        [Text(about), *table] if found else [],
        {"suspects": [each._asdict() for each in found], "ceiling": ceiling if found else None},
        brief=True,
        quote=True,
    )
