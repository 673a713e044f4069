"""The one event type."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from taskglass._words import EventKind, Mode, OutcomeKind, Rejection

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
    """An exception as bounded text, with no live frames and no variables."""

    type: str
    message: str
    traceback: str
    qualified_type: str = ""
    """The class with its module, such as `httpx.ConnectError`. A builtin has none."""


class Progress(NamedTuple):
    """What an attempt last passed to `current().progress()`."""

    done: float
    total: float | None
    fields: Mapping[str, str | float | bool | None]


class Event(NamedTuple):
    """One thing that happened. A field that does not apply to its kind is `None`.

    Read fields by name: their order may change.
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
    attachment: Any = None
    """On an attempt's ending event: what this subscriber's own `on_attempt` returned."""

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
