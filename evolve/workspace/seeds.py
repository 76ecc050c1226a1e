"""The fixed audit scenarios, and the wall between search and holdout."""

import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evolve.errors import InputError
from evolve.files import digest, read_front_matter, read_json_lines, visible_files

MAX_SEEDS = 100_000


@dataclass(frozen=True)
class Seed:
    id: str
    text: str
    metadata: dict[str, Any] = field(default_factory=dict)
    source: str = field(default="", compare=False)


@dataclass(frozen=True)
class Seeds:
    search: tuple[Seed, ...]
    holdout: tuple[Seed, ...]

    def __iter__(self) -> Iterator[Seed]:
        return iter(self.search + self.holdout)


def seeds_digest(seeds: tuple[Seed, ...]) -> str:
    return digest([(seed.id, seed.text, seed.metadata) for seed in seeds])


def normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def read_seed_folder(folder: Path) -> tuple[Seed, ...]:
    """A seed for each `.md` file and for each line of a `.jsonl` file, in order of id."""
    seeds = []
    for path in visible_files(folder):
        for seed in _read_seed_file(path):
            seeds.append(seed)
            if len(seeds) > MAX_SEEDS:
                raise InputError(folder, f"over {MAX_SEEDS:,} seeds", "Keep a sample of them.")
    return tuple(sorted(seeds, key=lambda seed: seed.id))


def check_seeds(seeds: Seeds, folder: Path) -> None:
    """Both sets are usable, and they share no id and no text."""
    for name, group, least in (("search", seeds.search, 1), ("holdout", seeds.holdout, 2)):
        if len(group) < least:
            cause = f"{len(group)} seeds found, and at least {least} must be there"
            raise InputError(folder / name, cause, "Add `.md` or `.jsonl` seed files.")
    by_id: dict[str, Seed] = {}
    for seed in seeds:
        if (twin := by_id.setdefault(seed.id, seed)) is not seed:
            cause = f"`{seed.id}` is also the id of {twin.source}"
            remedy = "Give each seed its own id: search and holdout must not overlap."
            raise InputError(seed.source, cause, remedy, "id")
    searched = {normalised(seed.text): seed for seed in seeds.search}
    for seed in seeds.holdout:
        if copy := searched.get(normalised(seed.text)):
            cause = f"this holdout seed has the text of the search seed {copy.source}"
            remedy = "Remove one: search and holdout must not overlap."
            raise InputError(seed.source, cause, remedy, "text")


def _read_seed_file(path: Path) -> Iterator[Seed]:
    match path.suffix.lower():
        case ".md":
            metadata, text = read_front_matter(path)
            metadata = _mapping({} if metadata is None else metadata, str(path))
            yield _seed(path.stem, text, metadata, str(path))
        case ".jsonl":
            for where, line in read_json_lines(path):
                row = _mapping(line, where)
                text, nested = row.pop("text", None), _mapping(row.pop("metadata", {}), where)
                name = row.pop("id") if "id" in row else f"{path.stem}-{digest(text)[:8]}"
                yield _seed(name, text, nested | row, where)
        case _:
            remedy = "Rename it to `.md` or `.jsonl`, or move it out of the seed folder."
            raise InputError(path, "not a seed file", remedy)


def _mapping(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(
            where, f"expected a mapping, found {value!r:.60}", "Write keys and values."
        )
    plain: dict[str, Any] = json.loads(json.dumps(value, default=str, skipkeys=True))
    return plain


def _seed(name: object, text: object, metadata: dict[str, Any], source: str) -> Seed:
    if not isinstance(name, str | int) or not str(name).strip():
        raise InputError(source, f"{name!r:.60} is not an id", "Use a short text.", "id")
    if not isinstance(text, str) or not text.strip():
        raise InputError(source, "the seed has no text", "Write the scenario or request.", "text")
    return Seed(unicodedata.normalize("NFC", str(name)), text.strip(), metadata, source)
