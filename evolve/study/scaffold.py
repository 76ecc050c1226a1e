"""Starts a study from the starter panel and tasks."""

import json
from pathlib import Path
from string import Template

from evolve.common.errors import InputError
from evolve.common.files import parse_yaml, read_text, visible_files, write_atomically
from evolve.common.schema import parse
from evolve.study.settings import JEV, StudySettings

STARTER = Path(__file__).parent / "starter"
_SETTINGS = Path("study.yaml")


def create_study(root: Path, llm: str, candidate: str, target: str) -> list[Path]:
    """Adds to a folder that exists, but never replaces a file. On bad input nothing is written."""
    files = {path.relative_to(STARTER): read_text(path) for path in visible_files(STARTER)}
    models = {"llm": llm, "candidate": candidate, "target": target}
    files[_SETTINGS] = Template(files[_SETTINGS]).substitute(
        {key: json.dumps(model) for key, model in models.items()},
        name=JEV if candidate == JEV else "small",
    )
    parse(StudySettings, parse_yaml(files[_SETTINGS], _SETTINGS), "the options")
    for name in files:
        if (root / name).exists() or (root / name).is_symlink():
            remedy = "Nothing was written. Choose another folder, or move that out of the way."
            raise InputError(root / name, "this already exists", remedy)
    for name, text in files.items():
        write_atomically(root / name, text)
    return sorted(files)
