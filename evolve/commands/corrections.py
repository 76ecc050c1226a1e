"""Corrects the expected answers of cases that a workspace has, in the files that hold them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evolve.common.errors import InputError
from evolve.common.files import MAX_LINES_FILE_BYTES, read_text, write_atomically
from evolve.common.schema import suggest
from evolve.datasets.cases import answers_of
from evolve.datasets.columns import column_key
from evolve.datasets.rows import TableRow, as_text
from evolve.datasets.seed import Seed
from evolve.datasets.split import USES_OF_A_LABEL
from evolve.diagnosis.mistakes import EITHER
from evolve.proof.statistics import grouped
from evolve.report.files import ORIGINAL, SUSPECT_COLUMNS
from evolve.report.render.spreadsheet import unguarded
from evolve.workspace.loading import Workspace, load_workspace


class Correction(NamedTuple):
    """The row at `where` says that any of `answers` is right for this case."""

    seed: Seed
    answers: list[str]
    where: str


def is_suspects_table(rows: Sequence[TableRow]) -> bool:
    return bool(rows) and set(SUSPECT_COLUMNS) <= set(map(column_key, rows[0].cells))


def read_suspects(rows: Sequence[TableRow], workspace: Workspace) -> Iterator[Correction]:
    """Read a suspects.csv.

    Rows are matched by id, since their text may be only part of the case.
    """
    seeds = {seed.id: seed for seed in workspace.seeds.search}
    for where, cells in rows:
        named = {column_key(name): unguarded(as_text(cell)) for name, cell in cells.items()}
        if not (seed := seeds.get(named["id"])):
            remedy = "Leave the column `id` as the report wrote it."
            raise InputError(where, f"no tuning case has the id {named['id']!r:.60}", remedy, "id")
        if not named["expected"]:
            raise InputError(
                where, "it is empty", "Give the right answer, or delete the row.", "expected"
            )
        if named["expected"] != named.get(ORIGINAL):
            yield Correction(seed, named["expected"].split(EITHER), where)


def correct(workspace: Workspace, corrections: Sequence[Correction]) -> dict[str, list[str]]:
    """Apply all the corrections or none. By id, gives the old and new answers."""
    if not corrections:
        return {}
    expected = {each.seed.id: answers_of(each.seed) for each in corrections} | workspace.expected
    answers = [answer for each in expected.values() for answer in each]
    repeat = len(set(answers)) * USES_OF_A_LABEL <= len(answers)
    labels = {answer.casefold(): answer for answer in answers} if repeat else {}
    spelled = (each._replace(answers=_as_labels(each, labels)) for each in corrections)
    changed = [each for each in spelled if each.answers != expected.get(each.seed.id)]
    by_file = grouped((Path(each.seed.source.rpartition(":")[0]), each) for each in changed)
    texts = {path: _corrected(path, own) for path, own in by_file.items()}
    originals = {path: read_text(path, MAX_LINES_FILE_BYTES) for path in texts}
    try:
        for path, text in texts.items():
            write_atomically(path, text)
        load_workspace(workspace.root)
    except BaseException:
        for path, text in originals.items():
            write_atomically(path, text)
        raise
    return {
        each.seed.id: [EITHER.join(expected[each.seed.id]), EITHER.join(each.answers)]
        for each in changed
    }


def _as_labels(correction: Correction, labels: dict[str, str]) -> list[str]:
    """The answers, spelled as existing labels. An unknown label is refused as a likely typo."""
    for answer in correction.answers if labels else ():
        if answer.casefold() not in labels:
            cause, remedy = (
                f"no case has the label {answer!r:.60}",
                suggest(answer, labels.values()),
            )
            raise InputError(correction.where, cause, f"{remedy} Nothing was changed.", "expected")
    return [labels.get(answer.casefold(), answer) for answer in correction.answers]


def _corrected(path: Path, corrections: Sequence[Correction]) -> str:
    lines = read_text(path, MAX_LINES_FILE_BYTES).split("\n") if path.suffix == ".jsonl" else []
    for seed, answers, where in corrections:
        at = int(seed.source.rpartition(":")[2]) - 1 if lines else 0
        row = json.loads(lines[at]) if lines else {}
        if not _set_answers(row, answers[0] if len(answers) == 1 else answers):
            cause = f"this case is in a file of your own, at {seed.source}"
            raise InputError(where, cause, "Correct it there. Nothing was changed.")
        lines[at] = json.dumps(row, ensure_ascii=False)
    return "\n".join(lines)


def _set_answers(row: dict[str, Any], answers: str | list[str]) -> bool:
    for holder in (row, row.get("metadata", {})):
        for place, key in ((holder, "expected"), (holder.get("expect", {}), "called")):
            if key in place and "checks" not in place:
                place[key] = answers
                return True
    return False
