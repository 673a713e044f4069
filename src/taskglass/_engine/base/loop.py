"""Reaches the supervisor's event loop from any thread."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from threading import get_ident
from typing import Any, Final

from taskglass._util.gil import hand_over_gil
from taskglass._util.lock import Action, Lock, perform

_ACTIONS_BETWEEN_PAUSES: Final = 50


class EventLoop:
    """The loop that was running at the start, and the thread that runs it now."""

    def __init__(self, lock: Lock) -> None:
        self.raw = asyncio.get_running_loop()
        self.thread = get_ident()
        self.main_task: asyncio.Task[None] | None = None
        self._lock = lock
        self._from_other_threads: list[Action] = []

    def start_main_task(self, coroutine: Any) -> asyncio.Task[None]:
        """Start the task that spans the run, so that a teardown of the loop waits for us."""
        self.main_task = asyncio.Task(coroutine, context=Context(), name="taskglass-supervisor")
        return self.main_task

    def is_torn_down(self) -> bool:
        """Whether all tasks have been canceled, as `asyncio.run` does when it ends."""
        return self.main_task is not None and self.main_task.cancelling() > 0

    def is_current(self) -> bool:
        """Whether the caller is on the loop's thread."""
        return get_ident() == self.thread

    def note_thread(self) -> None:
        """Call this on the loop now and then, since a loop may be handed to another thread."""
        self.thread = get_ident()

    def post(self, callback: Callable[..., object], *args: Any) -> None:
        """Call it in a later turn of the loop, without the lock."""
        with suppress(RuntimeError):  # The loop has closed, and the watchdog will end the run.
            self.raw.call_soon_threadsafe(callback, *args, context=Context())

    def call_unlocked(self, action: Action) -> None:
        """Call it on the loop as soon as the lock, which the caller holds, is released."""
        if self.is_current():
            self._lock.after_release(action)
            return
        # One wake-up serves all that pile up: each is a system call, which gives the GIL away.
        if not self._from_other_threads:
            self.post(self._call_from_other_threads)
        self._from_other_threads.append(action)
        # Or a thread that cancels in bulk keeps the lock from the loop, and thousands pile up.
        if len(self._from_other_threads) % _ACTIONS_BETWEEN_PAUSES == 0:
            self._lock.after_release(hand_over_gil)

    def _call_from_other_threads(self) -> None:
        with self._lock.mutex:
            actions = self._from_other_threads
            self._from_other_threads = []
        perform(actions)
