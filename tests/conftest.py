import os
import subprocess
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import settings

from evolve.cli.app import main
from evolve.engine.outages import backoff
from evolve.experiments.setup import ExperimentSetup
from evolve.models import chat
from tests.support.outages import SimulatedClock
from tests.support.warm import run_module

settings.register_profile("evolve", derandomize=True, deadline=None, database=None)
settings.load_profile("evolve")


@pytest.fixture(autouse=True, scope="session")
def _no_real_credentials(tmp_path_factory):
    """No test may reach a hosted model with the developer's keys, or write in their home."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith("EVOLVE_"):
                patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A wait for an outage takes no time."""
    monkeypatch.setattr(backoff, "clock", clock := SimulatedClock())
    monkeypatch.setattr(chat, "FIRST_WAIT_SECONDS", 0)
    return clock


@pytest.fixture
def cli(capsys):
    """Run `evolve ARGUMENTS...` in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return subprocess.CompletedProcess(arguments, stop.value.code or 0, out, err)

    return run


@pytest.fixture
def spawn():
    """Run `evolve ARGUMENTS...` in a process of its own, with extra variables from `env`."""
    return partial(run_module, "evolve")


@pytest.fixture
def same_draws(monkeypatch):
    """The cases that a search draws follow from what is measured, and so from a server's port."""

    def setup(*given, **named):
        return replace(ExperimentSetup(*given, **named), panel_rng="0")

    monkeypatch.setattr("evolve.commands.run.ExperimentSetup", setup)
