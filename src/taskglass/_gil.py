"""Lets other threads run beside an event loop that never sleeps.

Such a loop lets go of the GIL in each turn, too briefly for another thread to take it, and that
restarts the other thread's wait for a forced switch. On an idle core it can wait for many seconds.
"""

import asyncio
import threading
import time
from contextvars import Context

_PAUSE = 0.0001
_PAUSE_EVERY = 0.01
_BUSY_SHARE = 0.5  # Of the time that passed, spent on a processor.

_last_pause = threading.local()  # So that several supervisors on one loop pause no more than one.


def hand_over_gil() -> None:
    """Pause for long enough that a waiting thread wakes and takes it."""
    _last_pause.at = time.monotonic()
    time.sleep(_PAUSE)


class GilSharing:
    """Pauses a busy loop regularly. Its timer is the loop's own, as no thread could ask for it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, idle_interval: float) -> None:
        self._loop, self._idle_interval = loop, max(idle_interval, _PAUSE_EVERY)
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Call this on the loop."""
        self._look_in(self._idle_interval)

    def stop(self) -> None:
        """Call this on the loop."""
        if self._timer is not None:
            self._timer.cancel()

    def _look_in(self, delay: float) -> None:
        clocks = time.monotonic(), time.thread_time()
        self._timer = self._loop.call_later(delay, self._look, *clocks, context=Context())

    def _look(self, since: float, cpu_since: float) -> None:
        now = time.monotonic()
        busy = time.thread_time() - cpu_since > _BUSY_SHARE * (now - since)
        if busy and getattr(_last_pause, "at", 0.0) <= since:
            hand_over_gil()
        self._look_in(_PAUSE_EVERY if busy else self._idle_interval)
