import shutil
from pathlib import Path

import pytest

from evolve.audit.inspect_loading import list_here
from evolve.diagnosis.catalogue import catalogue_of
from evolve.store.present import present_workspace
from evolve.workspace.kinds import inspect_listing
from evolve.workspace.layout import Layout
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatServer
from tests.support.inspect_tasks import write_task_workspace


@pytest.mark.slow
def test_an_inspect_sample_is_labelled_by_its_target_and_no_view_loads_a_task(
    tmp_path, monkeypatch
):
    shutil.copytree(
        Path(__file__).parents[1] / "fixtures/inspect_tasks", tmp_path, dirs_exist_ok=True
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inspect_listing, "_ask_child", lambda root, *task: list_here(*task))
    with ChatServer(lambda request: "4") as server:
        root = write_task_workspace(tmp_path, server, "tasks.py@with_tools")
    assert present_workspace(Layout(root)) is None
    load_workspace(root)
    assert ["4"] in catalogue_of(present_workspace(Layout(root))).labels.values()
