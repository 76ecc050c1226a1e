"""A whole-set metric before and after, with the figures of each label that it rests on."""

from collections.abc import Iterator, Sequence

from evolve.common import words
from evolve.proof.contributions import confusions
from evolve.report.model import Cell, Notice, Section, Table, Text, folded_table
from evolve.report.sections.cases import LABELS_SHOWN
from evolve.report.wording import Wording
from evolve.store.arm import Pair
from evolve.workspace.metrics import Metric, figures_by_label
from evolve.workspace.rubric import Objective


def metric_section(
    pairs: Sequence[Pair], told: Wording, place: str, names: Sequence[str]
) -> Section:
    metric, title = told.objective.metric, "Precision and recall"
    if not metric or not (sides := confusions(pairs, told.objective))[0]:
        return Section("metric", title, [])
    shown = {each.title: each for each in (metric, Metric()) if each.is_at_hand}
    values = {name: [each.value(side) for side in sides] for name, each in shown.items()}
    went = " ".join(f"{words.sentence(name)}: {_went(*both)}." for name, both in values.items())
    old, new = map(figures_by_label, sides)
    rows: list[Sequence[str | Cell]] = [
        (label, f"{was.cases:,}", *map(_went, was[1:], new[label][1:]))
        for label, was in sorted(old.items(), key=lambda item: item[1].cases)
    ]
    table = Table(("Label", "Tries", "Precision", "Recall", "F1"), rows, (1, 2, 3, 4))
    about = Text(f"On {place}, {names[0]} \u2192 {names[1]}. {went}")
    data = dict(zip(("before", "after"), values.get(metric.title, (None, None)), strict=True))
    labels = {name: {"before": old[name]._asdict(), "after": new[name]._asdict()} for name in old}
    blocks = [about, *folded_table(table, LABELS_SHOWN, "label")]
    told_of = {"metric": {"name": metric.name, **data, "labels": labels}}
    return Section("metric", title, blocks, told_of, brief=True)


def unmet_floors(pairs: Sequence[Pair], objective: Objective) -> Iterator[Notice]:
    if not objective.metric or not objective.metric.floors:
        return
    figures = figures_by_label(confusions(pairs, objective)[1])
    for floor in objective.metric.floors:
        figure = floor.figure_in(figures)
        if figure is None or figure < floor.least:
            found = "was not measured" if figure is None else f"is {words.percent(figure)}"
            least = words.percent(floor.least)
            text = f"The {floor.kind} of {floor.label} {found}, and you asked for {least}."
            yield Notice("floor", "warn", text, "", floor._asdict() | {"figure": figure})


def _went(before: float, after: float) -> str:
    return f"{words.percent(before)} \u2192 {words.percent(after)}"
