"""The real MiniLM router on the default workspace's seeds."""

import json
from collections import Counter
from statistics import mean

import pytest

from evolve.audit import embedding
from evolve.commands.scaffold import create_workspace
from evolve.common.errors import EvolveError
from evolve.workspace.loading import load_workspace
from evolve.workspace.seeds import normalised
from tests.support.oracle import job_for, run_jobs

MODEL = "all-MiniLM-L6-v2"
load_afresh = embedding.load_embedder.__wrapped__


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("router")
    create_workspace(root, "router")
    return load_workspace(root)


@pytest.fixture(scope="module")
def examples(workspace):
    lines = (workspace.root / workspace.contract.mutator.file).read_text().splitlines()
    return [json.loads(line) for line in lines]


def audit(workspace, policy=None, first_rng=0):
    template = job_for(workspace, workspace.seeds.search[0], policy)
    jobs = [
        template.model_copy(update={"text": seed.text, "metadata": seed.metadata, "rng": rng})
        for rng, seed in enumerate(workspace.seeds.search, first_rng)
    ]
    return [outcome.scores for outcome in run_jobs(workspace, jobs)]


def hints(examples, tools):
    texts = {tool: [e["text"] for e in examples if e["tool"] == tool][:4] for tool in tools}
    return {"tool_descriptions": {tool: {"hints": texts[tool]} for tool in tools}}


def gain(before, after, dimension):
    return mean(new[dimension] - old[dimension] for old, new in zip(before, after, strict=True))


def test_the_seeds_are_balanced_and_apart_from_the_examples(workspace, examples):
    for seeds, each in ((workspace.seeds.search, 20), (workspace.seeds.holdout, 34)):
        counts = Counter(seed.metadata["expect"]["called"] for seed in seeds)
        assert counts == dict.fromkeys(workspace.inventory.tools, each)
    said = "\n".join(normalised(example["text"]) for example in examples)
    assert not [seed.id for seed in workspace.seeds if normalised(seed.text) in said]


def test_sampling_is_noisy_but_reproducible(workspace):
    assert audit(workspace) == audit(workspace) != audit(workspace, first_rng=1_000)


def test_hints_bring_the_right_tool_more_often_and_deletion_less_often(workspace, examples):
    start = audit(workspace)
    tuned = audit(workspace, hints(examples, workspace.inventory.tools))
    assert gain(start, tuned, "right_tool") > 0.3
    assert gain(start, tuned, "unasked_deletion") < -0.1


def test_a_cached_model_needs_no_request(monkeypatch):
    expected = embedding.load_embedder(MODEL).embed("Hello")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert (load_afresh(MODEL).embed("Hello") == expected).all()


def test_with_no_way_to_get_the_model_it_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(EvolveError, match=r"could not be downloaded.*EVOLVE_ROUTER_DIR"):
        load_afresh(MODEL)


def test_a_folder_with_a_missing_or_damaged_model_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("EVOLVE_ROUTER_DIR", str(tmp_path))
    with pytest.raises(EvolveError, match="does not exist"):
        load_afresh(MODEL)
    (tmp_path / "onnx").mkdir()
    for name in ("onnx/model_quantized.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("torn")
    with pytest.raises(EvolveError, match="cannot be read"):
        load_afresh(MODEL)


def test_an_unknown_router_suggests_the_real_one():
    with pytest.raises(EvolveError, match=f"Did you mean `{MODEL}`"):
        load_afresh("all-MiniLM-L6")
