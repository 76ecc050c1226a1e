"""Ctrl-C ends a study's calls before its engines close."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from evolve.study.runner import _open_engines


def test_a_job_that_was_written_off_sends_nothing_more():
    began, closing, sent = threading.Event(), asyncio.Event(), []

    async def worker(job):
        began.set()
        await closing.wait()
        sent.append(job)

    @asynccontextmanager
    async def engines(plan):
        try:
            yield worker
        finally:
            await asyncio.sleep(0.05)
            closing.set()
            await asyncio.sleep(0.05)

    plan = SimpleNamespace(open=engines)
    with (
        ThreadPoolExecutor() as pool,
        pytest.raises(KeyboardInterrupt),
        _open_engines(plan) as do_job,
    ):
        pool.submit(do_job, 0, 0)
        assert began.wait(10)
        threading.Event().wait(0.05)
        raise KeyboardInterrupt
    assert sent == []
