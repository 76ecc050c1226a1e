import asyncio
import os
import re

import pytest
from inspect_ai.tool import ToolError

from evolve.ask.file_tools import MAX_MATCHES, Folder
from evolve.ask.originals import Originals
from tests.support.agent import write_files

run = asyncio.run


@pytest.fixture
def folder(tmp_path):
    files = ["outside/private.txt", "work/program.md", "work/state/rubric.yaml", "work/.env"]
    write_files(tmp_path, dict.fromkeys([*files, "work/.evolve/held", "work/mine/p.yaml"], "kept"))
    root = write_files(tmp_path / "work", {"notes/a.txt": "one\nTwo bolts\nthree"})
    (root / "door").symlink_to(tmp_path / "outside")
    (root / "window").symlink_to(tmp_path / "outside/private.txt")
    (root / "dangling").symlink_to(tmp_path / "outside/new.txt")
    (root / "alias").symlink_to(root / "state")
    (root / "peek").symlink_to(root / ".evolve/held")
    (root / "state/policies").symlink_to(root / "mine")
    return Folder(root, [root / "program.md", root / "state"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.root.parent.rglob("*") if path.is_file()}


def test_read_list_search_and_write(folder):
    assert run(folder.read_file("notes/a.txt", start_line=2)) == "Two bolts\nthree"
    assert run(folder.list_files()).split() == ["alias/", "mine/", "notes/", "program.md", "state/"]
    assert run(folder.search_files("two BOLTS")) == "notes/a.txt:2: Two bolts"
    (folder.root / "notes/a.txt").chmod(0o750)
    run(folder.write_file(str(folder.root / "notes/a.txt"), "new"))
    assert run(folder.read_file("notes/../notes/a.txt")) == "new"
    assert (folder.root / "notes/a.txt").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    "path",
    [
        "../outside/private.txt",
        "..",
        "door",
        "door/private.txt",
        "window",
        "dangling",
        "peek",
        ".env",
    ],
)
def test_there_is_no_way_out(folder, path):
    before = contents(folder)
    for spelling in (path, str(folder.root / path)):
        for attempt in (
            folder.read_file(spelling),
            folder.list_files(spelling),
            folder.search_files("kept", spelling),
            folder.write_file(spelling, "changed"),
        ):
            with pytest.raises(ToolError, match=r"outside the folder|private\.$"):
                run(attempt)
    assert contents(folder) == before


def test_a_search_follows_no_link_out_and_finds_nothing_private(folder):
    found = [line.split(":")[0] for line in run(folder.search_files("kept")).splitlines()]
    assert found == ["program.md", "mine/p.yaml", "state/rubric.yaml"]


@pytest.mark.parametrize(
    "path",
    ["program.md", "Program.MD", "state/new/x", "alias/rubric.yaml", "mine/p.yaml", ".git/hooks/x"],
)
def test_the_contract_and_state_cannot_be_written(folder, path):
    before = contents(folder)
    with pytest.raises(ToolError, match="protected"):
        run(folder.write_file(path, "changed"))
    assert contents(folder) == before


def test_a_hard_link_is_not_written_through(folder):
    (folder.root / "twin").hardlink_to(folder.root / "program.md")
    run(folder.write_file("twin", "changed"))
    assert (folder.root / "program.md").read_text() == "kept"


def test_a_mistake_is_explained_to_the_model(folder):
    (folder.root / "binary").write_bytes(b"\xff\xfe")
    (folder.root / "loop").symlink_to(folder.root / "loop")
    os.mkfifo(folder.root / "pipe")
    for path in ("missing", "binary", "pipe", "loop", "notes", "a\0b", "x" * 5_000):
        with pytest.raises(ToolError):
            run(folder.read_file(path))
    for path, text in (("notes", ""), ("pipe", ""), ("notes/a.txt/b", ""), ("ok", "\ud800")):
        with pytest.raises(ToolError):
            run(folder.write_file(path, text))
    assert run(folder.search_files("bolts")).startswith("notes/a.txt")


def test_long_files_and_searches_come_in_pages(folder):
    text = "\n".join(f"line {number}" for number in range(5_000))
    run(folder.write_file("long.txt", text))
    read, offset = "", 0
    while offset is not None:
        page, _, more = run(folder.read_file("long.txt", offset=offset)).partition("\n[More")
        read, offset = read + page, int(re.search(r"offset=(\d+)", more)[1]) if more else None
    assert read == text
    assert len(run(folder.search_files("line")).splitlines()) == MAX_MATCHES + 1


@pytest.mark.parametrize("path", ["door/private.txt", "peek", "alias/rubric.yaml"])
def test_a_link_that_loops_hides_no_other_link(folder, path):
    (folder.root / "loop").symlink_to("loop")
    before = contents(folder)
    with pytest.raises(ToolError):
        run(folder.write_file(f"loop/../{path}", "changed"))
    assert contents(folder) == before


def test_every_env_file_is_private_but_an_example(folder):
    write_files(folder.root, dict.fromkeys([".env.local", ".envrc", ".env.example"], "KEY=1"))
    assert run(folder.search_files("KEY=")) == ".env.example:1: KEY=1"


def test_a_file_that_cannot_be_copied_is_not_overwritten(tmp_path):
    write_files(tmp_path, {"a.txt": "mine", "no-folder": ""})
    folder = Folder(tmp_path, originals=Originals(tmp_path / "no-folder", pytest.fail))
    with pytest.raises(ToolError):
        run(folder.write_file("a.txt", "changed"))
    assert (tmp_path / "a.txt").read_text() == "mine"
