"""`TaskHandle`: waits for one task, steers it and watches it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Generator, Mapping
from datetime import datetime, tzinfo
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from taskglass._api.lending import Lending, await_tasks, block_for_tasks
from taskglass._delivery.bus import LAST_OF_A_TASK
from taskglass._delivery.streams import STREAM_CAPACITY, EventStream
from taskglass._engine.attempt import CURRENT
from taskglass._engine.engine import Engine
from taskglass._engine.observe.snapshots import stack, state_of, task_info
from taskglass._engine.task import Ending, Task
from taskglass._model.declare import checks
from taskglass._model.declare.backoff import Backoff
from taskglass._model.declare.checks import Duration
from taskglass._model.declare.options import checked_changes
from taskglass._model.declare.schedules import replayed_tick
from taskglass._model.errors import ConfigError
from taskglass._model.report.events import Event
from taskglass._model.report.outcomes import Outcome
from taskglass._model.report.snapshots import TaskInfo
from taskglass._model.words import ATTEMPT_ENDINGS, EventKind, State

_R_co = TypeVar("_R_co", covariant=True)

_ENDINGS = frozenset({*ATTEMPT_ENDINGS, *LAST_OF_A_TASK})


class _Changes(TypedDict, total=False):
    timeout: Duration | None
    heartbeat_timeout: Duration | None
    max_retries: int | None
    backoff: Backoff
    jitter: Duration
    every: Duration
    expression: str
    tz: str | tzinfo


class TaskHandle(Generic[_R_co]):
    """One task. Await it for the `Outcome`; dropping it leaves the task alone.

    Every plain method works from any thread. Those that steer return whether they changed anything.
    Their `by` says who asked, such as "operator", and becomes the event's `requested_by`.
    """

    __slots__ = ("_ending", "_engine", "_task")
    _engine: Engine
    _task: Task
    _ending: Ending | None

    @property
    def outcome(self) -> Outcome[_R_co] | None:
        """The outcome, or `None` until the task has ended."""
        return None if self._ending is None else self._ending.outcome(self._task.attempts)

    @property
    def id(self) -> str:
        """An opaque string, unique across processes."""
        return self._engine.ids.of(self._task)

    @property
    def name(self) -> str:
        """The name of its spec."""
        return self._task.policy.name

    @property
    def slot(self) -> str | None:
        """The slot that it was submitted to."""
        return self._task.slot

    @property
    def labels(self) -> Mapping[str, str]:
        """Those of its spec, and those that it was added with."""
        return self._task.labels or checks.NO_LABELS

    @property
    def state(self) -> State:
        """What it is doing now."""
        return state_of(self._task)

    def __await__(self) -> Generator[Any, None, Outcome[_R_co]]:
        if self._ending is None and CURRENT.get(None) is not None:
            engine = self._engine
            waiters = engine.lock.run(engine.outcome_waiters, self._task)
            yield from await_tasks(engine, waiters, self._has_ended, [self._task]).__await__()
        elif self._ending is None and (future := self._engine.outcome_future(self._task)):
            try:
                yield from future
            except BaseException:
                self._task.outcome_waiters().pop(future, None)
                raise
        elif self._task.outcome == "rejected":
            # A loop that submits and awaits would otherwise keep the event loop from all else.
            yield from asyncio.sleep(0).__await__()
        return self._ending.outcome(self._task.attempts)  # type: ignore[union-attr]

    def _has_ended(self) -> bool:
        return self._ending is not None

    def wait(self, timeout: Duration | None = None) -> Outcome[_R_co]:
        """Block until the outcome. Raises `TimeoutError` after `timeout`; the task goes on."""
        limit = None if timeout is None else checks.seconds("timeout", timeout)
        if self._ending is None:
            engine = self._engine
            engine.deadlocks.refuse_blocking("handle.wait()", "await handle")
            waiters = engine.lock.run(engine.outcome_waiters, self._task)
            block_for_tasks(engine, waiters, self._has_ended, limit, [self._task])
        if (outcome := self.outcome) is None:
            raise TimeoutError(f"Task {self.name} is still {self.state} after {limit:g} s.")
        return outcome

    def cancel(self, *, by: str | None = None) -> bool:
        """End the task, with no more retries. True for the one call that asked first."""
        return self._engine.steer(self._engine.steering.cancel, self._task, None, _who(by))

    def cancel_attempt(self, *, by: str | None = None) -> bool:
        """Stop the running attempt of a long-lived task, which keeps its schedule."""
        if not self._task.policy.long_lived:
            raise ConfigError(f"{self.name} is a job, and has no next run. Use handle.cancel().")
        return self._engine.steer(self._engine.steering.cancel_attempt, self._task, _who(by))

    def pause(self, *, by: str | None = None) -> bool:
        """Let a running attempt end, and start no other until `resume`."""
        return self._engine.steer(self._engine.steering.pause, self._task, _who(by))

    def resume(self, delay: Duration = 0, *, by: str | None = None) -> bool:
        """Undo `pause`. The next attempt starts when it is due, but no sooner than `delay`."""
        wait = checks.seconds("delay", delay)
        return self._engine.steer(self._engine.steering.resume, self._task, wait, _who(by))

    def run_now(self, *, scheduled_at: datetime | None = None, by: str | None = None) -> bool:
        """Start the next attempt now, or once after the running one. The schedule stays.

        False for a task that is paused, queued, standing by, ending, or a job on its last attempt.
        With `scheduled_at`, a schedule replays that tick: each call makes a run of its own.
        """
        tick = replayed_tick(scheduled_at, self.name, self._task.policy.schedule)
        return self._engine.steer(self._engine.steering.run_now_for, self._task, _who(by), tick)

    def update(self, **changes: Unpack[_Changes]) -> bool:
        """Change options for the attempts that have not begun. The spec is untouched.

        It takes `timeout`, `heartbeat_timeout`, `max_retries`, `backoff` and `jitter`, as the spec
        does; for a periodic task `every`; and for cron `expression` and `tz`.
        """
        fields = checked_changes(self._task.policy, dict(changes))
        keywords = ", ".join(changes)
        return self._engine.steer(self._engine.steering.update, self._task, fields, keywords)

    def next_attempt(self) -> Awaitable[Event]:
        """The event that ends the running or next attempt; `task_finished` if none comes."""
        if self._ending is None:
            self._engine.deadlocks.refuse_own_outcome(self._task)
        return _first(self._engine, self._task, self._engine.lock.run(self._stream, 1, _ENDINGS))

    def info(self) -> TaskInfo:
        """Its state, progress, last error and next start."""
        return self._engine.lock.run(task_info, self._engine, self._task)

    def stack(self) -> str | None:
        """Where its running attempt is now, laid out like a traceback. `None` if none runs."""
        return stack(self._engine, self._task)

    def events(self, capacity: int = STREAM_CAPACITY) -> EventStream:
        """Its events from now on. The last is `task_finished`, also if it has finished already.

        Up to `capacity` events wait for the reader; more are dropped and counted.
        """
        capacity = checks.whole("capacity", capacity, least=1)
        return self._engine.lock.run(self._stream, capacity, None)

    def _stream(self, capacity: int, kinds: frozenset[EventKind] | None) -> EventStream:
        stored = self._task.stored
        ending = self._ending if stored is None else stored.ending
        is_over = ending is not None and ending.seq  # A stored job's last event awaits its save.
        last = [self._engine.events.last_event(self._task, ending)] if ending and is_over else None
        return self._engine.bus.stream(self.id, capacity, kinds, last)

    def __repr__(self) -> str:
        status = self.outcome.kind if self.outcome else self.state
        return f"<TaskHandle {self.name} {self.id} {status}>"


def _who(by: object) -> str | None:
    return None if by is None else checks.label("by", by)


async def _first(engine: Engine, task: Task, stream: EventStream) -> Event:
    async with Lending(engine, [task], may_end_sooner=True):
        return await anext(stream)
