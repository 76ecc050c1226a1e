"""Reads the seeds (the cases), and checks that search and holdout do not overlap."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evolve.common.errors import InputError
from evolve.common.files import digest, read_front_matter, read_json_lines, visible_files
from evolve.common.surrogates import well_formed
from evolve.datasets.cases import read_cases
from evolve.datasets.columns import ANSWERS, INPUTS, Columns, Remedies, column_key
from evolve.datasets.rows import SUFFIXES, TableRow, delimited, plain, read_rows, rows_of
from evolve.datasets.seed import MAX_SEEDS, Seed, normalised

__all__ = ["MAX_SEEDS", "Seed", "Seeds", "normalised"]

Key = Callable[[Seed], str]
TableReader = Callable[[list[TableRow], Path], list[Seed]]

_RENAME = Remedies("Rename it to `input`.", "Rename it to `expected`.")


@dataclass(frozen=True)
class Seeds:
    """The search and holdout seeds. `notes` tells what was left out."""

    search: tuple[Seed, ...]
    holdout: tuple[Seed, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)

    def __iter__(self) -> Iterator[Seed]:
        return iter(self.search + self.holdout)


def seeds_digest(seeds: tuple[Seed, ...]) -> str:
    return digest([(seed.id, seed.text, seed.metadata) for seed in seeds])


def seed_lines(seeds: Iterable[Seed]) -> str:
    """As a `.jsonl` seed file."""
    rows = ({"id": seed.id, "text": seed.text, "metadata": seed.metadata} for seed in seeds)
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def is_seed_line(row: TableRow) -> bool:
    """Whether `seed_lines` could have written it."""
    return row.cells.keys() == {"id", "text", "metadata"}


def read_table(rows: list[TableRow], path: Path) -> list[Seed]:
    """Lines that have a `text` are seeds as they stand. In any other table, columns are found."""
    if path.suffix.lower() == ".jsonl" and any("text" in row.cells for row in rows):
        return line_seeds(rows, path)
    return read_cases(rows, str(path), Columns(), _RENAME, needs_answer=False).seeds


def line_seeds(rows: list[TableRow], path: Path) -> list[Seed]:
    seeds, texts = [], dict[str, object]()
    for where, line in rows:
        row = dict(line)
        text, nested = row.pop("text", None), _mapping(row.pop("metadata", {}), where)
        if "id" not in row:
            short = f"{path.stem}-{digest(text)[:8]}"
            row["id"] = short if texts.setdefault(short, text) == text else short + digest(text)[8:]
        name = row.pop("id")
        seeds.append(_seed(name, text, nested | plain(row) if row else nested, where))
    return seeds


def read_seed_folder(folder: Path, table: TableReader = read_table) -> tuple[Seed, ...]:
    """A seed for each `.md` file and for each row of a table, in order of id."""
    seeds: list[Seed] = []
    for path in visible_files(folder):
        seeds += read_seed_file(path, table)
        if len(seeds) > MAX_SEEDS:
            raise InputError(folder, f"over {MAX_SEEDS:,} cases", "Keep a sample of them.")
    return tuple(sorted(seeds, key=lambda seed: seed.id))


def distinct_seeds(seeds: Seeds, folder: Path, question: Key, details: Key) -> Seeds:
    """Each case once, if both sets are usable and share no id and no `question`.

    Two seeds of one set are copies if their `details` agree as well.
    """
    for name, group, least in (("search", seeds.search, 1), ("holdout", seeds.holdout, 2)):
        if len(group) < least:
            cause = f"{len(group)} cases found, and at least {least} must be there"
            remedy = "Put `.md`, CSV, TSV, JSON or JSON Lines files in this folder."
            raise InputError(folder / name, cause, remedy)
    search, holdout = _by_question(seeds.search, question), _by_question(seeds.holdout, question)
    distinct = Seeds(_once(search, details), _once(holdout, details), seeds.notes)
    by_id: dict[str, Seed] = {}
    for seed in distinct:
        if (twin := by_id.setdefault(seed.id, seed)) is not seed:
            cause = f"`{seed.id}` is also the id of {twin.source}"
            remedy = "Give each case its own id: tuning and unseen cases must not overlap."
            raise InputError(seed.source, cause, remedy, "id")
    for key in (key for key in holdout if key in search):
        cause = f"this unseen case has the same text as the tuning case at {search[key][0].source}"
        remedy = "Remove one: tuning and unseen cases must not overlap."
        raise InputError(holdout[key][0].source, cause, remedy, "text")
    notes = list(seeds.notes)
    if copies := len(seeds.search + seeds.holdout) - len(by_id):
        notes.append(f"Copies of a case count as that one case. There are {copies:,} of them.")
    if len(distinct.holdout) >= 2 * len(holdout):
        notes.append(
            f"The {len(distinct.holdout):,} unseen cases have only {len(holdout):,} different "
            "texts. They count apart because their metadata differ. If that does not make "
            "them different cases, remove it, or results will look surer than they are."
        )
    return replace(distinct, notes=tuple(notes))


def _by_question(seeds: Iterable[Seed], question: Key) -> dict[str, list[Seed]]:
    groups: dict[str, list[Seed]] = {}
    for seed in seeds:
        groups.setdefault(question(seed), []).append(seed)
    return groups


def _once(groups: dict[str, list[Seed]], details: Key) -> tuple[Seed, ...]:
    kept: list[Seed] = []
    for group in groups.values():
        kept += group if len(group) == 1 else {details(s): s for s in reversed(group)}.values()
    return tuple(sorted(kept, key=lambda seed: seed.id))


def read_seed_file(path: Path, table: TableReader = read_table) -> list[Seed]:
    if path.suffix.lower() == ".jsonl" and next(read_json_lines(path), None) is None:
        return []
    if path.suffix.lower() in SUFFIXES:
        return table(read_rows(path), path)
    if path.suffix.lower() != ".md":
        remedy = "Save it as Markdown, CSV, TSV, JSON or JSON Lines, or move it out of the folder."
        raise InputError(path, "not a file of cases", remedy)
    metadata, text = read_front_matter(path)
    if metadata is None and (rows := _renamed_table(text, path)):
        return table(rows, path)
    metadata = _mapping({} if metadata is None else metadata, str(path))
    return [_seed(path.stem, text, metadata, str(path))]


def _renamed_table(text: str, path: Path) -> list[TableRow]:
    """Earlier releases told users to rename a CSV file to `.md`.

    Prose has commas too, so the first line must name an input, and the rest must be rows.
    """
    with suppress(InputError):
        header = next(delimited(text, path), ("", {}))[1]
        keys, answers = {column_key(name) for name in header}, {"id", "__expected"}.union(*ANSWERS)
        first = text.lstrip().partition("\n")[0]
        only_names = len(header) > 1 and not re.search(r"\s", first.strip().replace("\t", ""))
        if keys & set(INPUTS) and (keys & answers or only_names):
            return rows_of(delimited(text, path), path)
    return []


def _mapping(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(
            where, f"expected a mapping, found {value!r:.60}", "Write keys and values."
        )
    return plain(value) if value else {}


def _seed(name: object, text: object, metadata: dict[str, Any], source: str) -> Seed:
    if not isinstance(name, str | int) or not str(name).strip():
        raise InputError(source, f"{name!r:.60} is not an id", "Use a short text.", "id")
    if not isinstance(text, str) or not text.strip():
        raise InputError(source, "the case has no text", "Write the scenario or request.", "text")
    name = unicodedata.normalize("NFC", well_formed(str(name)))
    return Seed(name, well_formed(text).strip(), metadata, source)
