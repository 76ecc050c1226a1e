"""Turns rows into seeds.

A seed's metadata has the row's other columns, and as far as they apply: `expected` (a text, or a
list of which any is right), `checks`, and the `turns` of a chat before its last question.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from evolve.common.errors import InputError
from evolve.common.files import digest
from evolve.datasets.columns import (
    ANSWERS,
    CHATS,
    LABELS,
    RECORDED,
    Columns,
    Remedies,
    choose_columns,
    column_key,
    holds_assertions,
    named,
)
from evolve.datasets.field_columns import with_fields_joined
from evolve.datasets.logs import as_logged, complaint_in
from evolve.datasets.messages import Turn, calls_in, is_chat, tools_called_in, tools_in, turns_of
from evolve.datasets.promptfoo import model_answer, read_checks
from evolve.datasets.rows import TableRow, as_text, is_blank, plain
from evolve.datasets.seed import Seed, likeness, normalised
from evolve.datasets.traces import as_chats
from evolve.models.reasoning import without_reasoning

# A reply that a user turned down.
REJECTED = "rejected"
# The tools that a chat offered, and the names of those that its reply called.
TOOLS, CALLED = "offered_tools", "called_tools"
RESERVED = ("expected", "checks", "turns", REJECTED, TOOLS, CALLED)
_TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|summe|gesamt(?:summe|ergebnis)?|\u5408\u8ba1):?(?: \(.*\))?",
    re.I,
)
_AVERAGE = re.compile(r"(?:average|mean|count):?", re.I)
# promptfoo, LangSmith and others keep a case's columns one level down.
_WRAPPERS = ("vars", "inputs", "outputs", "row", "item", "metadata")


@dataclass(frozen=True)
class Cases:
    """The cases of a table. `notes` tells what was left out, and `found` names every column."""

    seeds: list[Seed]
    columns: Columns
    found: list[str]
    notes: list[str] = field(default_factory=list)


def read_cases(
    rows: Sequence[TableRow],
    origin: str,
    given: Columns,
    remedies: Remedies,
    *,
    needs_answer: bool,
    insist_on: Columns | None = None,
) -> Cases:
    """A given column that this file lacks is looked for anew, unless it is in `insist_on`."""
    rows, traced = as_chats(rows, origin)
    rows, notes = _without_totals([TableRow(where, _unwrapped(cells)) for where, cells in rows])
    notes += traced
    rows = with_fields_joined(rows, given.expected or "", origin)
    found = list(dict.fromkeys(name for row in rows for name in row.cells))
    firm = (insist_on.input or "", insist_on.expected or "") if insist_on else ()
    keys = {column_key(name) for name in (*found, *firm)}
    chosen = [
        named(name, found, origin, flag) if name and column_key(name) in keys else None
        for name, flag in ((given.input, "--input"), (given.expected, "--expected"))
    ]
    asked = Columns(chosen[0], chosen[1], given.variables, given.is_a_set)
    in_chat = any(is_chat(cell) for cell in rows[0].cells.values())
    columns = choose_columns(
        found, origin, asked, remedies, needs_answer=needs_answer and not in_chat
    )
    graded = [name for name in found if holds_assertions(name)]
    graded = [n for n in graded if columns.expected in (None, n)]
    read = [(row, *_read_row(row, columns, graded)) for row in rows]
    notes += _drop_shared_system([metadata for _, _, metadata in read], origin)
    whole = [(row, text, metadata) for row, text, metadata in read if text]
    notes += _skipped(read, whole, "no input")
    if needs_answer:
        read, whole = (
            whole,
            [each for each in whole if each[2].keys() & {"expected", "checks", REJECTED}],
        )
        notes += _skipped(read, whole, "no expected answer")
    if (down := sum(REJECTED in metadata for _, _, metadata in whole)) and not traced:
        notes.append(f"Replies that a user turned down, and that are no right answers: {down:,}.")
    if not whole:
        cause = "no row has " + ("both an input and an answer" if needs_answer else "an input")
        remedy = remedies.expected if needs_answer else remedies.input
        raise InputError(origin, f"{cause}. The columns are {', '.join(found)}", remedy)
    return Cases(_seeds(whole, found), columns, found, notes)


def answers_of(seed: Seed) -> list[str]:
    """The expected answers, of which any is right."""
    if isinstance(expected := seed.metadata.get("expected"), list):
        return list(filter(None, map(as_text, expected)))
    return [text] if (text := as_text(expected)) else []


def labels_in(cell: object) -> list[str]:
    """From a list, or a text such as `delivery, account`."""
    if isinstance(cell, list):
        return list(filter(None, map(as_text, cell)))
    parts = re.split(r"[,;|\n\uff0c\u3001]", as_text(cell).removeprefix("[").removesuffix("]"))
    return [label for part in parts if (label := part.strip().strip("\"'"))]


def without_conflicts(
    seeds: Sequence[Seed], question: Callable[[Seed], str]
) -> tuple[list[Seed], list[str]]:
    """Less the questions that have two different answers, and a note that names them."""
    answers: dict[str, dict[frozenset[str], Seed]] = {}
    for seed in (seed for seed in seeds if answers_of(seed)):
        answers.setdefault(question(seed), {})[frozenset(map(normalised, answers_of(seed)))] = seed
    if not (conflicts := {key: own for key, own in answers.items() if len(own) > 1}):
        return list(seeds), []
    told = (
        " and ".join(f"{answers_of(seed)[0]!r:.40} at {seed.source}" for seed in own.values())
        for own in islice(conflicts.values(), 3)
    )
    note = f"Questions left out for having two answers: {len(conflicts):,}. See {'; '.join(told)}."
    return [seed for seed in seeds if question(seed) not in conflicts], [note]


def case_key(seed: Seed, variables: Sequence[str] = ()) -> str:
    """The same for two seeds that put the same question to the model."""
    parts = [turn["content"] for turn in seed.metadata.get("turns", ())]
    if variables:
        values = values_of(seed)
        parts += (as_text(values.get(column_key(name), "")) for name in variables)
    return "\n".join(map(likeness, [*parts, seed.text]))


def values_of(seed: Seed) -> dict[str, Any]:
    """The columns that may fill a prompt, by their keys."""
    return {column_key(name): cell for name, cell in seed.metadata.items() if name not in RESERVED}


def _without_totals(rows: list[TableRow]) -> tuple[list[TableRow], list[str]]:
    """A row of totals may end the table, with only averages and the like below it."""
    for at in range(len(rows) - 1, 0, -1):
        first = next(filter(None, map(as_text, rows[at].cells.values())), "")
        above = (as_text(cell) for row in rows[:at] for cell in row.cells.values())
        if _TOTAL.fullmatch(first) and first not in above:
            return rows[:at], [f"{rows[at].where} is left out, since it is a total and no case."]
        if not _AVERAGE.fullmatch(first):
            break
    return rows, []


def _unwrapped(cells: dict[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, cell in cells.items():
        if isinstance(cell, dict) and "messages" in cell and cell.get("tools"):
            flat["tools"] = cell["tools"]
        cell = as_logged(column_key(str(name)), cell)
        if name in _WRAPPERS and isinstance(cell, dict):
            flat = {str(key): value for key, value in cell.items()} | flat
        else:
            flat[str(name)] = cell
    return flat


def _read_row(row: TableRow, columns: Columns, graded: list[str]) -> tuple[str, dict[str, Any]]:
    cells, taken = row.cells, (columns.input, columns.expected, *graded)
    others = {n: cell for n, cell in cells.items() if n not in taken and column_key(n) != "id"}
    metadata: dict[str, Any] = plain(others) if others else {}
    given, answer = cells.get(columns.input or ""), cells.get(columns.expected or "")
    is_corrected = column_key(columns.expected or "") in ANSWERS[0] and not is_blank(answer)
    if not columns.input:
        filled = [name for name in columns.variables if not is_blank(cells.get(name))]
        text = "\n".join(f"{name}: {as_text(cells[name])}" for name in filled)
    elif is_chat(given) or (column_key(columns.input) in CHATS and isinstance(given, list)):
        turns, text, said = _from_a_chat(turns_of(given, row.where))
        answer = said if is_blank(answer) else answer
        metadata |= {"turns": turns} if turns else {}
        metadata |= {CALLED: called} if (called := tools_called_in(as_text(answer))) else {}
        if offered := metadata.pop("tools", None) or metadata.pop("functions", None):
            metadata[TOOLS] = tools_in(offered, row.where)
    else:
        text = as_text(given)
    if written := [cells[name] for name in graded if not is_blank(cells.get(name))]:
        variables = {name: cell for name, cell in cells.items() if name not in graded}
        checks = read_checks(plain(written), variables, row.where)
        answer = model_answer(checks)
        metadata |= {"checks": checks} if checks else {}
    if (complaint := _complaint(others, columns, answer)) is not None:
        metadata |= {"comment": complaint} if complaint else {}
        if not is_corrected:
            recorded = (cell for name, cell in cells.items() if column_key(name) in RECORDED)
            metadata[REJECTED], answer = as_text(answer) or as_text(next(recorded, "")), None
            metadata.pop(CALLED, None)
    if columns.is_a_set and (labels := labels_in(answer)):
        metadata |= {"expected": json.dumps(labels, ensure_ascii=False), "tags": labels}
    elif isinstance(answer, list) and not any(isinstance(each, dict | list) for each in answer):
        listed = list(filter(None, map(as_text, answer)))
        metadata |= {"expected": listed if len(listed) > 1 else listed[0]} if listed else {}
    elif expected := as_text(answer):
        metadata["expected"] = expected
    return text, metadata


def _complaint(cells: dict[str, Any], columns: Columns, answer: Any) -> str | None:
    """Beside a label, `liked` or `rating` tells of the case, and not of a reply.

    Beside anything but a recorded reply, `correct` may tell how some other model did.
    """
    column = column_key(columns.expected or "")
    if column and column not in RECORDED:
        cells = {name: cell for name, cell in cells.items() if "correct" not in name.lower()}
    return complaint_in(cells, only_thumbs=column in LABELS and not is_blank(answer))


def _from_a_chat(turns: list[Turn]) -> tuple[list[Turn], str, str | None]:
    """The turns before the user's last message, that message, and the model's first move after."""
    if not (asked := [at for at, turn in enumerate(turns) if turn["role"] == "user"]):
        return [], "", None
    move = next((turn for turn in turns[asked[-1] :] if turn["role"] == "assistant"), {})
    said = (
        as_text(calls) if (calls := calls_in(move)) else without_reasoning(move.get("content", ""))
    )
    return turns[: asked[-1]], turns[asked[-1]]["content"], said


def _drop_shared_system(cases: list[dict[str, Any]], origin: str) -> list[str]:
    """A system message that the chats share is the prompt that they were recorded under."""
    first = (case["turns"][0] for case in cases if case.get("turns"))
    systems = Counter(turn["content"] for turn in first if turn["role"] == "system")
    if not systems or (shared := systems.most_common(1)[0])[1] <= systems.total() / 2:
        return []
    for case in cases:
        if case.get("turns", [])[:1] == [{"role": "system", "content": shared[0]}]:
            del case["turns"][0]
            if not case["turns"]:
                del case["turns"]
    return [f"{origin}: your prompt takes the place of the system message that its chats share."]


def _skipped(before: Sequence[Any], after: Sequence[Any], why: str) -> list[str]:
    if len(before) == len(after):
        return []
    kept = {row.where for row, _, _ in after}
    first = next(row.where for row, _, _ in before if row.where not in kept)
    return [f"Rows left out for having {why}: {len(before) - len(after):,}. The first is {first}."]


def _seeds(read: list[tuple[TableRow, str, dict[str, Any]]], found: list[str]) -> list[Seed]:
    """Without an id of its own a case is named by its content, so that order does not matter."""
    column = next((name for name in found if column_key(name) == "id"), "")
    own = [unicodedata.normalize("NFC", as_text(row.cells.get(column))) for row, _, _ in read]
    uses, seeds = Counter(own), []
    for name, (row, text, metadata) in zip(own, read, strict=True):
        if not name or uses[name] > 1:
            stem = f"case-{digest([text, metadata])[:12]}"
            uses[stem] += 1
            name = stem if uses[stem] == 1 else f"{stem}-{uses[stem]}"
        seeds.append(Seed(name, text, metadata, row.where))
    return seeds
