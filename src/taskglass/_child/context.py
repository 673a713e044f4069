"""What `current()` returns in a child."""

import asyncio
import threading
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from taskglass._child.imports import Imports
from taskglass._child.parent import Parent
from taskglass._child.reports import Reports
from taskglass._child.stopping import Stopping
from taskglass._model.declare import checks
from taskglass._model.declare.checks import Duration
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError, DeadlockError, NotRunningError
from taskglass._model.report.progress import checked_progress
from taskglass._processes.exceptions import unpack_exception
from taskglass._processes.messages import Facts, Setup
from taskglass._processes.pickling import framed
from taskglass._processes.sending import pickled_value


class ChildContext:
    """It has the members of a `TaskContext`, and the same rules hold."""

    def __init__(self, facts: Facts, setup: Setup, parent: Parent, imports: Imports) -> None:
        self.task_id, self.name, self.attempt = facts.task_id, facts.name, facts.attempt
        self.slot, self.scheduled_at, self.trace_id = facts.slot, facts.scheduled_at, facts.trace_id
        self.labels = checks.Labels(facts.labels) if facts.labels else checks.NO_LABELS
        self._facts, self._setup, self._parent, self._imports = facts, setup, parent, imports
        self._stop, self._asking = Stopping(), threading.Lock()
        self._reports: Reports | None = None

    @property
    def stopping(self) -> bool:
        """True once the attempt should stop."""
        # Only the parent knows whether it was frozen past its lease.
        if self._facts.singleton and not self._stop.requested and self._ask_if_running("wait", 0):
            self._stop.request()
        return self._stop.is_stopping()

    async def stopped(self) -> None:
        """Return once `stopping` is true."""
        await self._stop.wait()

    def wait(self, seconds: Duration | None = None) -> bool:
        """Sleep for `seconds`, or until `stopping`. Returns `stopping`."""
        limit = None if seconds is None else checks.seconds("seconds", seconds)
        if (task := self._stop.task) and asyncio._get_running_loop() is task.get_loop():
            raise DeadlockError(
                "current().wait() would block the event loop. Use `await asyncio.sleep(seconds)`."
            )
        if not self._setup.virtual_time:
            self._stop.block(limit)
        elif self._ask_if_running("wait", limit):
            self._stop.request()
        return self.stopping

    def protect(self) -> AbstractContextManager[None]:
        """Hold back a cancel or a shutdown's interrupt, but not a timeout, until the block ends."""
        return self._stop.protect()

    def heartbeat(self) -> None:
        """Say that the attempt is alive, which restarts its `heartbeat_timeout`."""
        self._report("heartbeat", (), {})

    def progress(self, done: float, total: float | None = None, **fields: object) -> None:
        """Report how far the attempt has got, for `info()` and as a `progress` event."""
        report = checked_progress(done, total, fields, self._setup.masker)
        self._report("progress", (report.done, report.total), dict(report.fields))

    def _report(self, method: str, args: Any, kwargs: Any) -> None:
        self._reports = self._reports or Reports(self._parent, self)
        self._reports.send(method, args, kwargs)

    def ready(self, value: object = None) -> None:
        """In a worker: say that the tasks which need it may start. They get a copy of `value`."""
        if self._parent.attempt is self:
            self._ask("ready", value)

    def need(self, spec: TaskSpec[Any]) -> Any:
        """A copy of what one of its `needs` provides. Here a spec is known by its name."""
        return self._ask("need", spec.name if isinstance(spec, TaskSpec) else repr(spec))

    def cancel(self) -> bool:
        """Cancel the whole task, as `handle.cancel()` does."""
        if self._parent.attempt is not self:
            return False
        changed: bool = self._ask("cancel")
        self._stop.request(cancel=True)
        return changed

    def call_on_loop(self, *args: object) -> NoReturn:
        """Not in a child."""
        raise self._not_here("call_on_loop()", "Return a value, and act on it in the parent.")

    def children(self, *args: object, **options: object) -> NoReturn:
        """Not in a child."""
        advice = "Open the group in a coroutine or on a thread, and add the process's spec to it."
        raise self._not_here("children()", advice)

    def _not_here(self, call: str, advice: str) -> ConfigError:
        return ConfigError(
            f'{self.name} has run_in="process", and current().{call} needs the supervisor, which'
            f" is in another process. {advice}"
        )

    def _ask_if_running(self, method: str, *args: object) -> Any:
        try:
            return self._ask(method, *args)
        except NotRunningError:
            return None

    def _ask(self, method: str, *args: object) -> Any:
        """Call a method of the parent's `current()`."""
        arguments = pickled_value(f"What {self.name} gave to current().{method}()", args)
        if self._parent.forked:
            raise NotRunningError(f"current().{method}() cannot be called in a fork of a task.")
        with self._asking:
            if self._parent.attempt is not self:
                raise NotRunningError(f"current().{method}() was called after its attempt's end.")
            if self._reports:
                self._reports.flush()
            self._parent.send(framed(("ask", method)), arguments)
            failure, data = self._parent.calls.receive()[1], self._parent.calls.receive_bytes()
        if failure is not None:
            raise unpack_exception(failure)
        return self._imports.unpickle(data)

    def _end(self) -> tuple[Any, ...] | None:
        """The function has ended. Returns how it took a stop, if it was told of one."""
        with self._asking, self._parent.lock:
            if self._reports:
                self._reports.flush()
            self._parent.attempt = self._reports = None
        stop = self._stop
        stopped = (stop.seen, stop.cancel_raised, stop.places) if stop.requested else None
        stop.request()  # For the threads that it leaves behind.
        return stopped

    def __repr__(self) -> str:
        return f"<TaskContext {self.name} {self.task_id} attempt {self.attempt}>"
