"""The bodies that both sides run, and the stopwatch. Every body counts its calls."""

import asyncio
import gc
import time
from contextlib import contextmanager


def run(coroutine, loop_factory):
    """Run it on a fresh loop, with no garbage left from the last run."""
    gc.collect()
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        return runner.run(coroutine)


class Work:
    """One side's run of `size` tasks. The harness checks `calls` afterwards."""

    def __init__(self, size, body):
        self.size = size
        self.calls = 0
        self.fails = body == "fail"
        self.seconds = None
        self.loop_seconds = None
        self.seconds_since_added = None
        self._added = None
        self.body = self._make(body)

    def _make(self, body):
        failed = set()

        async def returns():
            self.calls += 1

        async def awaits():
            await asyncio.sleep(0)
            self.calls += 1

        async def fail():
            self.calls += 1
            raise ValueError(f"refused {self.calls}")  # Each differs, since masking caches.

        async def succeeds(key):
            self.calls += 1

        async def succeeds_later(key):
            await asyncio.sleep(0)
            self.calls += 1

        async def fails_once(key):
            if key not in failed:
                failed.add(key)
                raise ValueError(f"refused {key}")
            self.calls += 1

        def plain():
            self.calls += 1  # No thread switch falls inside this statement on CPython 3.10+.

        def sleeps():
            time.sleep(0)
            self.calls += 1

        def plain_fail():
            self.calls += 1
            raise ValueError(f"refused {self.calls}")

        return locals()[body]

    def batches(self, length):
        """The tasks' numbers, in ranges of this length. The last may be shorter."""
        numbers = range(self.size)
        return (numbers[start : start + length] for start in numbers[::length])

    def note_added(self):
        """All the tasks have been added."""
        self._added = time.process_time()

    @contextmanager
    def timed(self):
        """Measures processor time: of the process, and of the loop's thread."""
        began = time.process_time()
        began_on_loop = time.thread_time()
        yield
        self.seconds = time.process_time() - began
        self.seconds_since_added = self.seconds - ((self._added or began) - began)
        self.loop_seconds = time.thread_time() - began_on_loop
