"""The `with` block of a supervisor, which waits for the jobs that it added as it ends."""

import asyncio
from collections import deque
from collections.abc import Iterable
from threading import get_ident
from typing import Any, Final

from taskglass._engine.base import EARLY, Runtime
from taskglass._engine.task import Task
from taskglass._util.waiting import wake_all

_MOST_RETRIES: Final = 10  # With no backoff they take no time, and virtual time stands still.


class Block:
    """The asyncio task, or else the thread, that entered. Its children are other callers."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._thread: Any = None
        self._coroutine: Any = None
        self._waiting: deque[Task] = deque()
        self._deadline = 0.0
        self.leaving = self.timed_out = False

    def enter(self, task: asyncio.Task[Any] | None) -> None:
        self._thread, self._coroutine = get_ident(), task and task.get_coro()

    def is_caller(self) -> bool:
        if self._coroutine is not None and not getattr(self._coroutine, "cr_running", True):
            return False
        return bool(self._thread == get_ident())

    def leave(self, tasks: Iterable[Task]) -> None:
        """Begin to wait for those of these tasks that are its own."""
        self._thread = self._coroutine = None
        self._waiting = deque([task for task in tasks if task.from_block and not task.parent_id])
        self.leaving = True
        self.note_change(took_turn=True)

    def note_change(self, *, took_turn: bool) -> None:
        """While leaving: one of its jobs, or a child of one, has got on.

        Only a first start, or an end without one, is a turn: a job may be retried for ever.
        """
        if took_turn:
            self._deadline = self._runtime.clock.now() + self._runtime.settings.grace / 2 - EARLY
        if self.may_end():
            wake_all(self._runtime.changes)

    def may_end(self) -> bool:
        """Whether none is left to wait for."""
        while self._waiting and not self._is_awaited(self._waiting[0]):
            self._waiting.popleft()
        return not self._waiting or self._runtime.closing

    def _is_awaited(self, task: Task) -> bool:
        if task.outcome is not None or task.request is not None or task.retries > _MOST_RETRIES:
            return False
        if task.state == "backoff":
            return task.due < self._deadline
        return task.state in ("ready", "queued", "running", "stopping")

    def time_left(self) -> float:
        """How much longer to wait: half the grace from the last turn."""
        if self.may_end():
            return 0.0
        left = self._deadline - self._runtime.clock.now()
        self.timed_out = left <= 0
        return left
