"""A folder that others can check: redacted ledgers, their figures, and the hash of every file."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ValidationError

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import digest, files_by_name, parse_json, read_text, write_atomically
from evolve.common.journal import Journal, read_journal
from evolve.common.masking import Masker
from evolve.common.version import __version__
from evolve.report.render.html import as_html
from evolve.study import records
from evolve.study.figures import study_figures
from evolve.study.redaction import Redactor
from evolve.study.report.result import study_report

FORMAT = 1
MANIFEST = "manifest.json"
LEDGER, FIGURES, REPORT = "ledger.jsonl", "figures.json", "report.html"


class Manifest(BaseModel):
    """`source` hashes the private ledgers, and `public` the bundle's own files."""

    format: int
    version: str
    studies: list[str]
    redacted: dict[str, int]
    source: dict[str, str]
    public: dict[str, str]


def export_bundle(studies: Sequence[records.Study], folder: Path, masker: Masker) -> dict[str, Any]:
    """Writes the bundle atomically, and returns its manifest."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(folder, "this already exists", "Name a new or empty folder.")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    redactor = Redactor(masker)
    with TemporaryDirectory(dir=folder.parent, prefix=".bundle-") as scratch:
        (draft := Path(scratch) / "bundle").mkdir()
        for study in studies:
            own = draft / study.path.stem
            with closing(Journal(own / LEDGER, records.FORMAT)) as journal:
                for _, row in read_journal(study.path, records.FORMAT):
                    journal.append(row["type"], redactor.data(row))
                journal.sync()
            public = _read(own / LEDGER)
            figures = study_figures(public)
            write_atomically(own / FIGURES, _json(figures))
            write_atomically(own / REPORT, as_html(study_report(figures, public), masker))
        manifest = Manifest(
            format=FORMAT,
            version=__version__,
            studies=[study.path.stem for study in studies],
            redacted=redactor.counts,
            source={study.path.name: _sha256(study.path) for study in studies},
            public=_hashes(draft),
        ).model_dump()
        manifest["seal"] = digest(manifest)
        write_atomically(draft / MANIFEST, _json(manifest))
        draft.replace(folder)
    return {"bundle": str(folder), **manifest}


def reproduce_bundle(folder: Path) -> dict[str, Any]:
    """Every study's figures, recomputed. Any file that is not as exported is named in an error."""
    manifest, seal = _read_manifest(folder / MANIFEST)
    found = _hashes(folder)
    faults = [
        f"{name} {'was altered' if name in found else 'is missing'}"
        for name, sha256 in manifest.public.items()
        if found.get(name) != sha256
    ]
    faults += [f"{name} was added" for name in found if name not in manifest.public]
    needed = (f"{name}/{file}" for name in manifest.studies for file in (LEDGER, FIGURES))
    if not manifest.public.keys() >= set(needed):
        faults.append(f"{MANIFEST} was altered")
    if faults:
        raise _not_as_exported(folder, "; ".join(faults))
    studies = {}
    for name in manifest.studies:
        studies[name] = study_figures(_read(folder / name / LEDGER))
        path = folder / name / FIGURES
        stored = parse_json(read_text(path, path.stat().st_size), path)
        if (key := next(_differences(stored, studies[name]), None)) is not None:
            fault = f"{name}/{FIGURES} does not follow from {name}/{LEDGER}, at `{key}`"
            raise _not_as_exported(folder, fault)
    return {"bundle": str(folder), "seal": seal, "files": len(found), "studies": studies}


def _read_manifest(path: Path) -> tuple[Manifest, str]:
    if not path.is_file():
        remedy = "Name a folder that `evolve study export` wrote."
        raise InputError(path, "no such file, so this is not a bundle", remedy)
    altered = _not_as_exported(path.parent, f"{MANIFEST} was altered")
    try:
        data = parse_json(read_text(path), path)
    except InputError:
        raise altered from None
    if isinstance(data, dict) and isinstance(found := data.get("format"), int) and found > FORMAT:
        raise InputError(path, f"format {found} is newer than this evolve", "Upgrade it.")
    if not isinstance(data, dict) or data.pop("seal", None) != digest(data):
        raise altered
    try:
        return Manifest.model_validate(data), digest(data)
    except ValidationError:
        raise altered from None


def _differences(stored: Any, fresh: Any, key: str = "") -> Iterator[str]:
    """The keys whose values differ. New keys and another SciPy's rounding are allowed for."""
    if isinstance(stored, list) and isinstance(fresh, list) and len(stored) == len(fresh):
        stored, fresh = dict(enumerate(stored)), dict(enumerate(fresh))
    if isinstance(stored, dict) and isinstance(fresh, dict):
        for name, value in stored.items():
            yield from _differences(value, fresh.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(stored, float) and isinstance(fresh, float):
        if not math.isclose(stored, fresh, rel_tol=1e-7, abs_tol=1e-9):
            yield key
    elif stored != fresh:
        yield key


def _not_as_exported(folder: Path, fault: str) -> EvolveError:
    return EvolveError(f"{folder} does not reproduce: {fault}. Get a fresh copy of the bundle.")


def _read(path: Path) -> records.Study:
    if (study := records.read_study(path)) is None:
        raise InputError(path, "the ledger is empty", "Export the bundle again.")
    return study


def _hashes(folder: Path) -> dict[str, str]:
    return {name: _sha256(path) for name, path in files_by_name(folder).items() if name != MANIFEST}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json(value: object) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"
