"""How an attempt failed, and how a task ended."""

from typing import Any

from taskglass._engine.base import Clock
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.retry_after import retry_delay
from taskglass._model.errors import AttemptTimeout, FatalError, TaskError
from taskglass._model.masking import Masker
from taskglass._model.report.events import ErrorInfo
from taskglass._model.report.failures import caused_by, describe, exit_code_of, leaves
from taskglass._model.report.outcomes import Outcome
from taskglass._model.words import OutcomeKind, Rejection


class Failure:
    """An exception, and all that the engine needs from it, so that it never asks under the lock."""

    def __init__(self, error: BaseException, info: ErrorInfo | None) -> None:
        self.error = error
        self.info = info  # None for the CancelledError that we raised ourselves.
        self.fatal = False
        self.timed_out = False
        self.types: list[type] = [type(error)]  # With those of a group's leaves.
        self.exit_code: int | None = None
        self.retry_after: float | None = None


def read_failure(error: BaseException, policy: Policy, masker: Masker, clock: Clock) -> Failure:
    """Read what a function raised. This runs user code, so hold no lock. It never raises."""
    failure = Failure(error, describe(error, masker))
    fatal = (FatalError, SystemExit, *policy.fatal_on)
    try:
        found = leaves(error)
        failure.fatal = isinstance(error, fatal) or any(isinstance(leaf, fatal) for leaf in found)
        failure.types += [type(leaf) for leaf in found]
        failure.exit_code = exit_code_of(found)
        failure.retry_after = _retry_after(found, clock)
    except BaseException:  # An exception's class may override anything. The usual rules apply.
        pass
    return failure


def _retry_after(errors: list[BaseException], clock: Clock) -> float | None:
    """The longest wait that any of them asks for."""
    longest = 0.0
    for error in errors:
        asked = getattr(error, "retry_after", None) if isinstance(error, TaskError) else None
        if asked is not None:
            longest = max(longest, retry_delay(asked, clock.unix_time()) or 0.0)
    return longest or None


def timeout_failure(
    message: str, *, cause: Failure | None, seen: bool, policy: Policy, masker: Masker
) -> Failure:
    """The failure of an attempt that timed out, and that may have raised `cause` afterwards."""
    error = AttemptTimeout(message)
    failure = Failure(error, caused_by(error, cause.info if cause else None, masker))
    error.__cause__ = cause.error if cause else None
    failure.timed_out = True
    failure.fatal = AttemptTimeout in policy.fatal_on  # Only if named: it is an OSError too.
    if cause is not None and not seen:  # It never knew of the timeout, so it meant what it raised.
        failure.fatal = failure.fatal or cause.fatal
        failure.exit_code = cause.exit_code
        failure.retry_after = cause.retry_after
    return failure


class Ending:
    """All that a handle can tell about a finished task. Only the handle keeps it."""

    def __init__(
        self,
        kind: OutcomeKind,
        value: object = None,
        *,
        failure: Failure | None = None,
        stack: str | None = None,
        rejection: Rejection | None = None,
        retry_in: float | None = None,
    ) -> None:
        self.kind = kind
        self.value = value
        self.failure = failure
        self.stack = stack
        self.rejection = rejection
        self.completed = kind == "completed"
        self.undone = False
        self.retry_in = retry_in  # A stored job waits for that in its queue.
        self.released = False  # A stored job has left this process without having finished.
        # Of its `task_finished`, which is built only on demand:
        self.seq = 0
        self.at = 0.0
        self._time_ns: int | None = None
        self._built: Outcome[Any] | None = None

    def note_last_event(self, seq: int, at: float) -> None:
        self.seq = seq
        self.at = at

    def wall_time_ns(self, clock: Clock) -> int:
        """That of its last event. It is worked out once, so that every copy of that agrees."""
        if self._time_ns is None:
            self._time_ns = clock.wall_ns() - round((clock.now() - self.at) * 1e9)
        return self._time_ns

    def note_wall_time(self, time_ns: int) -> None:
        self._time_ns = time_ns

    def mark_released(self) -> None:
        self.released = True

    def mark_undone(self) -> None:
        self.undone = True

    def outcome(self, attempts: int) -> Outcome[Any]:
        """The `Outcome`, made on first use, since many are never read."""
        if self._built is None:
            failure = self.failure
            outcome = Outcome(
                kind=self.kind,
                value=self.value,
                error=failure.error if failure else None,
                attempts=attempts,
                rejection=self.rejection,
                exit_code=failure.exit_code if failure else None,
                undone=self.undone,
            )
            self._built = self._built or outcome  # Another thread may have been quicker.
        return self._built
