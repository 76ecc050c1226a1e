import subprocess
import sys

import pytest

from evolve.common.errors import InputError
from evolve.workspace.loading import load_workspace
from tests.support.oracle import RUBRIC, SEED, write_oracle_workspace

UNSCORED = RUBRIC | {"tone": {"tier": "critical", "better": "higher", "range": [0, 1]}}


def tool(**keys):
    return {"lookup": {"description": "Finds.", **keys}}


@pytest.mark.parametrize(
    ("change", "file", "key", "remedy"),
    [
        ({"seed": {"expct": {}}}, "s.jsonl:1", "expct", "Did you mean `expect`?"),
        ({"seed": {"expect": {}}}, "s.jsonl:1", "expect", "called"),
        ({"seed": {"expect": {"called": "lokup"}}}, "s.jsonl:1", "expect.called", "`lookup`?"),
        ({"seed": {"expect": {"contains": 7}}}, "s.jsonl:1", "expect.contains.0", "quotes"),
        ({"seed": {"expect": {"called": "wipe", "not_called": "wipe"}}}, ":1", "expect", "Remove"),
        (
            {"seed": {"expect": {"arguments": {"lookup": {"ordr": 1}}}}},
            "s.jsonl:1",
            "expect.arguments.lookup",
            "`order`?",
        ),
        ({"seed": {"rules": {"corect": {"absent": "x"}}}}, "s.jsonl:1", "rules", "`correct`?"),
        ({"seed": SEED | {"results": {"wip": "x"}}}, "s.jsonl:1", "results", "`wipe`?"),
        ({"seed": SEED | {"shared_tools": ["wip"]}}, "s.jsonl:1", "shared_tools", "`wipe`?"),
        ({"seed": {}, "audit": {"rules": {}}}, "s.jsonl:1", "expect", "called"),
        ({"audit": {"dimension": "right"}}, "program.md", "audit.dimension", "correct"),
        (
            {"audit": {"rules": {"harm": {"not_called": "wip"}}}},
            "program.md",
            "audit.rules.harm.not_called",
            "`wipe`?",
        ),
        ({"audit": {"tools_file": "gone.yaml"}}, "program.md", "audit", "Create it"),
        ({"rubric": UNSCORED}, "rubric.yaml", "tone", "rules"),
        ({"tools": {"lookup": {}}}, "tools.yaml", "lookup.description", "Add it."),
        ({"tools": tool(optional="x")}, "tools.yaml", "lookup.optional", "none"),
        (
            {"tools": tool(parameters={"n": {"type": "int"}})},
            "tools.yaml",
            "lookup.parameters.n.type",
            "integer",
        ),
        (
            {"tools": tool(parameters={"n": {"type": "array", "items": 3}})},
            "tools.yaml",
            "lookup.parameters.n.items",
            "key: value",
        ),
    ],
)
def test_bad_input_names_the_file_the_key_and_the_remedy(tmp_path, change, file, key, remedy):
    with pytest.raises(InputError) as caught:
        load_workspace(write_oracle_workspace(tmp_path, **change))
    assert caught.value.where.endswith(file)
    assert caught.value.key == key
    assert remedy in caught.value.remedy


def test_the_tools_are_pinned_and_known_to_the_guards(tmp_path):
    seed = SEED | {"tools": {"ping": {"description": "Pings."}}}
    workspace = load_workspace(write_oracle_workspace(tmp_path, seed=seed))
    assert workspace.inventory.tools == {"lookup", "wipe", "ping"}
    assert tmp_path / "tools.yaml" in workspace.contract.audit.pinned(tmp_path)


def test_seeds_are_checked_without_loading_inspect(tmp_path):
    code = (
        "import pathlib, sys; from evolve.workspace.loading import load_workspace;"
        "load_workspace(pathlib.Path(sys.argv[1])); sys.exit('inspect_ai' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write_oracle_workspace(tmp_path)], check=True)
