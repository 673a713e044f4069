"""An event loop whose timers and wall clock skip ahead together whenever it has nothing to do.

looptime does not fit: it has no wall clock, and cannot see the supervisor's threads.
"""

from __future__ import annotations

import asyncio
import selectors
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias, TypeVar

from taskglass._engine.base import VirtualClock
from taskglass._model.asyncio_internals import set_clock_resolution
from taskglass._model.declare.checks import wrong
from taskglass._model.errors import ConfigError
from taskglass.testing._foreign_threads import ForeignThreads

_R = TypeVar("_R")
_Ready: TypeAlias = list[tuple[selectors.SelectorKey, int]]

_START = datetime(2030, 1, 1, tzinfo=UTC)
_THREAD_POLL = 0.001
_THREAD_PATIENCE = 0.05  # Real seconds for which a thread at work stops the clock.


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self, clock: VirtualClock, others_at_work: Callable[[], bool]) -> None:
        super().__init__()
        self.now = 0.0
        self._clock = clock
        self._others_at_work = others_at_work
        self._waited = 0.0

    def select(self, timeout: float | None = None) -> _Ready:
        if not timeout:
            return super().select(timeout)
        # Asked first: a thread that is done has by then written to the socket that wakes us.
        if not self._others_at_work() and (ready := self._skip(timeout)) is not None:
            return ready
        began = time.monotonic()
        ready = super().select(min(timeout, _THREAD_POLL))
        spent = time.monotonic() - began
        self._waited += spent
        if self._waited > _THREAD_PATIENCE:  # It may be hung, and its timeout must still come.
            self.now += min(spent, timeout)
        return ready

    def _skip(self, seconds: float) -> _Ready | None:
        """`None` if a supervisor's thread is at work. With events to handle, no time passes."""
        with ExitStack() as locked:  # Or an attempt could begin between the question and the skip.
            for mutex in tuple(self._clock.mutexes):
                locked.enter_context(mutex)
            if any(hold() for hold in tuple(self._clock.holds)):
                return None
            self._waited = 0.0
            if not (ready := super().select(0)):
                self.now += seconds
            return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop in virtual time, whose wall clock begins at `start`.

    While a thread is at work for the loop, time does not skip: it stands still for 50 ms and then
    passes at its real speed. Sockets and subprocesses are not waited for.
    """

    def __init__(self, start: datetime = _START) -> None:
        if not isinstance(start, datetime) or start.utcoffset() is None:
            raise wrong("start", start, "an aware datetime")
        self._epoch_ns = round(start.timestamp() * 1e6) * 1_000
        self._in_executor = 0
        self._foreign_threads = ForeignThreads(self)
        self.clock = VirtualClock(self.time, lambda: self._epoch_ns + round(self.time() * 1e9))
        self._skipping = _SkippingSelector(self.clock, self._others_at_work)
        super().__init__(self._skipping)
        set_clock_resolution(self, 1e-7)  # A nanosecond is lost in the float of a virtual year.

    def time(self) -> float:
        """Virtual seconds since the loop was made."""
        return self._skipping.now

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., _R], *args: Any
    ) -> asyncio.Future[_R]:
        """As usual, but time does not skip until the call has returned."""
        future = super().run_in_executor(executor, func, *args)
        self._in_executor += 1
        future.add_done_callback(self._left_executor)
        return future

    async def shutdown_default_executor(self, *args: Any, **kwargs: Any) -> None:
        """As usual, but time does not skip to the deadline that Python 3.12 and later give it."""
        self._in_executor += 1
        try:
            await super().shutdown_default_executor(*args, **kwargs)
        finally:
            self._in_executor -= 1

    def _left_executor(self, _future: object) -> None:
        self._in_executor -= 1

    def _others_at_work(self) -> bool:
        return bool(self._in_executor) or self._foreign_threads.at_work()


def run(main: Coroutine[Any, Any, _R], *, start: datetime = _START) -> _R:
    """Like `asyncio.run`, on a `VirtualLoop` whose wall clock begins at `start`."""
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(start)) as runner:
        return runner.run(main)


def _running_loop() -> VirtualLoop:
    if not isinstance(loop := asyncio.get_running_loop(), VirtualLoop):
        raise ConfigError("This needs virtual time. Run the test with taskglass.testing.run(...).")
    return loop


def wall_clock() -> datetime:
    """The virtual date and time, in UTC. `datetime.now()` still tells the real one."""
    return datetime.fromtimestamp(_running_loop().clock.unix_time(), UTC)


def step_wall_clock(by: float | timedelta) -> None:
    """Set the wall clock forward or back and leave the timers alone, as NTP or a suspend does."""
    seconds = by.total_seconds() if isinstance(by, timedelta) else by
    _running_loop()._epoch_ns += round(seconds * 1e9)
