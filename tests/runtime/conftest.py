import json

import pytest

from tests.support.agent import endless, write_ask_workspace
from tests.support.chat_server import ChatServer


@pytest.fixture
def chat(monkeypatch):
    """`chat.play(actor=[...], judge=[...])` gives each model its replies. The last repeats."""
    with ChatServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)

        def play(actor=("Done.",), judge=('{"passed": true}',)):
            replies = {"actor": endless(actor), "judge": endless(judge)}
            server.script = lambda request: next(replies[request.model])
            server.requests.clear()

        server.play = play
        play()
        yield server


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Writes a workspace, which is also the current folder."""
    root = tmp_path / "workspace"
    root.mkdir()
    monkeypatch.chdir(root)
    return lambda *arguments, **contract: write_ask_workspace(root, *arguments, **contract)


@pytest.fixture
def ask(cli, chat):
    def run(*options, task="Count the bolts."):
        done = cli("ask", task, "--json", *options)
        assert done.stdout, done.stderr
        done.json = json.loads(done.stdout)
        return done

    return run
