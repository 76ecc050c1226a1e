import shutil

import pytest

from evolve.errors import EvolveError
from tests.support.workspaces import Agent, idea, make_workspace, search


def _breaks_after_a_keep(agent, prompt, seed, scores):
    if seed.id.startswith("h"):
        raise RuntimeError("The server is down.")
    return scores


def _harms_the_holdout(agent, prompt, seed, scores):
    return scores | {"errors": 90} if "good" in prompt and seed.id.startswith("h") else scores


def _chatters_on_the_holdout(agent, prompt, seed, scores):
    if len(agent.calls) % 50 == 0:
        return None
    louder = 20 * ("good" in prompt and seed.id.startswith("h"))
    return scores | {"chatter": 10 + louder + agent.rng.random()}


def _make(kind, root):
    make_workspace(root, label="A simulated agent", budget={"rollouts": 500, "candidates": 6})
    ideas = [idea("good"), idea("bad"), idea("good")]
    if kind == "halted":
        with pytest.raises(EvolveError, match="The server is down"):
            search(root, *ideas, agent=Agent(twist=_breaks_after_a_keep))
    elif kind == "unchanged":
        search(root, idea("bad"))
    elif kind == "all":
        search(root, *[idea("good")] * 8, arm="all")
    elif kind != "empty":
        twist = _harms_the_holdout if kind == "reverted" else _chatters_on_the_holdout
        assert search(root, *ideas, agent=Agent(twist=twist)).verdict == kind


@pytest.fixture(scope="session")
def _originals(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def searched(_originals, tmp_path):
    """A workspace after a search: confirmed, unchanged, reverted, halted, all or empty."""

    def copy(kind):
        if not (_originals / kind).exists():
            _make(kind, _originals / kind)
        return shutil.copytree(_originals / kind, tmp_path / kind)

    return copy
