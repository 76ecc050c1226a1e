"""Child processes that cannot outlive their timeout, the run, or this process."""

import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import IO, cast

from evolve.common.masking import Masker
from evolve.measuring.auditors import reaper

MAX_PRINTED_BYTES = 64_000_000
SHOWN_OUTPUT_CHARS = 1_500
# More is kept than is shown, so that a credential is masked before the cut and not split by it.
TAIL_BYTES = 20_000
# A child takes up to four, and the usual limit is 256 or 1,024.
OPEN_FILES = 10_000


class Child:
    """A process, and the end of what it printed. Its stdout and stderr never carry results."""

    def __init__(
        self, process: subprocess.Popen[bytes], mark: str, limit: float, masker: Masker
    ) -> None:
        self.process, self._mark, self._limit = process, mark, limit
        self.flooded, self._masker = False, masker
        self._tail = b""
        self._reader = threading.Thread(target=self._drain, daemon=True)
        self._reader.start()

    def output_tail(self) -> str:
        self._reader.join(timeout=1)
        return self._masker.text(self._tail.decode(errors="replace")).strip()[-SHOWN_OUTPUT_CHARS:]

    def clear_output(self) -> None:
        self._tail = b""

    def kill(self) -> None:
        reaper.kill_marked(self._mark)
        self.kill_group()

    def kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _drain(self) -> None:
        printed = 0
        with cast(IO[bytes], self.process.stdout) as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._tail, printed = (self._tail + chunk)[-TAIL_BYTES:], printed + len(chunk)
                if printed > self._limit:
                    self.flooded = True
                    self.kill()
                    return


def start_watchdog(mark: str, *litter: Path) -> subprocess.Popen[bytes]:
    """Start the process that kills marked children, on `communicate()` or when this one dies."""
    return subprocess.Popen(
        [sys.executable, "-P", reaper.__file__, mark, *litter],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


class Supervisor:
    """Starts child processes.

    A watchdog kills them all when this is closed, or this process dies.
    """

    def __init__(self, folder: Path, unset: Sequence[str], masker: Masker) -> None:
        self._masker = masker
        self._folder, self._mark, self._numbers = folder, token_hex(8), count()
        self._environment = {k: v for k, v in os.environ.items() if k not in unset}
        self._lock, self._closed = threading.Lock(), False
        self._watchdog = start_watchdog(self._mark)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < OPEN_FILES:
            most = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))

    def start(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        *,
        stdin: int = subprocess.DEVNULL,
        pass_fds: Sequence[int] = (),
        print_limit: float = MAX_PRINTED_BYTES,
    ) -> Child:
        mark = f"{self._mark}.{next(self._numbers)}."
        with self._lock:
            if self._closed:
                raise OSError("the run has stopped")
            process = subprocess.Popen(
                command,
                cwd=self._folder,
                env={**self._environment, "PYTHONUTF8": "1", **variables, reaper.MARK: mark},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        return Child(process, mark, print_limit, self._masker)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._watchdog.communicate()
