"""The two clocks that the engine reads, in one place so that tests can replace both together."""

import asyncio
import time
from collections.abc import Callable
from typing import Any


class Clock:
    """Monotonic seconds for intervals, and Unix time for cron and for what people read."""

    def __init__(
        self, now: Callable[[], float] = time.monotonic, wall_ns: Callable[[], int] = time.time_ns
    ) -> None:
        self.now = now
        self.wall_ns = wall_ns

    def unix_time(self) -> float:
        return self.wall_ns() / 1e9

    def wall_offset(self) -> float:
        """What to add to a monotonic time to get Unix time."""
        return self.unix_time() - self.now()


class VirtualClock(Clock):
    """The clock of a loop that skips ahead when nothing is left to do."""

    def __init__(self, now: Callable[[], float], wall_ns: Callable[[], int]) -> None:
        super().__init__(now, wall_ns)
        self.holds: list[Callable[[], bool]] = []  # While one is true, time must not skip.
        self.mutexes: list[Any] = []  # Held while those are asked, and while it skips.


def clock_of(loop: asyncio.AbstractEventLoop) -> Clock:
    """The clock that agrees with this loop's timers."""
    if isinstance(clock := getattr(loop, "clock", None), VirtualClock):
        return clock
    if keeps_real_time(loop):
        return Clock()  # Not loop.time: uvloop's counts whole milliseconds.
    return Clock(lambda: loop.time())  # Looked up each time, since a test's patch comes off again.


def keeps_real_time(loop: asyncio.AbstractEventLoop) -> bool:
    """False if its `time` is overridden or patched, as by the tools that simulate time."""
    if not isinstance(loop, asyncio.BaseEventLoop):
        return True
    return getattr(loop.time, "__func__", None) is asyncio.BaseEventLoop.time
