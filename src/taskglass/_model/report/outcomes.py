"""How a task ended, and how a shutdown did."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar, cast

from taskglass._model.errors import TaskglassError
from taskglass._model.words import OutcomeKind, Rejection

_R_co = TypeVar("_R_co", covariant=True)


class Outcome(NamedTuple, Generic[_R_co]):
    """A task's one final result. It does not travel as an event, so it is never dropped.

    Attributes:
        kind: How it ended.
        value: What the last attempt returned.
        error: The original exception of the last attempt, unmasked.
        attempts: How many attempts it made.
        rejection: Why it never ran, if it was rejected.
        exit_code: The code that its exception carried.
        undone: True for a job that a shutdown kept from starting, finishing or retrying. It has not
            given up, so it is worth running again.
    """

    kind: OutcomeKind
    value: _R_co | None
    error: BaseException | None
    attempts: int
    rejection: Rejection | None
    exit_code: int | None
    undone: bool = False

    @property
    def ok(self) -> bool:
        """True if the task completed."""
        return self.kind == "completed"

    def unwrap(self) -> _R_co:
        """The value of a completed task. Raises a failed one's exception, else `OutcomeError`."""
        if self.ok:
            return cast(_R_co, self.value)
        # Raising a task's CancelledError or SystemExit here would stop the innocent caller.
        if self.kind in ("failed", "fatal") and isinstance(self.error, Exception):
            raise self.error
        reason = f" ({self.rejection})" if self.rejection else ""
        raise OutcomeError(
            f"The task has no value: it ended {self.kind}{reason}.", self
        ) from self.error


class OutcomeError(TaskglassError):
    """`Outcome.unwrap()` found no value, and no ordinary exception to raise in its place.

    Attributes:
        outcome: The task's `Outcome`.
    """

    def __init__(self, message: str, outcome: Outcome[Any]) -> None:
        super().__init__(message, outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.args[0])


class CriticalTaskError(OutcomeError):
    """A `critical` task ended badly and took the supervisor down. `outcome` is that task's."""


class AbortedTask(NamedTuple):
    """A task that did not stop within the grace, and where it was.

    Attributes:
        id: The task's id.
        name: Its name.
        slot: The slot that it owned.
        stack: Where its code was, laid out like a traceback.
    """

    id: str
    name: str
    slot: str | None
    stack: str | None


class UndoneJob(NamedTuple):
    """A job that a shutdown kept from completing, with what it takes to add it again.

    Attributes:
        name: The job's name.
        slot: The slot that it was submitted to.
        args: The arguments that it was added with.
        labels: Its labels.
        attempts: How many attempts began. Any of them may have done part of the work.
        fn: Its function. If that is a `partial`, it has the job's other arguments.
        due_at: The Unix time that it was still waiting for, if any.
    """

    name: str
    slot: str | None
    args: tuple[Any, ...]
    labels: Mapping[str, str]
    attempts: int
    fn: Callable[..., Any]
    due_at: float | None

    def __repr__(self) -> str:
        return f"<UndoneJob {self.name}>"  # A report is often logged, and arguments never are.


class ShutdownReport(NamedTuple):
    """What a shutdown could not finish.

    Attributes:
        aborted: The tasks that were force-aborted, or are still abandoned.
        unfinished: How many other jobs it kept from starting, finishing or retrying.
        events_dropped: The events that subscribers lost during this run.
        undone: The jobs among `aborted` and `unfinished`, for the application to save.
    """

    aborted: tuple[AbortedTask, ...]
    unfinished: int
    events_dropped: int
    undone: tuple[UndoneJob, ...] = ()

    @property
    def clean(self) -> bool:
        """True if nothing was force-aborted and no job was left undone."""
        return not self.aborted and not self.unfinished
