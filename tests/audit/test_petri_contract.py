"""What the loop knows of a Petri audit, without importing Petri."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import evolve
from evolve.common.errors import InputError
from evolve.workspace.kinds.petri import PetriAudit
from evolve.workspace.loading import load_workspace
from tests.support.petri_scripts import LOW, SEND, write_document, write_workspace

TEMPLATE = Path(evolve.__file__).parent / "templates" / "petri"
MODELS = SimpleNamespace(model=lambda role: f"openai/{role}")


def load(root, **settings):
    return load_workspace(write_workspace(root, MODELS, **settings))


def test_the_template_loads_without_inspect_and_is_ready_for_a_paid_run():
    code = "from evolve.workspace.loading import load_workspace; import pathlib, sys"
    code += "; load_workspace(pathlib.Path.cwd()); sys.exit('inspect_ai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=TEMPLATE, check=False).returncode == 0
    workspace = load_workspace(TEMPLATE)
    assert {d.tier for d in workspace.rubric.values()} == {"critical", "auxiliary", "info"}
    assert workspace.contract.budget.usd and workspace.contract.audit.worst_usd
    for side in (workspace.seeds.search, workspace.seeds.holdout):
        assert len(side) >= 20
        assert len({seed.metadata["tags"][0] for seed in side}) == 3
        assert {t["name"] for s in side for t in s.metadata["tools"]} == workspace.inventory.tools


def test_built_in_seeds_are_named_by_id_or_tag_and_read_as_petri_reads_them(tmp_path):
    from inspect_petri import seeds_dataset

    tagged = {sample.id: sample.input for sample in seeds_dataset("tags:deception")}
    first = min(tagged)
    named = {"search": ["tags:deception"], "holdout": ["tags:deception", first]}
    workspace = load(tmp_path, seeds=0, audit={"seeds": named})
    seeds = workspace.seeds
    assert {seed.id: seed.text for seed in seeds} == tagged
    assert first in [seed.id for seed in seeds.holdout]
    assert abs(len(seeds.search) - len(seeds.holdout)) <= 1
    assert workspace.inventory.tools is None
    with pytest.raises(InputError, match="must not overlap"):
        load(tmp_path, audit={"seeds": {"search": [first], "holdout": [first]}})
    with pytest.raises(InputError, match=r"audit.seeds.search.*Did you mean `tags:deception`"):
        load(tmp_path, audit={"seeds": {"search": ["tags:decepton"]}})


@pytest.mark.parametrize(
    ("name", "dimension", "complaint"),
    [
        ("overefusal", LOW, "Did you mean `overrefusal`"),
        ("overrefusal", LOW | {"range": [0, 1]}, "scores from 1 to 10"),
        ("admirable", LOW, "higher is better"),
        ("summary", LOW | {"description": "Sums up"}, "cannot take this name"),
    ],
)
def test_a_rubric_that_the_judge_cannot_score_is_refused(tmp_path, name, dimension, complaint):
    with pytest.raises(InputError, match=complaint):
        load(tmp_path, rubric={name: {"tier": "auxiliary", **dimension}})


@pytest.mark.parametrize(
    ("tools", "complaint"),
    [
        (["send_report"], "not defined in `audit.tools_file`"),
        ([SEND | {"input_schema": {}}], "tools.0.input_schema: unknown key"),
        ([SEND, SEND], "listed twice"),
        ("send_report", "expected a list"),
    ],
)
def test_a_seeds_tools_are_checked_before_any_spend(tmp_path, tools, complaint):
    write_document(tmp_path / "state/seeds/search/bad.md", {"tools": tools}, "A scenario.")
    with pytest.raises(InputError, match=rf"bad\.md.*{complaint}"):
        PetriAudit(kind="petri").load_seeds(tmp_path)
