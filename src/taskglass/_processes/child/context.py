"""What `current()` returns in a child."""

import asyncio
from contextlib import AbstractContextManager, suppress
from typing import Any, NoReturn

from taskglass._model.declare import checks
from taskglass._model.declare.checks import Duration
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError, DeadlockError, NotRunningError
from taskglass._model.report.progress import checked_progress
from taskglass._processes.child.attempt import ChildAttempt
from taskglass._processes.messages import Report


class ChildContext:
    """It has the members of a `TaskContext`, and the same rules hold."""

    def __init__(self, attempt: ChildAttempt) -> None:
        facts = attempt.facts
        self.task_id = facts.task_id
        self.name = facts.name
        self.attempt = facts.attempt
        self.slot = facts.slot
        self.labels = checks.Labels(facts.labels) if facts.labels else checks.NO_LABELS
        self.scheduled_at = facts.scheduled_at
        self._attempt = attempt
        self._stop = attempt.stop

    @property
    def stopping(self) -> bool:
        """True once the attempt should stop."""
        if self._attempt.facts.singleton and not self._stop.requested:
            self._wait_in_parent(0)  # Only the parent knows whether it was frozen past its lease.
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
        if self._attempt.options.virtual_time:
            self._wait_in_parent(limit)
        else:
            self._stop.block(limit)
        return self.stopping

    def _wait_in_parent(self, seconds: float | None) -> None:
        with suppress(NotRunningError):
            if self._attempt.ask("wait", seconds):
                self._stop.request()

    def protect(self) -> AbstractContextManager[None]:
        """Hold back a cancel or a shutdown's interrupt, but not a timeout, until the block ends."""
        return self._stop.protect()

    def heartbeat(self) -> None:
        """Say that the attempt is alive, which restarts its `heartbeat_timeout`."""
        self._attempt.reports.send(Report("heartbeat", args=(), keywords={}))

    def progress(self, done: float, total: float | None = None, **fields: object) -> None:
        """Report how far the attempt has got, for `info()` and as a `progress` event."""
        checked = checked_progress(done, total, fields, self._attempt.options.masker)
        args = (checked.done, checked.total)
        self._attempt.reports.send(Report("progress", args=args, keywords=dict(checked.fields)))

    def ready(self, value: object = None) -> None:
        """In a worker: say that the tasks which need it may start. They get a copy of `value`."""
        if self._attempt.is_running:
            self._attempt.ask("ready", value)

    def need(self, spec: TaskSpec[Any]) -> Any:
        """A copy of what one of its `needs` provides. Here a spec is known by its name."""
        return self._attempt.ask("need", spec.name if isinstance(spec, TaskSpec) else repr(spec))

    def cancel(self) -> bool:
        """Cancel the whole task, as `handle.cancel()` does."""
        if not self._attempt.is_running:
            return False
        changed: bool = self._attempt.ask("cancel")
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

    def __repr__(self) -> str:
        return f"<TaskContext {self.name} {self.task_id} attempt {self.attempt}>"
