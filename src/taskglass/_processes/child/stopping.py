"""The stop of one attempt in the child: the flag, and the cancel of a coroutine."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from taskglass._calling.executor_calls import ExecutorCalls
from taskglass._model.report.stacks import Place
from taskglass._util.awaiting import until
from taskglass._util.lock import Lock
from taskglass._util.waiting import Waiters, block_until, wake_all

_CALLS_POLL = 0.01
_lock = Lock()


class Stopping:
    """`request` comes on the control thread. A cancel is sent and held on the loop's."""

    def __init__(self) -> None:
        self.requested = False
        self.seen = False
        self.cancel_raised = False
        self.call_runs_on = False  # A call of its executor has outlasted the function.
        self.places: list[Place] = []
        self.task: asyncio.Task[Any] | None = None
        self._calls: ExecutorCalls | None = None
        self._cancel = False
        self._urgent = False
        self._held = False
        self._protected = 0
        self._waiters: Waiters = {}

    def request(self, *, cancel: bool = False, urgent: bool = False) -> None:
        """Set the flag, and perhaps raise one cancel in a coroutine."""
        self._cancel |= cancel
        self._urgent |= urgent
        self.requested = True
        if self._cancel:
            self._post_cancel()
        with _lock.mutex:
            if self._waiters:
                wake_all(self._waiters)

    def is_stopping(self) -> bool:
        """Answer the attempt's own code, and remember that it knows."""
        if self.requested:
            self.seen = True
        return self.seen

    def block(self, seconds: float | None) -> None:
        """Sleep until the flag is set."""
        block_until(_lock, self._waiters, self.is_stopping, seconds)

    async def wait(self) -> None:
        """Return once the flag is set."""
        await until(_lock, self._waiters, self.is_stopping)

    def watch(self, task: asyncio.Task[Any] | None, calls: ExecutorCalls) -> None:
        """The attempt goes on in this asyncio task, which makes those calls."""
        self.task = task
        self._calls = calls
        self._post_cancel()

    def _post_cancel(self) -> None:
        if self._cancel and (task := self.task) is not None:
            with suppress(RuntimeError):  # The user's code has closed the loop.
                task.get_loop().call_soon_threadsafe(self._send_cancel, task)

    def _send_cancel(self, task: asyncio.Task[Any]) -> None:
        if self.cancel_raised or task.done() or task is not self.task:
            return
        if self._protected and not self._urgent:
            self._held = True
            return
        self.cancel_raised = self.seen = True
        if self._calls is not None:
            self._calls.own()
        task.cancel()

    async def wait_for_calls(self, limit: float) -> None:
        """The function has ended. Wait for its executor's calls.

        After our cancel, the parent's kill bounds that. Otherwise there is a result to deliver
        before any kill, so it lasts until `limit` or a timeout.
        """
        deadline = time.monotonic() + limit
        task = self.task
        self.task = None  # No cancel is sent meanwhile.
        try:
            while self._calls is not None and self._calls.own():
                if not self.cancel_raised and (self._urgent or time.monotonic() > deadline):
                    self.call_runs_on = True
                    return
                await asyncio.sleep(_CALLS_POLL)
        finally:
            self.task = task

    @contextmanager
    def protect(self) -> Iterator[None]:
        """As `TaskContext.protect`."""
        if self._held and not (self.cancel_raised or self._protected) and self._in_own_task():
            self.cancel_raised = self.seen = True
            raise asyncio.CancelledError
        with _lock.mutex:
            self._protected += 1
        try:
            yield
        finally:
            with _lock.mutex:
                self._protected -= 1
            if self._held and not self._protected:
                self._post_cancel()

    def _in_own_task(self) -> bool:
        return asyncio._get_running_loop() is not None and asyncio.current_task() is self.task
