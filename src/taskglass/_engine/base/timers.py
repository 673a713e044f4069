"""Every deadline of the engine, in one heap, behind one timer of the event loop."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context
from heapq import heapify, heappop, heappush
from typing import Any, Final, TypeAlias, TypeVar

from taskglass._engine.base.clock import Clock
from taskglass._engine.base.loop import EventLoop
from taskglass._engine.base.timer import Timer
from taskglass._util.lock import Lock

ErrorHandler: TypeAlias = Callable[[Any, BaseException], None]  # The task or attempt, the error.
_Subject = TypeVar("_Subject")

EARLY: Final = 1e-6  # A loop's timer may fire this much before the float that we asked for.
_PER_TURN: Final = 250
_LONGEST_SLEEP: Final = 86_400.0
_SHORTEST_SLEEP: Final = 0.001  # uvloop rounds anything shorter down to a busy wait.


class Timers:
    """Calls `action(subject)` on the loop, under the lock, when its time comes."""

    def __init__(self, lock: Lock, loop: EventLoop, clock: Clock, on_error: ErrorHandler) -> None:
        self._lock = lock
        self._loop = loop
        self._clock = clock
        self._on_error = on_error
        self._heap: list[Timer] = []
        self._canceled = 0
        self._armed_for = math.inf
        self._alarm: asyncio.Handle | None = None
        self._last_asked = -math.inf
        self._last_given = -math.inf

    def set(self, when: float, action: Callable[[_Subject], object], subject: _Subject) -> Timer:
        """Set a timer, from any thread."""
        if when == self._last_asked:  # Keep equal times first come, first served.
            when = math.nextafter(self._last_given, math.inf)
        else:
            self._last_asked = when
        self._last_given = when
        timer = Timer(when)
        timer.action = action
        timer.subject = subject
        heappush(self._heap, timer)
        if when < self._armed_for:
            self._arm_soon()
        return timer

    def cancel(self, timer: Timer | None) -> None:
        """Cancel it unless it has fired. Canceled timers never fill more than half the heap."""
        if timer is None or timer.subject is None:
            return
        timer.subject = None
        self._canceled += 1
        if self._canceled > 64 and 2 * self._canceled > len(self._heap):
            self._heap = [live for live in self._heap if live.subject is not None]
            heapify(self._heap)
            self._canceled = 0

    def close(self) -> None:
        """Forget every timer."""
        self._heap = []
        self._arm_soon()

    def _arm_soon(self) -> None:
        # Never directly: a signal handler or finalizer may have interrupted the loop's own heap.
        self._armed_for = -math.inf
        self._loop.post(self._lock.run, self._arm)

    def _arm(self) -> None:
        loop = self._loop.raw
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm = None
        self._armed_for = math.inf
        if self._heap and not loop.is_closed():
            self._armed_for = float(self._heap[0])
            wait = min(self._armed_for - self._clock.now(), _LONGEST_SLEEP)
            if wait > 0 and not isinstance(loop, asyncio.BaseEventLoop):
                wait = max(wait, _SHORTEST_SLEEP)
            # A new context, or the loop's timer would keep some caller's variables alive.
            self._alarm = loop.call_later(wait, self._lock.run, self._fire, context=Context())

    def _fire(self) -> None:
        self._armed_for = -math.inf  # We arm once at the end, not for each timer that is set.
        try:
            now = self._clock.now() + EARLY
            for _ in range(_PER_TURN):
                if not self._heap or self._heap[0] > now:
                    break
                self._call(heappop(self._heap))
        finally:
            self._arm()

    def _call(self, timer: Timer) -> None:
        subject = timer.subject
        timer.subject = None
        if subject is None:
            self._canceled -= 1
            return
        try:
            timer.action(subject)
        except BaseException as error:
            self._on_error(subject, error)
