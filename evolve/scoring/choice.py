"""Which scorer suits a table, and whether it can tell that table's answers apart."""

import re
from collections.abc import Sequence
from itertools import islice, permutations

from evolve.common.errors import InputError
from evolve.datasets.cases import CALLED, answers_of
from evolve.datasets.seed import Seed
from evolve.datasets.split import labels_among
from evolve.scoring import numbers
from evolve.scoring.fields import json_in
from evolve.scoring.scorer import Scorer, ScorerName
from evolve.scoring.text import fold

# An answer of more words than this can be put in too many ways to be matched.
SHORT_ANSWER_WORDS = 6
MOST = 0.9
# So many different answers are scored against themselves, and so many against each other.
CHECKED_ALONE, CHECKED_IN_PAIRS = 500, 60


def likely_scorer(seeds: Sequence[Seed]) -> ScorerName:
    if any(CALLED in seed.metadata for seed in seeds):
        return "calls"
    plain = [seed for seed in seeds if not seed.metadata.get("checks")]
    if not (answers := [answer for seed in plain for answer in answers_of(seed)]):
        return "exact"
    if all(json_in(answer) is not None for answer in set(answers)):
        return "json"
    # The odd answer that is no number is then pointed out, and does not change the scorer.
    numeric = {a for a in set(answers) if numbers.is_number(a) or numbers.is_formula(a)}
    if sum(a in numeric for a in answers) >= MOST * len(answers):
        return "exact" if any(map(numbers.is_code, answers)) else "number"
    short = sum(len(a.split()) <= SHORT_ANSWER_WORDS and len(a) <= 60 for a in answers)
    wordless = not any(re.search(r"\w", answer) for answer in answers)
    return "exact" if short >= MOST * len(answers) or wordless or labels_among(plain) else "rubric"


def unsuited(scorer: ScorerName, answer: str, pattern: str | None) -> str | None:
    """Why this scorer could never find this answer in a reply."""
    if (
        scorer == "number"
        and numbers.value_of(answer, "point") is None
        and not numbers.is_formula(answer)
    ):
        return f"{answer!r:.60} is no number"
    if scorer == "json" and json_in(answer) is None:
        return f"{answer!r:.60} is no JSON object or list"
    if scorer == "pattern" and not pattern:
        try:
            re.compile(answer)
        except re.error as error:
            return f"{answer!r:.60} is no pattern: {error}"
    return None


def decimal_mark_to_save(
    seeds: Sequence[Seed], origin: str, semicolons: bool
) -> numbers.DecimalMark | None:
    """The one by which an answer such as `1,250` is read, so that later rows cannot change it.

    Raises if that is unclear. Where commas part the cells, it is a thousand.
    """
    marks, doubtful = numbers.decimal_marks({a for seed in seeds for a in answers_of(seed)})
    if doubtful and (len(marks) > 1 or (semicolons and not marks)):
        cause = f"{doubtful} could have a decimal mark, or be in thousands"
        raise InputError(
            origin, cause, "Say which mark is for decimals: `--decimal comma` or `point`."
        )
    return next(iter(marks), "point") if doubtful else None


def try_on_its_answers(scorer: Scorer, seeds: Sequence[Seed]) -> list[str]:
    """Raise if a right answer would score as wrong. Gives a note if a wrong one would pass."""
    if scorer.name in ("rubric", "pattern", "calls"):
        return []
    distinct = {answers_of(seed)[0]: seed for seed in seeds if answers_of(seed)}
    for answer, seed in islice(distinct.items(), CHECKED_ALONE):
        if scorer.grade(seed, answer).score < 1:
            cause = (
                f"the scorer `{scorer.name}` would take this very answer for wrong: {answer!r:.60}"
            )
            raise InputError(seed.source, cause, "Correct it, or choose another with `--scorer`.")
    if scorer.name != "contains":
        return []
    for one, other in permutations(islice(distinct, CHECKED_IN_PAIRS), 2):
        allowed = set(map(fold, answers_of(distinct[one])))
        if fold(other) not in allowed and scorer.grade(distinct[one], other).score == 1:
            return [
                f"The reply {other!r:.60} would pass for {one!r:.60}. `--scorer exact` is stricter."
            ]
    return []
