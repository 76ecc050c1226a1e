import json

import pytest

from tests.support.chat_server import ChatServer
from tests.support.jev_server import JevServer
from tests.support.studies import scripted, write_lines


@pytest.fixture
def chat(monkeypatch):
    with ChatServer(scripted) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def jev(monkeypatch):
    with JevServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def drawn():
    """Ask for this to have figures drawn, which takes longer than all else in a test."""


@pytest.fixture(autouse=True)
def _quick(request, monkeypatch):
    monkeypatch.setattr("evolve.study.runner.RETRY_SECONDS", 0)
    if "drawn" not in request.fixturenames:
        monkeypatch.setattr("evolve.study.report.plots.inline_figure", lambda *_: "figure")


@pytest.fixture
def study(cli, tmp_path, chat, jev):
    """Approve and run a study in `tmp_path`. The result's `figures` are what it printed."""

    def run(kind, *options):
        checked = cli("-C", tmp_path, "study", "check", "--json")
        assert checked.returncode == 0, checked.stderr
        digest = json.loads(checked.stdout)[kind]["hash"]
        done = cli("-C", tmp_path, "study", kind, "--approve", digest, "--json", *options)
        done.figures = json.loads(done.stdout or "null")
        return done

    return run


@pytest.fixture
def score(cli, tmp_path):
    def run(rows, *options):
        done = cli("study", "score", write_lines(tmp_path / "a.jsonl", rows), "--json", *options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
