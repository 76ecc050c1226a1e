"""Ends every process that carries a run's mark. As a script, it does so when its stdin closes,
and then removes the folders that follow the mark among its arguments.

The mark is an environment variable, so it also finds processes that left their group.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil

MARK = "EVOLVE_PROCESS_TREE"


def kill_marked(mark: str) -> None:
    """Kill all whose mark starts with this one, and their descendants, until none is left."""
    while found := [process for process in psutil.process_iter() if _marked(process, mark)]:
        for process in found:
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                family = [process, *process.children(recursive=True)]
                if os.getpgid(process.pid) == process.pid:
                    os.killpg(process.pid, signal.SIGKILL)
                for member in family:
                    with suppress(psutil.Error):
                        member.kill()


def _marked(process: psutil.Process, mark: str) -> bool:
    try:
        mine = process.uids().real == os.getuid()
        return mine and process.environ().get(MARK, "").startswith(mark)
    except (psutil.Error, OSError):
        return False


if __name__ == "__main__":
    # Ray kills the children of a process that it ends, so this one stops being a child.
    if os.fork():
        os._exit(0)
    sys.stdin.buffer.read()
    kill_marked(sys.argv[1])
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
