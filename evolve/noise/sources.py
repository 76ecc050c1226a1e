"""Finds what `evolve noise` was pointed to: Inspect logs, or evolve's own ledger."""

from pathlib import Path

from evolve.common.errors import InputError
from evolve.common.files import visible_files
from evolve.noise.figures import Reading
from evolve.noise.ledger import read_ledgers
from evolve.store.history import rollout_files

LOG_SUFFIXES = (".eval", ".json")
# Inspect keeps these beside its logs.
NOT_LOGS = ("logs.json", "listing.json", "eval-set.json")
REMEDY = "Name Inspect logs (.eval or .json), a folder of them, or a workspace that has had a run."


def read_sources(paths: list[Path]) -> Reading:
    """A file that cannot be read is reported, and is an error only if no other can be."""
    reading = Reading()
    logs: dict[Path, Path] = {}
    ledgers: dict[Path, None] = {}
    for path in paths:
        if not path.exists():
            raise InputError(path, "no such file or folder", REMEDY)
        # A workspace's logs hold the same rollouts as its ledger, so they are not read as well.
        if files := rollout_files(path.resolve()):
            ledgers |= dict.fromkeys(files)
            continue
        found = [file for file in visible_files(path) if _is_log(file)] if path.is_dir() else [path]
        if not found:
            raise InputError(path, "this folder holds no log", REMEDY)
        logs |= {file.resolve(): file for file in found}
    read_ledgers(ledgers, reading)
    if logs:
        # Importing Inspect takes seconds, and a ledger needs none of it.
        from evolve.noise.logs import read_logs

        read_logs(list(logs.values()), reading)
    if reading.unreadable and not reading.samples:
        place, cause = next(iter(reading.unreadable.items()))
        raise InputError(place, f"not a readable Inspect log ({cause:.200})", REMEDY)
    return reading


def _is_log(path: Path) -> bool:
    return path.suffix in LOG_SUFFIXES and path.name not in NOT_LOGS
