import pytest


@pytest.fixture(autouse=True)
def _beside_a_prompt(tmp_path, monkeypatch, same_draws):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompt.txt").write_text("Do the task.\n")
