"""An error inside the engine ends its task as `fatal`, is logged, and degrades health."""

from contextlib import suppress
from typing import Final

from taskglass._delivery.failure_log import log_without_waiting, logger
from taskglass._engine.attempt import Attempt, attempt_of
from taskglass._engine.base import Runtime
from taskglass._engine.dispatch import Dispatcher
from taskglass._engine.lifecycle.attempts import Attempts
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.task import Ending, Failure, Registry, Task
from taskglass._model.report.failures import describe
from taskglass._model.words import OutcomeKind

_REMEMBERED: Final = 300.0


class Faults:
    """The error may have come at any point, so no step here trusts the one before it."""

    def __init__(
        self,
        *,
        runtime: Runtime,
        registry: Registry,
        dispatcher: Dispatcher,
        lifecycle: Lifecycle,
        attempts: Attempts,
    ) -> None:
        self._runtime = runtime
        self._registry = registry
        self._dispatcher = dispatcher
        self._lifecycle = lifecycle
        self._attempts = attempts
        self._last: tuple[float, str] | None = None

    def handle(self, subject: object, error: BaseException) -> None:
        """Deal with an error that arose over a task, an attempt or neither. Hold no lock."""
        task = subject.task if isinstance(subject, Attempt) else subject
        info = describe(error, self._runtime.masker)
        over = f" in task {task.policy.name}" if isinstance(task, Task) else ""
        reason = f"Taskglass had an internal error{over}: {info.type}."
        self._last = self._runtime.clock.now(), reason
        lock = self._runtime.lock
        log_without_waiting(lock, logger.error, "%s\n%s", reason, info.traceback.rstrip())
        if not isinstance(error, Exception):
            lock.run(self._dispatcher.line_up_again, self._registry.tasks.values())
        if isinstance(task, Task):
            lock.run(self._end_task, task, Failure(error, info))

    def _end_task(self, task: Task, failure: Failure) -> None:
        if task.outcome is None and self._registry.holds(task):
            with suppress(Exception):
                if (attempt := attempt_of(task)) is None:
                    self._lifecycle.withdraw(task)
                else:
                    self._attempts.end_after_error(attempt, failure)
            with suppress(Exception):
                self._lifecycle.finish(task, Ending(OutcomeKind.FATAL, failure=failure))
        if task.outcome is not None:
            self._runtime.lock.after_release(task.release)
        self._dispatcher.launch_ready()

    def trouble(self) -> str | None:
        """The last error, for five minutes."""
        last = self._last
        return last[1] if last and self._runtime.clock.now() < last[0] + _REMEMBERED else None
