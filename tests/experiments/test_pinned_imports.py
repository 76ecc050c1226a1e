"""The code that a command's script imports is part of what is measured."""

import pytest

from evolve.workspace.loading import load_workspace
from tests.support.agent import write_files
from tests.support.workspaces import make_workspace

PYTHON = {
    "app/main.py": "import helper, json\nraise SystemExit('ran')",
    "app/helper.py": "def f():\n    from lib import tools",
    "lib/__init__.py": "",
    "lib/tools.py": "from .deep import x\nfrom ..... import nothing",
    "lib/deep.py": "from . import tools, broken",
    "lib/broken.py": "def (",
}
MODULE = {"app/__main__.py": "import top", "app/__init__.py": "from . import a", "app/a.py": ""}
NODE = {
    "app/main.mjs": "import {a} from './a.js'; import fs from 'fs'",
    "app/a.ts": 'const lib = require("../lib")',
    "lib/index.js": "await import('../app/main.mjs')",
}


def workspace(root, files, run, **audit):
    make_workspace(root, audit={"kind": "command", "run": run.split(), **audit})
    return write_files(root, files)


@pytest.mark.parametrize(
    ("run", "files"),
    [
        ("python app/main.py", PYTHON),
        ("python -m app", MODULE | {"top.py": ""}),
        ("node app/main.mjs", NODE),
    ],
)
def test_editing_an_imported_file_changes_both_hashes(tmp_path, run, files):
    def hashes():
        loaded = load_workspace(tmp_path)
        return {loaded.epoch, loaded.hash}

    workspace(tmp_path, files, run)
    for name, text in files.items():
        before = hashes()
        write_files(tmp_path, {name: f"{text}\nedited = 1", "lib/unused.py": name})
        assert before.isdisjoint(hashes()), name
    before = hashes()
    write_files(tmp_path, {"lib/unused.py": "edited = 1"})
    assert hashes() == before


@pytest.mark.parametrize(
    ("run", "files", "pins", "pinned"),
    [
        ("python a.py", {"a.py": "import os, evolve.agent", "b.py": ""}, [], "a.py"),
        ("python -m p.a", {"p/a.py": "import os", "p/__init__.py": ""}, [], "p/a.py"),
        ("node a.js", {"a.js": "require('../outside.js')", "../outside.js": ""}, [], "a.js"),
        ("python app/main.py", PYTHON, ["lib", "app/helper.py"], "lib app/helper.py app/main.py"),
    ],
)
def test_nothing_is_added_where_no_local_import_is_unpinned(tmp_path, run, files, pins, pinned):
    loaded = load_workspace(workspace(tmp_path / "w", files, run, pins=pins))
    assert loaded.pinned == [loaded.root / name for name in pinned.split()]
