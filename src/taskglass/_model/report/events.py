"""The one event type."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from taskglass._model.words import EventKind, Mode, OutcomeKind, Rejection

SCHEMA_VERSION = 1

_FAILURE_KINDS = frozenset(
    {
        EventKind.ATTEMPT_ABORTED,
        EventKind.LOOP_BLOCKED,
        EventKind.SUBSCRIBER_OVERFLOW,
        EventKind.SUBSCRIBER_FAILED,
    }
)
_LOST_WORK = frozenset({Rejection.QUEUE_FULL, Rejection.SHUTTING_DOWN})


class ErrorInfo(NamedTuple):
    """An exception as bounded text, with no live frames and no variables.

    Attributes:
        type: The name of its class.
        message: Its message, with secrets masked.
        traceback: Its traceback and causes, masked too.
        qualified_type: The class with its module, such as `httpx.ConnectError`. A builtin has none.
    """

    type: str
    message: str
    traceback: str
    qualified_type: str = ""


class Progress(NamedTuple):
    """What an attempt last passed to `current().progress()`.

    Attributes:
        done: How much is done.
        total: Out of how much, if that is known.
        fields: The call's other keywords.
    """

    done: float
    total: float | None
    fields: Mapping[str, str | float | bool | None]


class Event(NamedTuple):
    """One thing that happened. A field that does not apply to its kind is `None`.

    Read fields by name: their order may change.

    Attributes:
        seq: Its place among the supervisor's events, from 1.
        time_ns: When it happened, in Unix nanoseconds.
        kind: What happened.
        supervisor: The supervisor's name.
        task_id: The task's id.
        task: The task's name.
        mode: The constructor of the task's spec.
        slot: The task's slot.
        attempt: The attempt's number. On `task_finished`, how many there were.
        duration: The seconds that the attempt ran, the task existed or the loop was blocked.
        waited: The seconds between the attempt's being due and its start.
        delay: The seconds until the next attempt, a breaker's cool-off, or a limit's pause.
        timeout: The attempt's `timeout`, or a shutdown's grace.
        streak: Failures in a row.
        outcome: How the task ended.
        rejection: Why it never ran.
        exit_code: The code that its exception carried.
        error: The exception, as text.
        stack: Where the code was, laid out like a traceback.
        trace_id: The trace of the attempt's span, in hexadecimal.
        span_id: The attempt's span, in hexadecimal.
        sampled: Whether that span is sampled.
        count: How many, of what the kind is about: missed ticks, dropped events, undone jobs.
        detail: A word or a sentence more, such as `late` for a success after the timeout.
        progress: What the attempt reported.
        labels: The task's labels, or the label value whose breaker changed or that is paused.
        parent_id: The id of the task whose `children()` block added this one.
        limit: The name of the `Limit` whose breaker changed, or that is paused.
        requested_by: The `by` of the call that steered the task.
        queue: The name of the `JobQueue`, if the task is a stored job.
        attachment: On an attempt's ending, what this subscriber's own `on_attempt` returned.
    """

    seq: int
    time_ns: int
    kind: EventKind
    supervisor: str
    task_id: str | None = None
    task: str | None = None
    mode: Mode | None = None
    slot: str | None = None
    attempt: int | None = None
    duration: float | None = None
    waited: float | None = None
    delay: float | None = None
    timeout: float | None = None
    streak: int | None = None
    outcome: OutcomeKind | None = None
    rejection: Rejection | None = None
    exit_code: int | None = None
    error: ErrorInfo | None = None
    stack: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    sampled: bool | None = None
    count: int | None = None  # type: ignore[assignment]
    detail: str | None = None
    progress: Progress | None = None
    labels: Mapping[str, str] | None = None
    parent_id: str | None = None
    limit: str | None = None
    requested_by: str | None = None
    queue: str | None = None
    attachment: Any = None

    @property
    def is_failure(self) -> bool:
        """True if the event reports an error, lost work, or trouble in the supervisor itself."""
        return (
            self.error is not None
            or self.kind in _FAILURE_KINDS
            or self.outcome == "force_aborted"
            or self.rejection in _LOST_WORK
            or (self.kind == "breaker_changed" and self.detail == "open")
            or (self.kind == "supervisor_stopped" and bool(self.count))
        )

    def to_dict(self) -> dict[str, Any]:
        """The fields that apply, as JSON-ready data that matches `event_schema()`."""
        data: dict[str, Any] = {"schema_version": SCHEMA_VERSION}
        for field, value in zip(self._fields, self[:-1], strict=False):
            if value is not None:
                data[field] = str(value) if isinstance(value, str) else value
        if self.error:
            data["error"] = self.error._asdict()
        if self.labels:
            data["labels"] = dict(self.labels)
        if self.progress:
            data["progress"] = self.progress._asdict() | {"fields": dict(self.progress.fields)}
        return data

    def __repr__(self) -> str:
        fields = self._asdict().items()
        return f"Event({', '.join(f'{k}={v!r}' for k, v in fields if v is not None)})"


def event_schema() -> dict[str, Any]:
    """The JSON Schema of `Event.to_dict()`."""
    import json
    from importlib.resources import files

    schema: dict[str, Any] = json.loads(
        files("taskglass").joinpath("event.schema.json").read_bytes()
    )
    return schema
