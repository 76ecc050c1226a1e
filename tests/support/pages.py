"""The code on a page of the manual, run as it is written."""

import json
import re
import shlex
from pathlib import Path

from evolve.commands.check import check_workspace

ROOT = Path(__file__).parents[2]


def block(page, language, containing=""):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return next(code for code in found if containing in code)


def init_and_run(cli, page, server, rollouts=500):
    """A how-to page's two commands, in the current folder. Gives the workspace and the result."""
    script = block(page, "sh").replace("http://localhost:11434", server.url if server else "")
    init, run = (shlex.split(line)[1:] for line in script.splitlines())
    made = cli(*init, *["--rollouts", rollouts] * bool(rollouts))
    assert made.returncode == 0, made.stderr
    root = Path(init[1])
    done = cli(*run, "--json", "--approve", check_workspace(root)["contract"])
    assert done.returncode == 0, done.stderr
    assert cli("-C", root, "verify").returncode == 0
    return root, json.loads(done.stdout)
