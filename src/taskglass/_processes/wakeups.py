"""In a burst of short calls, wakes the coroutines that await them together.

To wake the loop for each, and pass it the interpreter lock, costs half as much as such a call.
"""

from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

from taskglass._util.waiting import WAKER, wake

WINDOW = 0.002


class Wakeups:
    """The first is woken at once. Those that follow wait for a timer, or for the burst's end."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop, self._context = loop, Context()
        self._held: deque[Any] = deque()
        self._timer_is_set = False

    def between_jobs(self, another_follows: bool) -> None:
        """On a runner's thread."""
        WAKER.set(self._hold if another_follows else None)
        if self._held and not another_follows:
            self._post(self._wake_held)

    def _hold(self, future: Any) -> bool:
        if future.get_loop() is not self._loop:
            return False
        self._held.append(future)
        if not self._timer_is_set:
            self._timer_is_set = True
            self._post(self._on_timer)
        return True

    def _post(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is left to tell.
            self._loop.call_soon_threadsafe(callback, context=self._context)

    def _on_timer(self) -> None:
        if self._held:
            self._loop.call_later(WINDOW, self._on_timer, context=self._context)
        else:
            self._timer_is_set = False  # Before the look below, so that none is missed.
        self._wake_held()

    def _wake_held(self) -> None:
        while self._held:
            wake(self._held.popleft())
