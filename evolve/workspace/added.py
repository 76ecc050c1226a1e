"""Which search seeds came by `evolve add`, and so get priority."""

from typing import Literal

from evolve.common.files import MAX_LINES_FILE_BYTES, parse_json, read_text, write_atomically
from evolve.common.schema import Strict, parse
from evolve.workspace.layout import Layout


class Added(Strict):
    """The added seeds. `searches` is how many had finished when the last was added."""

    format: Literal[1] = 1
    searches: int = 0
    seeds: tuple[str, ...] = ()


def load_added(layout: Layout) -> Added:
    if not (path := layout.added).exists():
        return Added()
    return parse(Added, parse_json(read_text(path, MAX_LINES_FILE_BYTES), path), path)


def save_added(layout: Layout, added: Added) -> None:
    write_atomically(layout.added, added.model_dump_json(indent=1) + "\n")
