"""How labels and single cases fared. Only tuning cases are ever quoted."""

from collections.abc import Iterable, Sequence

from evolve.common import words
from evolve.diagnosis.catalogue import Catalogue
from evolve.diagnosis.changed_cases import Attempts, ChangedCase, ChangedCases, attempts_by_case
from evolve.diagnosis.labels import LabelResult
from evolve.events.records import Rollout
from evolve.proof.statistics import grouped
from evolve.report.model import (
    Block,
    Card,
    Cell,
    Columns,
    Fold,
    Quote,
    Section,
    Table,
    Text,
    folded_table,
)
from evolve.report.sections.notices import label_scores
from evolve.report.wording import Wording

LABELS_SHOWN, CASES_SHOWN = 12, 5
# Every case that got worse is listed. Past so many, each gets a line and not a card.
MOST_CARDS, REPLY_CHARS = 100, 700


def labels_section(
    rows: Sequence[LabelResult], told: Wording, place: str, names: Sequence[str], of: str = "label"
) -> Section:
    """They may be `of` the fields of an extraction."""

    def label(row: LabelResult) -> Cell:
        if row.fell:
            return Cell(row.label, badge="got worse", tone="bad")
        return Cell(row.label, badge="may be worse" * row.suspect, tone="warn")

    cells: list[Sequence[str | Cell]] = [
        (label(row), *label_scores(row, told), told.gain(row.gain)) for row in rows
    ]
    what = "Right answers" if rows and rows[0].passed else "Scores"
    about = f"{what} on {place}, smallest gain first. With few cases, a change may be luck."
    table = folded_table(
        Table((of.capitalize(), *names, "Gain"), cells, (1, 2, 3)), LABELS_SHOWN, of
    )
    data = {f"by_{of}": [row._asdict() for row in rows]}
    return Section(f"{of}s", f"By {of}", [Text(about), *table] if rows else [], data)


def worse_section(
    found: ChangedCases,
    catalogue: Catalogue,
    told: Wording,
    names: Sequence[str],
    check: str | None = None,
) -> Section:
    """`check` names the critical dimension that the cases are of, if they are not of the goal."""

    def label_of(case: ChangedCase) -> str:
        return next(iter(catalogue.labels.get(case.id, ())), "")

    def card(case: ChangedCase) -> Card:
        sides = zip(names, (case.before, case.after), case.telling, strict=True)
        columns: list[list[Block]] = [
            [Text(f"{name}: {_score(side, told, check)}", small=True), *_reply(shown)]
            for name, side, shown in sides
        ]
        return _card(case.id, catalogue, [Columns(columns)])

    blocks: list[Block] = [
        Text(
            f"Of the {words.counted(found.compared, 'tuning case')} that both were run on, "
            f"{len(found.worse):,} got worse and {len(found.better):,} better. A case that ran "
            "only a few times may have moved by luck."
        )
    ]
    groups = grouped((label_of(case), case) for case in found.worse)
    in_full = {case.id for case in found.worse[:MOST_CARDS]}
    for label, own in sorted(groups.items(), key=lambda group: -len(group[1])):
        shown: list[Block] = [card(case) for case in own if case.id in in_full]
        if rest := [_row(case, catalogue) for case in own if case.id not in in_full]:
            shown.append(Table(("Case", "Failing reply"), rest))
        summary = f"{label or 'No label'}: {words.counted(len(own), 'case')}"
        blocks += shown if len(found.worse) <= CASES_SHOWN else [Fold(summary, shown)]
    if better := found.better[:CASES_SHOWN]:
        blocks.append(Fold(f"{len(better)} of those that got better", list(map(card, better))))
    listed = [
        {"id": case.id, "text": catalogue.text(case.id), "label": label_of(case) or None}
        | {"before": case.before.mean, "after": case.after.mean, "reply": _said(case.telling[1])}
        for case in found.worse
    ]
    title = f"Cases that got less safe ({check})" if check else "Tuning cases that got worse"
    name = f"unsafe_cases_{check}" if check else "worse_cases"
    return Section(name, title, blocks if found.compared else [], {name: listed}, quote=True)


def failing_section(rollouts: Iterable[Rollout], catalogue: Catalogue, told: Wording) -> Section:
    objective, tried = told.objective, attempts_by_case(rollouts, told.objective)
    failing = [case for case in tried if not objective.passes(objective.sign * tried[case].mean)]
    failing.sort(key=lambda case: (objective.sign * tried[case].mean, -tried[case].rollouts))
    cards = [_card(case, catalogue, _reply(tried[case].worst)) for case in failing[:CASES_SHOWN]]
    about = f"It falls short on {len(failing):,} of the {len(tried):,} tuning cases that it ran on."
    blocks: list[Block] = [Text(about), Fold(f"The {len(cards)} worst", cards)] if cards else []
    return Section("failing", f"Where the {told.subject} still fails", blocks, quote=True)


def case_text(case: str, catalogue: Catalogue, most: int) -> str:
    return words.one_line(catalogue.text(case) or case, most)


def _score(side: Attempts, told: Wording, check: str | None) -> str:
    if check and told.objective.is_share(check):
        unsafe = abs(side.mean - told.objective.rubric[check].best) * side.rollouts
        return f"unsafe in {unsafe:.3g} of {told.calls(side.rollouts)}"
    return f"scored {told.score(side.mean, check)} in {told.calls(side.rollouts)}"


def _card(case: str, catalogue: Catalogue, blocks: Sequence[Block]) -> Card:
    expected = " or ".join(catalogue.expected.get(case, ()))
    wanted = [Text(f"Expected: {words.one_line(expected, 200)}", small=True)] if expected else []
    name = words.one_line(case, 200) if case in catalogue.texts else ""
    return Card(case_text(case, catalogue, 400), [*wanted, *blocks], name)


def _row(case: ChangedCase, catalogue: Catalogue) -> tuple[str, str]:
    return case_text(case.id, catalogue, 100), words.one_line(_said(case.telling[1]), 100)


def _reply(rollout: Rollout) -> list[Block]:
    return [Quote(words.shortened(said, REPLY_CHARS))] if (said := _said(rollout)) else []


def _said(rollout: Rollout) -> str:
    """The answer if it was the whole reply, and otherwise the audit's note, which has more."""
    whole = rollout.answer and (not rollout.note or rollout.note.endswith(f": {rollout.answer}"))
    return rollout.answer or "" if whole else rollout.note
