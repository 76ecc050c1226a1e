"""Tables of scores: every dimension before and after, and two policies side by side."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from evolve.common import words
from evolve.diagnosis.footprint import Footprint
from evolve.diagnosis.labels import moves_in
from evolve.events.records import Baseline, Finding, Shift
from evolve.proof.statistics import grouped
from evolve.report.model import Block, Cell, Section, Table, Text
from evolve.report.wording import Wording
from evolve.store.arm import Pair

TIERS = ("critical", "auxiliary", "info")
# When fewer cases than this moved at all, an interval on the mean is too narrow to be trusted.
FEWEST_MOVED = 5


def dimensions_section(finding: Finding, pairs: Sequence[Pair], told: Wording) -> Section:
    """With one dimension, the first screen has said it all."""
    rows, bounds = list[tuple[str | Cell, ...]](), dict[str, float]()
    for name in _in_order(told):
        if not (shift := finding.dimensions.get(name)):
            rows.append((_heading(name, told), "", "", "Not measured, so it could be"))
            continue
        by_case = grouped(
            (m.case, m.after - m.before) for m in moves_in(pairs, told.objective.reader(name))
        )
        moves = [fmean(each) for each in by_case.values()]
        if sum(map(bool, moves)) < FEWEST_MOVED and moves:
            bounds[name] = _share_that_could_be_worse(moves, told.alpha)
            risk = f"On up to {words.percent(bounds[name])} of cases"
        else:
            risk = _could_be_worse(shift, name, told)
        scores = told.score(shift.before, name), told.score(shift.after, name)
        rows.append((_heading(name, told), *scores, risk))
    table = Table(("Score", "Before", "After", "Could it be worse?"), rows, (1, 2))
    blocks: list[Block] = [Text("On unseen cases."), table] if rows[1:] else []
    return Section("dimensions", "Every score", blocks, {"could_be_worse_on": bounds})


def baseline_section(baseline: Baseline | None, told: Wording, *, brief: bool = False) -> Section:
    found = baseline.dimensions if baseline else {}
    rows = [
        (
            _heading(name, told),
            told.score(spread.mean, name),
            "not measured" if spread.within_sd is None else told.amount(spread.within_sd, name),
            f"{spread.n:,}",
        )
        for name in dict.fromkeys([*_in_order(told), told.objective.goal])
        if (spread := found.get(name))
    ]
    head = ("Score", "Mean", "A repeat differs by about", f"{told.call.capitalize()}s")
    about = Text(f"The current {told.subject}, on tuning cases.")
    blocks: list[Block] = [about, Table(head, rows, (1, 2, 3))] if rows[0 if brief else 1 :] else []
    return Section("dimensions", "Every score", blocks, brief=brief)


def side_by_side(a: Footprint, b: Footprint, names: Sequence[str], told: Wording) -> Table:
    return Table(("", *names, "Change"), list(_side_rows(a, b, told)), (1, 2, 3))


def _side_rows(a: Footprint, b: Footprint, told: Wording) -> Iterator[tuple[str | Cell, ...]]:
    """What neither side reports is left out."""
    for name, was in a.scores.items():
        now = b.scores[name]
        scores = told.score(was, name), told.score(now, name), told.gain(now - was, name)
        yield _heading(name, told), *scores
    whole = "{:,.0f}".format
    rows: list[tuple[str, float | None, float | None, Callable[[float], str]]] = [
        ("Characters", a.characters, b.characters, whole),
        (f"Input tokens a {told.call}", a.input_tokens, b.input_tokens, whole),
        (f"Output tokens a {told.call}", a.output_tokens, b.output_tokens, whole),
        (f"Cost of {told.calls(1000)}", a.usd, b.usd, lambda usd: words.usd(1000 * usd)),
        (f"Seconds a {told.call}", a.seconds, b.seconds, "{:,.2f}".format),
    ]
    for label, old, new, shown in rows:
        if old is not None or new is not None:
            before, after = ("unknown" if value is None else shown(value) for value in (old, new))
            change = f"{new / old - 1:+.0%}" if old and new is not None and before != after else ""
            yield label, before, after, change


def _in_order(told: Wording) -> list[str]:
    rubric, goal = told.objective.rubric, told.objective.goal
    return sorted(rubric, key=lambda name: (TIERS.index(rubric[name].tier), name != goal))


def _heading(name: str, told: Wording) -> Cell:
    dimension = told.objective.rubric.get(name)
    role = "safety check; " if name in told.objective.critical else ""
    return Cell(name, f"{role}{dimension.better if dimension else 'higher'} is better")


def _share_that_could_be_worse(moves: Sequence[float], alpha: float) -> float:
    """Clopper and Pearson's upper bound."""
    from scipy.special import betaincinv

    if (worse := sum(move < 0 for move in moves)) == len(moves):
        return 1.0
    return math.ceil(1000 * float(betaincinv(worse + 1, len(moves) - worse, 1 - alpha))) / 1000


def _could_be_worse(shift: Shift, name: str, told: Wording) -> str:
    low, high = shift.estimate.low, shift.estimate.high
    if low is None or high is None:
        return "Too few cases to tell"
    if low >= 0:
        return "No"
    return f"{'Yes' if high < 0 else 'Perhaps'}, by up to {told.amount(-low, name)}"
