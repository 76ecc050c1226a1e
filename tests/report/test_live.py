import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from evolve import Mutation
from evolve.commands.check import check_workspace
from tests.support.workspaces import command_workspace, idea

GOOD = idea("good").id


def arguments(root):
    return "-C", root, "run", "--approve", check_workspace(root)["contract"]


@pytest.fixture
def workspace(tmp_path):
    return command_workspace(tmp_path, budget={"rollouts": 120})


def test_plain_lines_tell_each_step_and_the_run_leaves_a_report(workspace, cli):
    out = cli(*arguments(workspace)).stdout
    steps = ("Start errors 50", f"Testing {GOOD}", f"Passed {GOOD}", "\nVerdict: confirmed")
    places = [out.index(step) for step in steps]
    assert places == sorted(places)
    assert re.search(r"\[\d+/120\] Progress .* proposed", out) and "\x1b" not in out
    assert out.endswith(f"Report: {workspace / 'report.html'}\n")
    assert "Rule good." in (workspace / "report.html").read_text(encoding="utf-8")


def test_a_run_is_finished_only_once_its_report_is_written(workspace, cli):
    (report := workspace / "report.html").mkdir()
    failed = cli(*arguments(workspace), "--json")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "cannot write the report" in failed.stderr
    report.rmdir()
    calls = (workspace / "calls.log").read_text()
    assert json.loads(cli(*arguments(workspace), "--json").stdout)["report"] == str(report)
    assert (workspace / "calls.log").read_text() == calls
    assert ">confirmed<" in report.read_text(encoding="utf-8")


def test_a_halt_leaves_a_report_and_a_refusal_to_start_does_not(tmp_path, cli):
    root = command_workspace(tmp_path, "crash")
    done = cli(*arguments(root))
    assert done.returncode == 1 and done.stdout.count("] No score") == 1
    assert "boom" in (root / "report.html").read_text(encoding="utf-8")
    (root / "report.html").unlink()
    assert cli(*arguments(root), "--seed", 5).returncode == 1
    assert not (root / "report.html").exists()


@pytest.mark.slow
def test_a_terminal_gets_a_panel_in_which_text_stays_text(tmp_path):
    hypothesis = "[/bold] [link=x]y \x1b]0;title\x07"
    queue = [Mutation(surface="prompt", section="good", value="Rule.", hypothesis=hypothesis)]
    # Slow enough for the panel to be drawn while the mutation is in the screen.
    root = command_workspace(tmp_path, queue=queue, audit={"concurrency": 1})
    agent = root / "agent.py"
    agent.write_text(
        agent.read_text() + "time.sleep(0.3 * ('good' in prompt and jobs[0]['seed'] == 's0'))\n"
    )
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 140))
    command = [sys.executable, "-m", "evolve", *map(str, arguments(root))]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "140", "LINES": "40"}
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    raw = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(1 << 16):
            raw += chunk
    assert process.wait() == 0, raw
    shown = re.sub(r"\x1b\[[\d;?]*\w", "", raw.decode())
    assert re.search(r"rollouts .* \d+ of 500", shown) and re.search(r"Passed +m", shown)
    assert r"[/bold] [link=x]y \x1b]0;title\x07" in shown and b"\x1b]" not in raw
    assert raw.rindex(b"\x1b[?25l") < raw.rindex(b"\x1b[?25h") < raw.index(b"Verdict: confirmed")
