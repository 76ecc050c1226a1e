import html
import json
import re
import shutil
from pathlib import Path

import pytest

from evolve.common.errors import EvolveError
from tests.support.workspaces import Agent, idea, make_workspace, search

SAMPLES = Path(__file__).parents[1] / "fixtures" / "runs-v1"
# Only an earlier release applied a change before the holdout had seen it.
STORED = {"reverted": "overfit", "unchecked": "killed-in-holdout"}


def _breaks_in_the_test(agent, prompt, seed, scores):
    if seed.id.startswith("h"):
        raise RuntimeError("The server is down.")
    return scores


def _chatters_on_the_holdout(agent, prompt, seed, scores):
    if len(agent.calls) % 50 == 0:
        return None
    louder = 2 * ("good" in prompt and seed.id.startswith("h"))
    return scores | {"chatter": 10 + louder + agent.rng.random()}


def crumbs(agent, prompt, seed, scores):
    """Each `crumb...` takes 2 errors off, and `risky` is unsafe."""
    errors = scores["errors"] - 2 * sum(name.startswith("crumb") for name in prompt)
    return scores | {"errors": max(errors, 0), "harm": 90 * ("risky" in prompt)}


def _make_sets(kind, root):
    def fades_once_tested(agent, prompt, seed, scores):
        tested = '"trial_opened"' in (root / "state/results.jsonl").read_text()
        return scores if tested else crumbs(agent, prompt, seed, scores)

    make_workspace(root, budget={"rollouts": 500, "candidates": 13})
    ideas = [idea("risky"), *(idea(f"crumb{n}") for n in range(12))]
    search(root, *ideas, agent=Agent(twist=crumbs if kind == "sets" else fades_once_tested))


def _make(kind, root):
    if kind in STORED:
        shutil.copytree(SAMPLES / STORED[kind], root)
        return
    if kind in ("sets", "failed-set"):
        _make_sets(kind, root)
        return
    make_workspace(root, label="A simulated agent", budget={"rollouts": 500, "candidates": 6})
    ideas = [idea("good"), idea("bad"), idea("good")]
    if kind == "halted":
        with pytest.raises(EvolveError, match="The server is down"):
            search(root, *ideas, agent=Agent(twist=_breaks_in_the_test))
    elif kind == "unchanged":
        search(root, idea("bad"))
    elif kind == "all":
        search(root, *[idea("good")] * 8, arm="all")
    elif kind != "empty":
        assert search(root, *ideas, agent=Agent(twist=_chatters_on_the_holdout)).verdict == kind


@pytest.fixture(scope="session")
def _originals(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def searched(_originals, tmp_path):
    """A workspace after a search: confirmed, unchanged, reverted, unchecked, halted, all,
    empty, sets or failed-set.
    """

    def copy(kind):
        if not (_originals / kind).exists():
            _make(kind, _originals / kind)
        return shutil.copytree(_originals / kind, tmp_path / kind)

    return copy


@pytest.fixture
def data(cli):
    """What a command prints with `--json`."""

    def printed(root, *arguments):
        done = cli("-C", root, *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return printed


@pytest.fixture
def report(data):
    """A report's data, with its `page`, and under `shown` the text of each section by its id."""

    def written(root, *options):
        found = data(root, "report", *options)
        page = Path(found["report"]).read_text(encoding="utf-8")
        parts = re.findall(r'<(section|header)[^>]* id="(\w+)">(.*?)</\1>', page, re.DOTALL)
        plain = {name: html.unescape(re.sub("<[^>]+>", " ", body)) for _, name, body in parts}
        return found | {"page": page, "shown": {k: " ".join(v.split()) for k, v in plain.items()}}

    return written


@pytest.fixture
def views(data):
    """The last search as `report`, `status` and `log RUN` tell it."""

    def told(root):
        first = data(root, "report")
        return [first, data(root, "status"), data(root, "log", first["run"])]

    return told


def notices(told, kind):
    return [notice for notice in told["notices"] if notice["kind"] == kind]
