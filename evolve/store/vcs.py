"""Git: where it stands, how it merges the ledger, and commits of evolve's own files alone."""

import os
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import TYPE_CHECKING, NamedTuple

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import visible_files
from evolve.policy import SURFACES
from evolve.policy.store import surface_file
from evolve.workspace.layout import Layout

if TYPE_CHECKING:
    from git import Repo

MERGE_RULES = """\
# Each branch only adds rows to the ledger, so a merge keeps those of both.
/baseline.jsonl merge=union linguist-generated
/mutations.jsonl merge=union linguist-generated
/results.jsonl merge=union linguist-generated
/rollouts/*.jsonl merge=union linguist-generated
"""
_IN_PROGRESS = ("index.lock", "rebase-merge", "rebase-apply", "MERGE_HEAD", "MERGE_AUTOSTASH")
_UNTRACKED = "??"


class Position(NamedTuple):
    """Git's state. `stash` is the newest one, and `busy` means that git is changing files."""

    branch: str
    stash: str
    busy: bool


def position(root: Path) -> Position | None:
    with suppress(EvolveError, ValueError), open_repository(root) as repository:
        git, folder = repository.git, Path(repository.git_dir)
        return Position(
            git.symbolic_ref("--quiet", "HEAD", with_exceptions=False),
            git.rev_parse("--verify", "--quiet", "refs/stash", with_exceptions=False),
            any((folder / name).exists() for name in _IN_PROGRESS),
        )
    return None


def holds(root: Path, pattern: Path) -> bool | None:
    """Whether any branch or stash has a file that matches. None if git cannot say."""
    with suppress(EvolveError, ValueError), open_repository(root) as repository:
        asked = ("--all", "--full-history", "--max-count=1", "--", pattern)
        return bool(repository.git.rev_list(*asked, with_exceptions=False))
    return None


def ask_for_union_merges(layout: Layout) -> None:
    """A file of the user's own is left as it is."""
    with suppress(OSError):
        if not (path := layout.merge_rules).exists() or not path.stat().st_size:
            path.write_text(MERGE_RULES, encoding="utf-8")


def open_repository(root: Path) -> "Repo":
    if not _in_a_repository(root):
        raise InputError(root, "this workspace is in no git repository", "Run `git init` first.")
    try:
        import git
    except ImportError:
        raise EvolveError("git is not installed. Install it to commit.") from None
    try:
        return git.Repo(root, search_parent_directories=True)
    except git.GitError as error:
        raise EvolveError(f"{root}: git cannot open this repository: {error}") from None


def head_commit(root: Path) -> str | None:
    with suppress(EvolveError, ValueError), open_repository(root) as repository:
        return _head(repository)
    return None


def _head(repository: "Repo") -> str | None:
    """Asked of git itself, since GitPython reads no SHA-256 repository. None before any commit."""
    return repository.git.rev_parse("--verify", "--quiet", "HEAD", with_exceptions=False) or None


def commit_state(layout: Layout, message: str) -> str | None:
    """The new commit, or None if nothing changed. Other changes, staged or not, stay put."""
    with open_repository(layout.root) as repository:
        from git import GitCommandError

        git = repository.git
        git.update_environment(GIT_LITERAL_PATHSPECS="1")
        new: list[str] = []
        try:
            changes = _changed_records(repository, layout) | _changed_inputs(repository, layout)
            if not changes:
                return None
            if new := [name for name, state in changes.items() if state == _UNTRACKED]:
                git.add("--intent-to-add", "--", *new)
            git.commit("--only", "--message", message, "--", *changes)
        except GitCommandError as error:
            if new:
                git.rm("--cached", "--ignore-unmatch", "--force", "--", *new)
            said = " ".join(str(error.stderr or error.stdout).split())
            raise EvolveError(
                f"git refused the commit, and the files are as they were. {said}"
            ) from None
        return _head(repository)


def _changed_records(repository: "Repo", layout: Layout) -> dict[str, str]:
    policy = [surface_file(layout.policies, surface) for surface in SURFACES]
    beside = [path for path in (*layout.sources, layout.merge_rules) if path.exists()]
    return dict(_status(repository, [*policy, *layout.ledger_files(), *beside]))


def _changed_inputs(repository: "Repo", layout: Layout) -> dict[str, str]:
    """The settings, rubric and cases. One that the user has staged is for their own commit."""
    files = [layout.program, layout.rubric, layout.added]
    changes = _status(repository, [*files, layout.seeds])
    staged = {name for name, state in changes if state[0] not in " ?"}
    # Not what an editor leaves among the cases.
    read = {path.resolve() for path in (*files, *visible_files(layout.seeds))}
    top = Path(repository.working_dir)
    return {
        name: state
        for name, state in changes
        if name not in staged and (state != _UNTRACKED or (top / name).resolve() in read)
    }


def _status(repository: "Repo", paths: list[Path]) -> list[tuple[str, str]]:
    """Each changed file that git does not ignore, with its letters for the index and the tree."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
    lines = repository.git.status(*options, "--", *paths).split("\0")
    return [(line[3:], line[:2]) for line in lines if line]


def files_at(root: Path, revision: str, paths: list[Path]) -> dict[Path, bytes] | None:
    """Those that a revision has, by their full paths. None if there is no such revision.

    A relative path is from the top of the repository, as in git, or else from here.
    """
    if not revision or not _in_a_repository(root):
        return None
    with open_repository(root) as repository:
        git, top, found = repository.git, Path(repository.working_dir).resolve(), {}
        asked = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if not (commit := git.rev_parse(*asked, with_exceptions=False)):
            return None
        for path in paths:
            # Git follows links as that revision has them. Today's may lead into the repository.
            places = map(Path, map(os.path.normpath, (top / path, path.absolute(), path.resolve())))
            for full in (place for place in dict.fromkeys(places) if place.is_relative_to(top)):
                name = f"{commit}:{full.relative_to(top).as_posix()}"
                if (content := _content(repository, name)) is not None:
                    found[full] = content
                    break
        return found


def _content(repository: "Repo", name: str) -> bytes | None:
    asked = repository.git.cat_file("--batch", "--follow-symlinks", as_process=True, istream=PIPE)
    header, _, content = asked.communicate(os.fsencode(f"{name}\n"))[0].partition(b"\n")
    return bytes(content[:-1]) if header.split()[1:2] == [b"blob"] else None


def _in_a_repository(root: Path) -> bool:
    return any((folder / ".git").exists() for folder in (root, *root.parents))
