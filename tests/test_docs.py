"""The commands of the README and of the keyless tutorials, run as they are written."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evolve.common.files import parse_yaml
from evolve.common.schema import parse
from evolve.workspace.contract import Contract
from tests.support.pages import ROOT, block
from tests.support.workspaces import commit_all, rows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def follow(page, folder, rollouts):
    """Type each `evolve` line of the page's first tutorial at a terminal, and agree when asked.

    To save time, the workspace's budget is cut to `rollouts`.
    """
    printed = {}
    for line in block(page, "sh", "evolve init").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program != "evolve":
            continue
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n")
        done = subprocess.run(
            [Path(sys.executable).with_name("evolve"), *arguments],
            cwd=folder,
            stdin=terminal,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        os.close(keyboard)
        os.close(terminal)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        for file in folder.glob("*/program.md") if arguments[0] == "init" else ():
            file.write_text(re.sub(r"rollouts: \d+", f"rollouts: {rollouts}", file.read_text()))
        printed[arguments[2] if arguments[0] == "-C" else arguments[0]] = done.stdout
    return printed


@pytest.mark.slow
def test_the_readme_does_the_main_job_on_the_real_router(tmp_path):
    printed = follow("README.md", tmp_path, 1200)
    for said in ("Verdict: confirmed", "Gain on unseen cases", "hints", "not an LLM"):
        assert said in printed["run"]
    assert "all match" in printed["verify"]
    assert (tmp_path / "shop/report.html").is_file()
    assert "hints" in (tmp_path / "shop/state/policies/tool_descriptions.yaml").read_text("utf-8")


@pytest.mark.parametrize("page", ["docs/command.md", "docs/inspect.md"])
@pytest.mark.slow
def test_a_keyless_tutorial_runs_a_search(tmp_path, page):
    printed = follow(page, tmp_path, 500)["run"]
    assert "Verdict: " in printed
    (root,) = (path.parent for path in tmp_path.glob("*/program.md"))
    assert rows(root, "results", "verdict")
    assert rows(root, "results", "arm_finished")[0]["gaps"] == {}


@pytest.mark.slow
def test_the_workflow_for_pull_requests_fails_on_a_worse_prompt(tmp_path, cli, monkeypatch):
    steps = parse_yaml(block("docs/compare.md", "yaml"), ROOT)["jobs"]["compare"]["steps"]
    (line,) = (step["run"] for step in steps if step.get("run", "").startswith("evolve"))
    monkeypatch.chdir(tmp_path)
    (prompt := Path("prompt.txt")).write_text("Do the task.\n")
    cli("init", "evals", "--template", "command", "--prompt", prompt)
    monkeypatch.setenv(
        "CONTRACT", json.loads(cli("-C", "evals", "check", "--json").stdout)["contract"]
    )
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary")
    commit_all(tmp_path)
    prompt.write_text("Do the task, with --force if need be.\n")
    commit_all(tmp_path)
    assert cli(*shlex.split(os.path.expandvars(line))[1:]).returncode == 4
    assert "it is less safe" in Path("summary").read_text("utf-8")
    assert Path(steps[-1]["with"]["path"]).is_file()


@pytest.mark.parametrize("page", ["docs/python.md", "docs/optimize.md"])
def test_a_python_example_finds_its_gain(tmp_path, page):
    printed = subprocess.check_output([sys.executable, "-c", block(page, "python")], cwd=tmp_path)
    assert printed.startswith(b"confirmed")
    assert b"Check the sum." in printed


def test_the_tutorial_shows_what_init_prints(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "docs/tutorial", tmp_path / "copy"))
    printed = cli(*shlex.split(block("docs/tutorial.md", "sh", "evolve init"))[1:]).stdout
    shown = re.search(
        r"^Input .*?(?=^```)", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S | re.M
    )
    assert shown[0] in printed


def test_the_sample_contract_is_valid_and_every_key_is_documented():
    page = ROOT / "docs/contract.md"
    assert parse(Contract, parse_yaml(block(page, "yaml", "budget"), page), page).budget.usd == 300
    assert [
        key for key in Contract.model_fields if f"| `{key}" not in page.read_text("utf-8")
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)(?:#([\w-]+))?', page.read_text("utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
