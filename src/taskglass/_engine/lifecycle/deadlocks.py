"""Refuses the waits that could never end."""

import asyncio
from threading import get_ident

from taskglass._engine.attempt import CURRENT, Attempt, AttemptOwner
from taskglass._engine.base import Runtime
from taskglass._engine.task import Task
from taskglass._model.errors import DeadlockError


class Deadlocks:
    """Its methods need no lock."""

    def __init__(self, runtime: Runtime, owner: AttemptOwner) -> None:
        self._loop = runtime.loop
        self._lock = runtime.lock
        self._owner = owner

    def caller(self) -> Attempt | None:
        """The attempt whose own asyncio task or thread this is. A child that it started is not."""
        attempt = CURRENT.get(None)
        if attempt is None or attempt.owner is not self._owner or attempt.ended:
            return None
        on_loop = self._loop.is_current() and attempt.runner is asyncio.current_task(self._loop.raw)
        return attempt if on_loop or attempt.thread == get_ident() else None

    def refuse_blocking(self, call: str, instead: str) -> None:
        """Blocking the loop's thread, or with the lock held, would stop the awaited work."""
        if self._loop.is_current() and not self._loop.raw.is_closed():
            raise DeadlockError(f"{call} would block the event loop forever. Use `{instead}` here.")
        if self._lock.held_here():
            raise DeadlockError(
                f"{call} would block forever in this signal handler or finalizer, which interrupted"
                " the supervisor. Call request_shutdown() or cancel() there, and wait later."
            )

    def refuse_own_outcome(self, task: Task) -> None:
        """A task cannot outlive itself, nor see the start of one that waits for its slot."""
        if (caller := self.caller()) is None:
            return
        name = caller.policy.name
        if caller.task is task:
            raise DeadlockError(f"Task {name} waits for itself, which could never end.")
        is_behind = task.slot == caller.task.slot and task.stored is caller.task.stored
        if task.slot is not None and is_behind and caller.stop is None:
            raise DeadlockError(
                f"Task {name} waits for a task that is queued behind it in slot {task.slot},"
                " which could never end. Submit it and return, or use another slot."
            )

    def refuse_join(self) -> None:
        """`join` waits for every job, so no job may call it."""
        if (caller := self.caller()) is not None and not caller.policy.long_lived:
            raise DeadlockError(
                f"The job {caller.policy.name} waits in join(), which waits for that job. Await the"
                " handles of the tasks that it added instead."
            )

    def refuse_shutdown(self) -> None:
        """A shutdown waits for every task, so no task may wait for it."""
        if (caller := self.caller()) is not None:
            raise DeadlockError(
                f"Task {caller.policy.name} waits for the shutdown, which waits for that task. Call"
                " sup.request_shutdown() instead."
            )
