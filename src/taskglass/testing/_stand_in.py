"""Lets a test call a task's function directly, with no supervisor."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

from taskglass._calling.stand_in import STAND_IN
from taskglass._model.declare import checks
from taskglass._model.declare.checks import Duration
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError, NotRunningError
from taskglass._model.masking import Masker
from taskglass._model.report.events import Progress
from taskglass._model.report.progress import checked_progress
from taskglass._util.awaiting import until
from taskglass._util.lock import Lock
from taskglass._util.waiting import Waiters, block_until, wake_all


class StandIn:
    """What `current()` returns inside its `with` block. It has the members of a `TaskContext`.

    Args:
        name: The task's name.
        task_id: Its id.
        attempt: The attempt's number.
        slot: The slot that it owns.
        labels: Its labels.
        scheduled_at: The tick that the run is for.
        stopping: Whether it has been told to stop already.
        needs: For each spec, what `need()` gives.

    Attributes:
        heartbeats: How many the function sent.
        reports: Each `Progress` that it reported.
        waits: The seconds of each `wait()` that it asked for.
        provided: The values that it passed to `ready()`.
        canceled: Whether it canceled itself.
    """

    def __init__(
        self,
        *,
        name: str = "test",
        task_id: str = "test-1",
        attempt: int = 1,
        slot: object = None,
        labels: Mapping[str, object] | None = None,
        scheduled_at: datetime | None = None,
        stopping: bool = False,
        needs: Mapping[TaskSpec[Any], object] | None = None,
    ) -> None:
        self.name = checks.label("name", name)
        self.task_id = task_id
        self.attempt = checks.whole("attempt", attempt, least=1)
        self.slot = None if slot is None else checks.slot_label(slot)
        self.labels = checks.labels("labels", labels) or checks.NO_LABELS
        self.scheduled_at = scheduled_at
        self.stopping = checks.flag("stopping", stopping)
        self.heartbeats = 0
        self.reports: list[Progress] = []
        self.waits: list[float] = []
        self.canceled = False
        self.provided: list[object] = []
        self._needs = dict(needs or {})
        self._lock = Lock()
        self._waiters: Waiters = {}
        self._tokens = threading.local()

    def __enter__(self) -> StandIn:
        self._tokens.token = STAND_IN.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        STAND_IN.reset(self._tokens.token)

    def stop(self) -> None:
        """Make `stopping` true, from any thread. No `CancelledError` is raised."""
        self.stopping = True
        self._lock.run(wake_all, self._waiters)

    async def stopped(self) -> None:
        """Return once `stopping` is true."""
        await until(self._lock, self._waiters, lambda: self.stopping)

    def wait(self, seconds: Duration | None = None) -> bool:
        """Note the wait and return `stopping` at once. With no `seconds`, block until `stop`."""
        if seconds is None:
            return block_until(self._lock, self._waiters, lambda: self.stopping, None)
        self.waits.append(checks.seconds("seconds", seconds))
        return self.stopping

    @contextmanager
    def protect(self) -> Iterator[None]:
        """There is no cancel to hold back."""
        yield

    def heartbeat(self) -> None:
        """Count it."""
        self.heartbeats += 1

    def progress(self, done: float, total: float | None = None, **fields: object) -> None:
        """Check `done`, `total` and `fields` as a supervisor would, and keep the report."""
        self.reports.append(checked_progress(done, total, fields, Masker()))

    def ready(self, value: object = None) -> None:
        """Keep the `value`."""
        self.provided.append(value)

    def need(self, spec: TaskSpec[Any]) -> Any:
        """The value that `needs` has for the spec."""
        if spec not in self._needs:
            raise ConfigError(f"Give this StandIn a value for {spec!r}: needs={{spec: value}}.")
        return self._needs[spec]

    def children(self, *, fail_fast: bool = True) -> NoReturn:
        """Children are real tasks, so this raises, whatever `fail_fast` says."""
        raise NotRunningError(
            "children() needs a supervisor. Test this function with `await sup.add(fn)`, under"
            " taskglass.testing.run(...) for virtual time."
        )

    def cancel(self) -> bool:
        """Set `canceled` and `stopping`. True the first time."""
        first = not self.canceled
        self.canceled = True
        self.stop()
        return first

    def call_on_loop(self, fn: Callable[..., Any], /, *args: Any) -> Any:
        """Call `fn` here, and await its result on a new loop if it is awaitable."""

        async def call() -> Any:
            value = fn(*args)
            return await value if inspect.isawaitable(value) else value

        return asyncio.run(call())
