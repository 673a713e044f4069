"""`current()`: what a running function can learn and do about its own attempt."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar, TypeVarTuple, cast, overload

from taskglass._api.children import Children
from taskglass._calling.stand_in import STAND_IN
from taskglass._engine.attempt import CURRENT, Attempt
from taskglass._engine.base import VirtualClock
from taskglass._engine.engine import engine_of
from taskglass._model.declare import checks
from taskglass._model.declare.callables import read_function
from taskglass._model.declare.checks import Duration
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError, NotRunningError
from taskglass._model.report.progress import checked_progress
from taskglass._util.awaiting import until
from taskglass._util.waiting import Waiters, block_until, wake_all

_R = TypeVar("_R")
_Args = TypeVarTuple("_Args")


def current() -> TaskContext:
    """The attempt that this code runs in, be it a coroutine, a thread or a child of either."""
    if (attempt := CURRENT.get(None)) is None:
        if (stand_in := STAND_IN.get(None)) is not None:
            return cast(TaskContext, stand_in)
        raise NotRunningError(
            "current() was called outside a supervised task. Call it in a function that runs"
            " through sup.add(fn); a thread of your own needs contextvars.copy_context().run."
            " In a test, call it inside `with taskglass.testing.StandIn():`."
        )
    return TaskContext(attempt)


class TaskContext:
    """One attempt, seen from inside. `current()` returns it."""

    __slots__ = ("_attempt", "_engine")

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._engine = engine_of(attempt)

    @property
    def task_id(self) -> str:
        """The task's id."""
        return self._engine.ids.of(self._attempt.task)

    @property
    def name(self) -> str:
        """The task's name."""
        return self._attempt.policy.name

    @property
    def attempt(self) -> int:
        """The attempt's number: from 1, and never reset."""
        return self._attempt.number

    @property
    def slot(self) -> str | None:
        """The slot that the task owns."""
        return self._attempt.task.slot

    @property
    def labels(self) -> Mapping[str, str]:
        """The task's labels."""
        return self._attempt.task.labels or checks.NO_LABELS

    @property
    def scheduled_at(self) -> datetime | None:
        """The tick that this run and its retries are for, in UTC; `None` with no schedule."""
        run_at = self._attempt.task.run_at
        return None if run_at is None else datetime.fromtimestamp(round(run_at, 3), UTC)

    @property
    def stopping(self) -> bool:
        """True once the attempt should stop. A job that has read `True` ends as canceled."""
        if self._attempt.policy.singleton:  # The process may have been frozen past its lease.
            self._engine.change(None, self._engine.leadership.check_lease)
        return self._is_stopping()

    def _is_stopping(self) -> bool:
        return self._engine.stopper.is_stopping(self._attempt)

    async def stopped(self) -> None:
        """Return once `stopping` is true."""
        await until(self._engine.lock, self._waiters(), self._is_stopping)

    def wait(self, seconds: Duration | None = None) -> bool:
        """Sleep on a thread for `seconds`, or until `stopping`. Returns `stopping`."""
        runtime = self._engine.runtime
        waiters = self._waiters()
        limit = None if seconds is None else checks.seconds("seconds", seconds)
        self._engine.deadlocks.refuse_blocking("current().wait()", "await asyncio.sleep(seconds)")
        lock = runtime.lock
        clock = runtime.clock
        if limit is None or not isinstance(clock, VirtualClock):
            block_until(lock, waiters, self._is_stopping, limit)
        else:
            end = clock.now() + limit
            timer = lock.run(runtime.timers.set, end + 2e-6, wake_all, waiters)
            block_until(lock, waiters, lambda: self._is_stopping() or clock.now() >= end, None)
            lock.run(runtime.timers.cancel, timer)
        return self.stopping

    def _waiters(self) -> Waiters:
        return self._engine.lock.run(self._attempt.ensure_stop_waiters)

    @contextmanager
    def protect(self) -> Iterator[None]:
        """Hold back a cancel or a shutdown's interrupt, but not a timeout, until the block ends.

        A held cancel is raised at the next unprotected await, or on entering the next block.
        """
        engine = self._engine
        own_task = engine.deadlocks.caller() is self._attempt
        if not engine.lock.run(engine.stopper.protect, self._attempt, own_task):
            raise asyncio.CancelledError
        try:
            yield
        finally:
            engine.lock.run(engine.stopper.unprotect, self._attempt)

    def heartbeat(self) -> None:
        """Say that the attempt is alive, which restarts its `heartbeat_timeout`."""
        self._engine.change(self._attempt, self._engine.stopper.heartbeat, self._attempt)

    def progress(self, done: float, total: float | None = None, **fields: object) -> None:
        """Report how far the attempt has got, for `info()` and as a `progress` event.

        `done` and `total` are numbers in any unit. Up to 16 `fields` can say more.
        """
        engine = self._engine
        report = checked_progress(done, total, fields, engine.runtime.masker)
        engine.change(self._attempt, engine.attempts.progress.report, self._attempt, report)

    def ready(self, value: object = None) -> None:
        """In a worker: say that the tasks which need it may start.

        It is ready until this attempt ends, and their `need()` gives them the `value`.
        """
        if not self._attempt.policy.worker:
            raise ConfigError(
                f"ready() is for workers, and {self.name} is none. A schedule is ready from its"
                " first success, and gives what it returns."
            )
        self._engine.change(self._attempt, self._engine.needs.provide, self._attempt, value)

    def need(self, spec: TaskSpec[Any]) -> Any:
        """What a task in this one's `needs` passed to `ready()`, or as a schedule last returned."""
        if not any(spec is each for each in self._attempt.policy.needs):
            raise ConfigError(
                f"{self.name} does not list {spec!r}. Give its spec needs=[that same spec]."
            )
        return self._engine.lock.run(self._engine.needs.value_of, spec._policy)

    def children(self, *, fail_fast: bool = True) -> Children:
        """A block whose `add` makes child tasks, none of which outlives it. See `Children`.

        With `fail_fast=False`, a child that ends badly does not cancel the rest.
        """
        return Children(self._attempt, checks.flag("fail_fast", fail_fast))

    def cancel(self) -> bool:
        """Cancel the whole task, as `handle.cancel()` does."""
        return self._engine.steer(self._engine.steering.cancel, self._attempt.task)

    @overload
    def call_on_loop(self, fn: Callable[[*_Args], Awaitable[_R]], /, *args: *_Args) -> _R: ...
    @overload
    def call_on_loop(self, fn: Callable[[*_Args], _R], /, *args: *_Args) -> _R: ...
    def call_on_loop(self, fn: Callable[..., Any], /, *args: Any) -> Any:  # type: ignore[misc]
        """From a thread: call `fn` on the supervisor's loop, and return its (awaited) result."""
        runtime = self._engine.runtime
        self._engine.deadlocks.refuse_blocking("current().call_on_loop()", "await fn(*args)")
        read_function(fn)
        call = _call(fn, args)
        try:
            future = asyncio.run_coroutine_threadsafe(call, runtime.loop.raw)
        except RuntimeError:  # The loop has closed.
            call.close()
            future = Future()
        lock = runtime.lock
        changes = runtime.changes
        future.add_done_callback(lambda _: lock.run(wake_all, changes))
        block_until(lock, changes, lambda: future.done() or runtime.ended, None)
        if not future.done():
            future.cancel()
            name = runtime.settings.name
            raise NotRunningError(f"Supervisor {name} has stopped, and its loop with it.")
        value, error = future.result()
        if error is not None:
            raise error
        return value

    def __repr__(self) -> str:
        return f"<TaskContext {self.name} {self.task_id} attempt {self.attempt}>"


async def _call(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, BaseException | None]:
    try:
        value = fn(*args)
        return await value if inspect.isawaitable(value) else value, None
    except (Exception, SystemExit) as error:  # SystemExit would otherwise end the loop.
        return None, error
