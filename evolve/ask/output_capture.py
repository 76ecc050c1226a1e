"""Keeps what hooks print off the terminal. It would break `--json`, and may quote a held answer."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from tempfile import TemporaryFile

MOST_CHARS = 100_000


@contextmanager
def captured_output(keep: Callable[[str], None]) -> Iterator[None]:
    """Captures stdout and stderr, also of child processes, and gives the text to `keep`."""
    streams = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.flush()
    with TemporaryFile("a+", buffering=1, encoding="utf-8", errors="replace") as file:
        try:
            with ExitStack() as undo, redirect_stdout(file), redirect_stderr(file):
                for descriptor in (1, 2):
                    saved = os.dup(descriptor)
                    undo.callback(os.close, saved)
                    undo.callback(os.dup2, saved, descriptor)
                    os.dup2(file.fileno(), descriptor)
                for stream in streams:  # a logger may have kept one
                    undo.callback(stream.flush)
                yield
        finally:
            file.seek(0)
            if text := file.read(MOST_CHARS):
                keep(text)
