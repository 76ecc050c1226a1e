"""`evolve add`: more cases for a workspace, or corrected answers. No case changes sides."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

from evolve.commands.corrections import Correction, correct, is_suspects_table, read_suspects
from evolve.commands.priority import finished_searches
from evolve.common import words
from evolve.common.errors import InputError
from evolve.common.files import digest, write_atomically
from evolve.datasets.cases import Cases, answers_of, read_cases, without_conflicts
from evolve.datasets.columns import Columns, Remedies, vouched_column
from evolve.datasets.rows import TableRow, read_rows
from evolve.datasets.seed import MAX_SEEDS, Seed, normalised
from evolve.datasets.split import (
    USES_OF_A_LABEL,
    Split,
    label_of,
    labels_among,
    mistyped,
    must_pass,
    split_cases,
)
from evolve.store.history import load_history
from evolve.workspace.added import Added, load_added, save_added
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.loading import Workspace, load_workspace
from evolve.workspace.lock import sole_writer
from evolve.workspace.seeds import is_seed_line, line_seeds, read_seed_file, seed_lines


@dataclass(frozen=True)
class Addition:
    """What `evolve add` did.

    `new` counts the cases that each side got, and `known` those that it had already.

    `corrected` has, by id, the old and new answers that it changed. `read` names the columns.
    """

    new: dict[str, int]
    known: dict[str, int]
    priority: int
    notes: list[str]
    corrected: dict[str, list[str]] = field(default_factory=dict)
    read: dict[str, str] = field(default_factory=dict)


def add_cases(root: Path, file: Path, given: Columns, *, split: bool = False) -> Addition:
    """Add cases as tuning cases with priority, or with `split` divide them as `init` does."""
    workspace = load_workspace(root)
    layout, audit = workspace.layout, workspace.contract.audit
    if audit.kind == "inspect":
        remedy = "Add them to the task's dataset. No sample moves between tuning and unseen."
        raise InputError(layout.program, "an Inspect task has its own samples", remedy, "audit")
    file = file if file.exists() or not (root / file).exists() else root / file
    rows = [] if file.suffix.lower() == ".md" else read_rows(file)
    if is_suspects_table(rows):
        with sole_writer(layout):
            return Addition({}, {}, 0, [], correct(workspace, [*read_suspects(rows, workspace)]))
    found = _read(file, rows, workspace, given)
    cases, notes = found.seeds, found.notes
    if getattr(audit, "scorer", "rubric") != "rubric":
        cases, conflicts = without_conflicts(cases, audit.question_of)
        notes += [*conflicts, *_new_labels(cases, workspace)]
    with sole_writer(layout):
        history = load_history(layout)
        searches = [run for run in history.runs.values() if run.is_search]
        if searches and not searches[-1].ended:
            notes.append(
                f"Run {searches[-1].id} is unfinished. After adding cases, use `evolve run --new`."
            )
        fresh, known, corrections = _sort_out(cases, workspace)
        dealt = _dealt(fresh, workspace, split)
        with _written(dealt, workspace):
            corrected = correct(load_workspace(root), corrections)
        earlier, finished = load_added(layout), finished_searches(history)
        urgent = [seed.id for seed in (*dealt.search, *known["search"])] * (not split)
        if urgent:
            waiting = earlier.seeds if earlier.searches == finished else ()
            seeds = tuple(dict.fromkeys([*waiting, *urgent]))
            save_added(layout, Added(searches=finished, seeds=seeds))
    new = {side: len(seeds) for side, seeds in dealt._asdict().items()}
    had = {side: sum(s.id not in corrected for s in seeds) for side, seeds in known.items()}
    columns = {"input": found.columns.input, "expected": found.columns.expected}
    read = {role: name for role, name in columns.items() if name}
    return Addition(new, had, len(urgent), notes, corrected, read)


def _new_labels(cases: list[Seed], workspace: Workspace) -> list[str]:
    """A note that names them. Raises if one looks like a typing error."""
    present = [*workspace.examples, *workspace.seeds]
    known = labels_among(present)
    new = [seed for seed in cases if known and label_of(seed) and label_of(seed) not in known]
    if typos := mistyped(new, present):
        remedy = f"Correct it, or give a new label {USES_OF_A_LABEL} rows. Nothing was added."
        raise InputError("add", f"{typos[0]} No case has it", remedy)
    names = list(dict.fromkeys(map(label_of, new)))
    return [f"New labels: {words.some(names, 10)}."] if names else []


def _read(file: Path, rows: list[TableRow], workspace: Workspace, given: Columns) -> Cases:
    audit = workspace.contract.audit
    if file.suffix.lower() == ".md":
        return Cases(read_seed_file(file), Columns(), [])
    if not isinstance(audit, DatasetAudit):
        as_they_stand = file.suffix.lower() == ".jsonl" and all("text" in r.cells for r in rows)
        if as_they_stand and given == Columns():
            return Cases(line_seeds(rows, file), Columns(), [])
        return read_cases(rows, str(file), given, Remedies(), needs_answer=False, insist_on=given)
    if all(map(is_seed_line, rows)):
        return Cases(line_seeds(rows, file), Columns(), [])
    # Beside a correction, the column that `init` read holds what the model got wrong.
    expected = given.expected or vouched_column(list(rows[0].cells))
    cases = audit.read_table(rows, file, replace(given, expected=expected), Remedies())
    for seed in cases.seeds:
        audit.check_seed(seed)
    return cases


def _sort_out(
    cases: list[Seed], workspace: Workspace
) -> tuple[list[Seed], dict[str, list[Seed]], list[Correction]]:
    """The new cases, which get unused ids; those that each side has; and their new answers."""
    audit, seeds = workspace.contract.audit, workspace.seeds
    examples = audit.read_folder(workspace.layout.examples, [])
    sides = {"examples": examples, "search": seeds.search, "holdout": seeds.holdout}
    homes = {audit.question_of(s): (side, s) for side, group in sides.items() for s in group}
    taken = {seed.id for group in sides.values() for seed in group}
    known: dict[str, dict[str, Seed]] = {side: {} for side in sides}
    fresh: dict[tuple[str, str], Seed] = {}
    corrections = list[Correction]()
    for case in cases:
        key = audit.question_of(case), audit.details_of(case)
        if home := homes.get(key[0]):
            known[home[0]][home[1].id] = home[1]
            old, new = (set(map(normalised, answers_of(seed))) for seed in (home[1], case))
            if old and new and not new <= old:
                corrections.append(Correction(home[1], answers_of(case), case.source))
        elif key not in fresh:
            name = f"{case.id}-{digest(key)[:8]}" if case.id in taken else case.id
            fresh[key] = replace(case, id=name)
            taken.add(name)
    by_side = {side: list(found.values()) for side, found in known.items()}
    return list(fresh.values()), by_side, corrections


def _dealt(fresh: list[Seed], workspace: Workspace, split: bool) -> Split:
    """A case of a group that the workspace has goes to that group's side."""
    audit, seeds = workspace.contract.audit, workspace.seeds
    examples = audit.read_folder(workspace.layout.examples, [])
    present = Split(list(examples), list(seeds.search), list(seeds.holdout))
    every = [*chain(*present), *fresh]
    groups = dict(zip((s.id for s in every), audit.groups_of(workspace.root, every), strict=True))
    homes = {groups[seed.id]: side for side in (2, 0, 1) for seed in present[side]}
    new = [seed for seed in fresh if groups[seed.id] not in homes]
    names, demos = [groups[seed.id] for seed in new], bool(workspace.examples)
    dealt = split_cases(new, names, examples=demos) if split and new else _failures(new, workspace)
    homes |= {groups[seed.id]: side for side in (0, 1, 2) for seed in dealt[side]}
    return Split(*([s for s in fresh if homes[groups[s.id]] == side] for side in range(3)))


