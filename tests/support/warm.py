"""Child processes that fork from one warm parent, which has paid for the slow imports once."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["evolve.audit.oracle", "evolve.cli.running", "openai", __name__])
# Python reads these only as it starts.
_START_UP = ("LC_", "LANG", "PYTHON")


def run_module(module, *arguments, env=None, cwd=None):
    """As `python -m MODULE ARGUMENTS...` with no input, and with extra variables from `env`."""
    arguments, variables = [str(each) for each in arguments], os.environ | (env or {})
    if any(name.startswith(_START_UP) for name in env or ()):
        command = [sys.executable, "-m", module, *arguments]
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "encoding": "utf-8"}
        return subprocess.run(command, env=variables, cwd=cwd, timeout=600, check=False, **streams)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        given = (module, arguments, variables, cwd or Path.cwd(), outputs)
        child = _FORKS.Process(target=_become, args=given)
        child.start()
        child.join(600)
        child.kill()
        printed = (path.read_text(encoding="utf-8") for path in outputs)
        return subprocess.CompletedProcess(arguments, child.exitcode, *printed)


def _become(module, arguments, variables, cwd, outputs):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(cwd)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
