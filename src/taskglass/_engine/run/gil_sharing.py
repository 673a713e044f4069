"""Lets other threads run beside an event loop that never sleeps.

Such a loop lets go of the GIL in each turn, too briefly for another thread to take it, and that
restarts the other thread's wait for a forced switch. On an idle core it can wait for many seconds.
"""

import asyncio
from contextvars import Context
from time import monotonic, thread_time

from taskglass._engine.base import EventLoop, keeps_real_time
from taskglass._util.gil import hand_over_gil, has_paused_since

_PAUSE_EVERY = 0.01
_BUSY_SHARE = 0.5  # Of the time that passed, spent on a processor.


class GilSharing:
    """Pauses a busy loop regularly. Its timer is the loop's own, as no thread could ask for it."""

    def __init__(self, loop: EventLoop, idle_interval: float) -> None:
        """Call this on the loop."""
        self._loop = loop
        self._idle_interval = max(idle_interval, _PAUSE_EVERY)
        self._timer: asyncio.TimerHandle | None = None
        self._look_in(self._idle_interval)

    def stop(self) -> None:
        """Call this with the lock held, on any thread."""
        self._loop.call_unlocked(self._cancel_timer)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _look_in(self, delay: float) -> None:
        loop = self._loop.raw
        if keeps_real_time(loop):  # Simulated time would skip from one look to the next for ever.
            clocks = monotonic(), thread_time()
            self._timer = loop.call_later(delay, self._look, *clocks, context=Context())

    def _look(self, since: float, cpu_since: float) -> None:
        busy = thread_time() - cpu_since > _BUSY_SHARE * (monotonic() - since)
        if busy and not has_paused_since(since):  # Several supervisors pause no more than one.
            hand_over_gil()
        self._look_in(_PAUSE_EVERY if busy else self._idle_interval)
