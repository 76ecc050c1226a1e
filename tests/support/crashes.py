"""Kills a run, in this process, at a chosen write."""

import os
from contextlib import contextmanager
from unittest.mock import patch


class Killed(BaseException):
    """Nothing in evolve handles this, so nothing more is written, as after a SIGKILL."""


@contextmanager
def killed_at(write, torn=False):
    """Stop before the nth append or file replacement, or with `torn` halfway through it.

    Yields the list of writes so far. A row's spare copy is not counted.
    """
    writes = []

    def guarded(real):
        def call(target, data, *more, **options):
            if isinstance(data, bytes) and writes[-1:] == [data]:
                return real(target, data)
            writes.append(data)
            if len(writes) == write:
                if torn and isinstance(data, bytes):
                    real(target, data[: len(data) // 2])
                raise Killed
            return real(target, data, *more, **options)

        return call

    with patch("os.write", guarded(os.write)), patch("os.replace", guarded(os.replace)):
        try:
            yield writes
        except Killed:
            return
