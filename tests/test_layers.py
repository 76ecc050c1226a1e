"""Imports run one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "evolve"
ABOVE_THE_LOOP = {"ask", "audit", "cli", "report", "study"}


def layers_imported_by(layer):
    trees = (
        ast.parse(path.read_text(encoding="utf-8")) for path in (PACKAGE / layer).rglob("*.py")
    )
    modules = {n.module for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    return {name.split(".")[1] for name in modules if name and name.startswith("evolve.")}


@pytest.mark.parametrize(
    ("layer", "forbidden"),
    [
        ("policy", {"decide", "runtime", "loop", *ABOVE_THE_LOOP}),
        ("decide", {"policy", "runtime", "loop", *ABOVE_THE_LOOP}),
        ("runtime", {"loop", *ABOVE_THE_LOOP}),
        ("loop", {"runtime", *ABOVE_THE_LOOP}),
        ("audit", ABOVE_THE_LOOP - {"audit"}),
        ("report", {"audit", "cli", "runtime"}),
    ],
)
def test_no_layer_imports_one_above_it(layer, forbidden):
    imported = layers_imported_by(layer)
    assert layer in imported
    assert imported & forbidden == set()
