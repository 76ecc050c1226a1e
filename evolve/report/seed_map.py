"""Where each candidate helped and where it hurt, seed by seed."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from evolve.proof.statistics import grouped
from evolve.report import words
from evolve.report.arms import ArmStory
from evolve.report.tally import Mean, Tally
from evolve.report.trials import Trial

MOST_ROWS = 24
MOST_COLUMNS = 40
SHADES = 3


class MapRow(NamedTuple):
    """A set or a mutation. With no `trials`, the screen is all that there is to show."""

    name: str
    label: str
    status: str
    trials: list[Trial]


@dataclass(frozen=True)
class SeedMap:
    """A cell is its classes and its tooltip. `full` is the change that gets the deepest shade."""

    columns: list[str]
    rows: list[tuple[MapRow, list[tuple[str, str]]]]
    seeds: int
    full: float


def mapped(arm: ArmStory) -> list[MapRow]:
    """Those that get a row: the kept, then the tested, then the most screened."""
    searched = [trial for trial in arm.trials if not trial.plan.holdout_pairs]
    tests = grouped((trial.name, trial) for trial in searched if trial.members)
    rows = [
        MapRow(
            name, own[-1].plan.section or f"{len(own[-1].members):,} changes", own[-1].status, own
        )
        for name, own in tests.items()
    ]
    rows.sort(key=lambda row: row.status != "kept")
    # Among dozens that are on at once, one mutation's share of one seed's score is mere noise.
    if not any(trial.is_set for trial in searched) and len(arm.changes) <= MOST_ROWS:
        rest = [e for e in arm.entries if e.proposed and not set(e.trials) & set(searched)]
        rest.sort(key=lambda e: (not e.is_kept, -e.estimate.rollouts if e.estimate else 0))
        rows += [MapRow(entry.id, entry.label, "screen only", []) for entry in rest]
    return rows[:MOST_ROWS]


def seed_map(entries: list[MapRow], tally: Tally) -> SeedMap | None:
    # Seeds are ranked on all rollouts. Ranked on the champion's alone, the hardest would seem to
    # gain from any candidate, by regression to the mean.
    seeds = sorted(tally.seeds, key=lambda seed: (tally.seeds[seed].value, seed))
    width = min(len(seeds), MOST_COLUMNS)
    column = {seed: rank * width // len(seeds) for rank, seed in enumerate(seeds)}
    bands = [[seed for seed in seeds if column[seed] == at] for at in range(width)]
    names = [band[0] + (f" +{len(band) - 1}" if band[1:] else "") for band in bands]
    rows = []
    for entry in entries:
        cells = defaultdict[int, Mean](Mean)
        for seed, change in _changes(entry, tally):
            cells[column[seed]].add(change)
        if cells:
            rows.append((entry, cells))
    if not rows:
        return None
    sizes = sorted(abs(cell.value) for _, cells in rows for cell in cells.values() if cell.value)
    full = sizes[int(0.9 * len(sizes))] if sizes else 0.0
    names = [words.one_line(name, 60) for name in names]
    shaded = [
        (entry, [_cell(name, cells.get(at), full) for at, name in enumerate(names)])
        for entry, cells in rows
    ]
    return SeedMap(names, shaded, len(seeds), full)


def _changes(entry: MapRow, tally: Tally) -> Iterator[tuple[str, float]]:
    """Its test's pairs; or with no test, screening rollouts with it on, less those with it off."""
    for trial in entry.trials:
        slots = tally.trials.get(trial.number, {})
        for slot, (seed, after) in slots.items():
            if slot % 2 and slot - 1 in slots and slot < 2 * len(trial.plan.seeds):
                yield seed, after - slots[slot - 1][1]
    if not entry.trials:
        for place, on in tally.screened_with.get(entry.name, {}).items():
            if off := (every := tally.screened[place]).count - on.count:
                yield place[1], round(on.value - (every.total - on.total) / off, 9)


def _cell(name: str, change: Mean | None, full: float) -> tuple[str, str]:
    if change is None:
        return "", ""
    shade = min(SHADES, math.floor(SHADES * abs(change.value) / full + 0.5)) if full else 0
    seen = f"{name}: {words.number(change.value, True)} (n = {change.count:,})"
    return f"{'up' if change.value > 0 else 'down'} shade{shade}", seen
