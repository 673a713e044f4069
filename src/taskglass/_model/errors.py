"""The exceptions that Taskglass raises, and the two that a task raises to steer its own fate."""

from datetime import datetime, timedelta


class TaskglassError(Exception):
    """The base of every error that Taskglass raises."""


class ConfigError(TaskglassError, ValueError, TypeError):
    """An option or a call is wrong. The message names the cause and the fix."""


class NotRunningError(TaskglassError, RuntimeError):
    """The call needs a running supervisor, or a running attempt, and there is none."""


class DuplicateTaskError(TaskglassError):
    """A `unique` spec was added while a task of its name is active."""


class CapacityError(TaskglassError):
    """The supervisor holds `max_tasks` tasks already."""


class DeadlockError(TaskglassError, RuntimeError):
    """The wait could never end, so it was not begun."""


class QueueError(TaskglassError, ConnectionError):
    """A `JobQueue`'s database is out of reach, or cannot be written to now. It may pass."""


class UnknownJobError(TaskglassError, LookupError):
    """No stored job has this id. It may have been deleted after its `retention`."""


class AttemptTimeout(TaskglassError, TimeoutError):
    """An attempt passed its `timeout` or `heartbeat_timeout`.

    What the function raised afterwards, if anything, is the `__cause__`.
    """


class DependencyError(TaskglassError):
    """A task that this one `needs` has ended for good. Its own error is the `__cause__`."""


class ProcessDied(TaskglassError):
    """The child process of an attempt ended without a result.

    Args:
        reason: The message.
        exit_code: Its exit status, or the negative number of the signal that killed it.
    """

    def __init__(self, reason: str = "", *, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


class TaskError(Exception):
    """Raise this in a task to fail the attempt with more detail.

    Args:
        reason: The message.
        exit_code: A code of your own, which reaches the outcome and the events.
        retry_after: Replaces the backoff once: a duration, an aware datetime, or the text of a
            `Retry-After` header.
    """

    def __init__(
        self,
        reason: str = "",
        *,
        exit_code: int | None = None,
        retry_after: float | timedelta | datetime | str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.exit_code = exit_code
        self.retry_after = retry_after


class FatalError(Exception):
    """Raise this in a task to end it as `fatal`, with no retry.

    Args:
        reason: The message.
        exit_code: A code of your own, which reaches the outcome and the events.
    """

    def __init__(self, reason: str = "", *, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.exit_code = exit_code
