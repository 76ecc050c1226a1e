"""Imports run one way, and in no circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each row may import only from the rows below it.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"ask", "study", "noise"},
    {"commands"},
    {"report", "audit"},
    {"experiments", "runtime"},
    {"engine", "search", "diagnosis"},
    {"proof"},
    {"mutators"},
    {"measuring"},
    {"store"},
    {"events"},
    {"workspace"},
    {"scoring"},
    {"datasets", "decide"},
    {"prompts"},
    {"policy", "agent"},
    {"models"},
    {"common"},
]
RANK = {name: rank for rank, row in enumerate(LAYERS) for name in row}
# The audit runs in a process of its own, and the runtime knows nothing of any search.
APART = {
    "report": {"runtime"},
    "audit": {
        "experiments",
        "engine",
        "mutators",
        "measuring",
        "store",
        "search",
        "proof",
        "events",
    },
    "runtime": {
        "engine",
        "mutators",
        "measuring",
        "store",
        "search",
        "proof",
        "events",
        "workspace",
    },
    "decide": {"policy"},
}


def imports_in(source, package):
    """Every module that is named: plainly, relatively, inside a function, or in a string."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
            case ast.Constant(value=str(text)) if text.startswith("evolve.") and " " not in text:
                yield text.rstrip(".")


def module_graph():
    paths = [p for p in (ROOT / "evolve").rglob("*.py") if "templates" not in p.parts]
    names = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in paths}

    def home(name):
        found = [each for each in (name, f"{name}.__init__") if each in names]
        return found[0] if found else home(name.rpartition(".")[0])

    graph = {}
    for name, path in names.items():
        named = imports_in(path.read_text(encoding="utf-8"), name.rpartition(".")[0])
        graph[name] = {home(each) for each in named if each.split(".")[0] == "evolve"} - {name}
    # This one is the command line of a child process, and no import.
    graph["evolve.measuring.auditors.workers"].remove("evolve.audit.__init__")
    graph["evolve.workspace.kinds.inspect_listing"].remove("evolve.audit.inspect_loading")
    return graph


def test_no_layer_imports_one_above_or_beside_it():
    wrong = [
        f"{name} imports {other}"
        for name, imported in module_graph().items()
        for other in imported
        if (layer := name.split(".")[1]) != (used := other.split(".")[1])
        if RANK[used] <= RANK[layer] or used in APART.get(layer, ())
    ]
    assert wrong == []


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(module_graph()).static_order())) > 100


@pytest.mark.parametrize(
    "source",
    [
        "import evolve.cli",
        "import os, evolve.cli.app as app",
        "from evolve import cli",
        "from evolve.cli import app",
        "from .. import cli",
        "from ..cli.app import main",
        "def late():\n    from evolve.cli import app",
        "if TYPE_CHECKING:\n    from evolve.cli import app",
        "import_module('evolve.cli.app')",
        "import_module(f'evolve.cli.{name}')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert any(name.startswith("evolve.cli") for name in imports_in(source, "evolve.engine"))