def _failures(fresh: list[Seed], workspace: Workspace) -> Split:
    demos = bool(workspace.examples)
    # A label with no example yet gives a third of its new cases to the examples.
    labelled = demos and labels_among([*workspace.examples, *workspace.seeds.search])
    taught, sizes = set(map(label_of, workspace.examples)), Counter(map(label_of, fresh))
    owed = Counter({label: (n + 1) // 3 for label, n in sizes.items() if label not in taught})
    dealt = Split([], [], [])
    for seed in fresh:
        teaches = labelled and label_of(seed) and owed[label_of(seed)] > 0 and not must_pass(seed)
        owed[label_of(seed)] -= 1
        (dealt.examples if teaches else dealt.search).append(seed)
    return dealt


@contextmanager
def _written(dealt: Split, workspace: Workspace) -> Iterator[None]:
    """Write the new cases, and roll that back if what follows fails."""
    folder, written = workspace.layout.seeds, []
    if len(workspace.seeds.search) + len(dealt.search) > MAX_SEEDS:
        raise InputError(folder, f"that would make over {MAX_SEEDS:,} cases", "Add fewer.")
    names = (f"added-{number}.jsonl" for number in count(1))
    name = next(name for name in names if not any(folder.glob(f"*/{name}")))
    try:
        for side, seeds in dealt._asdict().items():
            if seeds:
                written.append(folder / side / name)
                write_atomically(written[-1], seed_lines(seeds))
        yield
    except BaseException as error:
        for path in written:
            with suppress(OSError):
                path.unlink()
        if isinstance(error, InputError):
            places = {
                f"{folder / side / name}:{line}": seed.source
                for side, seeds in dealt._asdict().items()
                for line, seed in enumerate(seeds, 1)
            }
            where, remedy = (
                places.get(error.where, error.where),
                f"{error.remedy} Nothing was added.",
            )
            raise InputError(where, error.cause, remedy, error.key) from None
        raise
