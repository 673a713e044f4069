"""Translates an event into OpenTelemetry's terms."""

from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags

from taskglass import ATTEMPT_ENDINGS, Event, Trace

Attributes = dict[str, str | bool | int | float]

# No semantic convention covers background work, so these have a namespace of their own.
_DETAILS = {
    "delay": "taskglass.delay",
    "count": "taskglass.count",
    "detail": "taskglass.detail",
    "requested_by": "taskglass.requested_by",
}
_KEYS = _DETAILS | {
    "supervisor": "taskglass.supervisor",
    "task_id": "taskglass.task.id",
    "parent_id": "taskglass.task.parent_id",
    "mode": "taskglass.task.mode",
    "slot": "taskglass.slot",
    "queue": "taskglass.queue",
    "attempt": "taskglass.attempt.number",
    "waited": "taskglass.attempt.waited",
    "timeout": "taskglass.attempt.timeout",
    "limit": "taskglass.limit",
    "rejection": "taskglass.rejection",
    "exit_code": "taskglass.exit_code",
    "stack": "code.stacktrace",
}


def attributes_of(event: Event) -> Attributes:
    """The fields that apply. Those at their default are left out."""
    attributes = _given_fields(event, _KEYS)
    if (result := ATTEMPT_ENDINGS.get(event.kind)) is not None:
        attributes["taskglass.attempt.result"] = result
    elif event.task is not None:  # An attempt's span has it as its name.
        attributes["taskglass.task.name"] = event.task
    if event.streak:
        attributes["taskglass.streak"] = event.streak
    if event.labels:  # Under a prefix, so that no key can replace another attribute.
        attributes |= {f"taskglass.label.{key}": value for key, value in event.labels.items()}
    return attributes


def details_of(event: Event) -> Attributes:
    """What an event adds to a span that already says which task it is about."""
    return _given_fields(event, _DETAILS)


def _given_fields(event: Event, keys: dict[str, str]) -> Attributes:
    attributes: Attributes = {}
    for field, key in keys.items():
        if (value := getattr(event, field)) is not None:
            attributes[key] = value
    return attributes


def span_context_of(trace: Trace) -> SpanContext:
    """The span that these ids stand for."""
    flags = TraceFlags(TraceFlags.SAMPLED if trace.sampled else TraceFlags.DEFAULT)
    return SpanContext(
        trace_id=int(trace.trace_id, 16),
        span_id=int(trace.span_id, 16),
        is_remote=False,
        trace_flags=flags,
    )


def span_of(event: Event) -> NonRecordingSpan | None:
    """A stand-in for the span of the event's attempt, if that has one."""
    if not (event.trace_id and event.span_id):
        return None
    ids = Trace(event.trace_id, event.span_id, bool(event.sampled))
    return NonRecordingSpan(span_context_of(ids))
