"""Writes a run's report, and beside it the table of suspect cases."""

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from evolve.common import words
from evolve.common.errors import EvolveError, InputError
from evolve.common.files import write_atomically
from evolve.common.masking import Masker
from evolve.datasets.rows import read_rows
from evolve.report.model import Notice, Report
from evolve.report.render.data import as_data
from evolve.report.render.markdown import as_markdown
from evolve.report.render.spreadsheet import as_rows, guarded
from evolve.report.sections.notices import ledger_warnings
from evolve.report.views.runs import report_of
from evolve.store.history import History
from evolve.store.run import Run

REPORT_NAME = "report.html"
SUSPECT_COLUMNS = ("id", "text", "expected", "answered")
# It tells a row that the user corrected from one that is only out of date.
ORIGINAL = "originally"


def publish(history: History, run: Run | None, path: Path | None = None) -> Report:
    """Writes the page, or Markdown if `path` ends so. The report that it gives names the files."""
    report, path = report_of(history, run), path or history.layout.root / REPORT_NAME
    masker = Masker(run.started.settings.get("credentials", ()) if run else ())
    found, data = [*report.notices, *ledger_warnings(history)], {**report.data, "report": str(path)}
    if suspects := as_data(report).get("suspects"):
        table = _save_suspects(history.layout.root, suspects, masker)
        remedy = f"Correct `expected` where the model is right, and run `evolve add {table.name}`."
        if run and run.started.settings["audit"]["kind"] == "inspect":
            remedy = "Correct them in the task's dataset."
        cases = words.counted(len(suspects), "case")
        text = f"The workspace's {table.name} has {cases} whose answer may be wrong. {remedy}"
        found.append(Notice("suspects", "plain", text, "", len(suspects)))
        data["suspects_file"] = str(table)
    report = replace(report, notices=found, data=data)
    write_report(report, path, masker)
    return report


def write_report(report: Report, path: Path, masker: Masker | None = None) -> None:
    from evolve.report.render.html import as_html

    render = as_markdown if path.suffix.lower() == ".md" else as_html
    _write(path, render(report, masker))


def _save_suspects(root: Path, suspects: list[dict[str, Any]], masker: Masker) -> Path:
    """A table that is there may hold the user's corrections, so it is never written again."""
    keys = (*SUSPECT_COLUMNS, "expected")
    rows = [[masker.text(each[key]) for key in keys] for each in suspects]
    paths = (root / ("suspects.csv" if n == 1 else f"suspects-{n}.csv") for n in count(1))
    path = next(each for each in paths if not each.exists() or _lists(each, rows))
    if not path.exists():
        # Without the byte order mark, Excel does not read the file as UTF-8.
        _write(path, "\ufeff" + as_rows([(*SUSPECT_COLUMNS, ORIGINAL), *rows], "excel"))
    return path


def _lists(path: Path, rows: list[list[str]]) -> bool:
    """Whether a table is of these very suspects, corrected or not."""
    try:
        there = [(row.cells.get("id"), row.cells.get(ORIGINAL)) for row in read_rows(path)]
    except InputError:
        return False
    return set(there) == {(guarded(row[0]), guarded(row[-1])) for row in rows}


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, text)
    except OSError as error:
        raise EvolveError(
            f"{path}: cannot write the report: {error.strerror}. The results are safe in the "
            "ledger. Mend that, and run the same command again."
        ) from None
