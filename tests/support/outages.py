"""A simulated provider that can be down, and a clock on which waiting takes no time."""

import random
import threading

from evolve.engine.outages import backoff


class SimulatedClock:
    def __init__(self):
        self.seconds = 0.0

    def now(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds


class Provider:
    """Wraps a function. From when `starts` is first true, a `share` of calls fail for `seconds`.

    `calls` and `failed` are its own bill. Each call takes `pace` seconds of the simulated clock.
    """

    def __init__(
        self, function, starts, seconds=600, share=1.0, error="HTTP 503", pace=0.2, seed=0
    ):
        self.function, self.starts, self.seconds, self.share = function, starts, seconds, share
        self.error, self.pace, self.rng = error, pace, random.Random(seed)
        self.began, self.calls, self.failed, self.lock = None, 0, 0, threading.Lock()

    def __call__(self, *given):
        with self.lock:
            self.calls += 1
            backoff.clock.sleep(self.pace)
            if self.began is None and self.starts(self):
                self.began = backoff.clock.now()
            down = self.began is not None and backoff.clock.now() < self.began + self.seconds
            if not (down and self.rng.random() < self.share):
                return self.function(*given)
            self.failed += 1
        if self.error:
            raise RuntimeError(self.error)
        return None
