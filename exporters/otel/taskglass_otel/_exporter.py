"""Starts a span inside each attempt, and fills and ends it on the exporter's thread."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, StatusCode, TracerProvider

from taskglass import (
    ATTEMPT_ENDINGS,
    AttemptScope,
    Event,
    EventKind,
    Subscriber,
    Supervisor,
    Trace,
)
from taskglass.exporting import flag, wrong
from taskglass_otel._attributes import attributes_of, details_of, span_context_of, span_of
from taskglass_otel._pacing import SpanPacer

MAX_PENDING_TASKS = 10_000
MAX_PENDING_EVENTS = 16

# These wait for the task's next span to end, and become span events on it.
_SPAN_EVENT_KINDS = frozenset(
    {
        EventKind.TASK_QUEUED,
        EventKind.TASK_PAUSED,
        EventKind.TASK_RESUMED,
        EventKind.TASK_UPDATED,
        EventKind.CANCEL_REQUESTED,
        EventKind.RUN_REQUESTED,
        EventKind.RUNS_MISSED,
    }
)
_OWN_SPAN_KINDS = frozenset(
    {
        EventKind.ATTEMPT_SLOW,
        EventKind.BREAKER_CHANGED,
        EventKind.LEADERSHIP_CHANGED,
        EventKind.LIMIT_PAUSED,
        EventKind.LOOP_BLOCKED,
        EventKind.QUEUE_NOTICE,
        EventKind.READINESS_CHANGED,
        EventKind.RECORD_NOTICE,
    }
)
_LAST_KINDS = frozenset({EventKind.TASK_FINISHED, EventKind.TASK_RELEASED})
_RETRY = {"taskglass.link": "retry_of"}
_SUBMITTER = {"taskglass.link": "submitter"}
# Never the current context of the exporter's thread: with threading instrumentation, that holds
# the span and the baggage of whoever started the supervisor.
_NO_PARENT = context.Context()


class OtelExporter(Subscriber):
    """Makes one span for each attempt, which is the parent of the task's own spans.

    An attempt starts a new trace, linked to its submitter. The span of a task from a `children()`
    block is its parent's child instead.

    Args:
        tracer_provider: By default the global one. It is flushed at shutdown, and never shut down.
        parent: True makes a job's span the child of the span that was current at `add`.
        capacity: The most events that wait for it. Past it they are dropped and counted.
    """

    name = "otel"
    starts_trace = True
    routine_finishes = False
    kinds = _SPAN_EVENT_KINDS.union(_OWN_SPAN_KINDS, ATTEMPT_ENDINGS, _LAST_KINDS)

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        parent: bool = False,
        *,
        capacity: int = Subscriber.capacity,
    ) -> None:
        if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
            wanted = "a TracerProvider, or left out to use the global one"
            raise wrong("tracer_provider", tracer_provider, wanted)
        self.capacity = capacity
        self._pacer = SpanPacer(tracer_provider)
        self._parent = flag("parent", parent)
        # Before the global provider is set, this is a proxy that finds it later.
        self._tracer = trace.get_tracer("taskglass", tracer_provider=tracer_provider)
        self._pending: OrderedDict[str | None, deque[Event]] = OrderedDict()

    def start(self, supervisor: Supervisor) -> None:
        """Begin to watch the provider for lost spans."""
        self._pacer.start()

    def on_attempt(self, attempt: AttemptScope) -> Span | None:
        """Start the span and make it current. Its attributes wait for the exporter's thread."""
        mode = attempt.mode
        links = []
        scope = context.get_current()
        inherited = trace.get_current_span(scope)
        if inherited is not trace.INVALID_SPAN and self._starts_a_trace(attempt):
            scope = trace.set_span_in_context(trace.INVALID_SPAN, scope)  # Baggage stays.
            if not mode.long_lived and (submitter := inherited.get_span_context()).is_valid:
                links.append(Link(submitter, _SUBMITTER))
        if mode == "worker":
            context.attach(scope)
            return None
        if (retried := attempt.retry_of) is not None:
            links.append(Link(span_context_of(retried), _RETRY))
        span = self._tracer.start_span(attempt.name, scope, links=links)
        context.attach(trace.set_span_in_context(span, scope))
        ids = span.get_span_context()
        if ids.is_valid:  # With no SDK they are zero.
            attempt.trace = Trace(
                trace_id=trace.format_trace_id(ids.trace_id),
                span_id=trace.format_span_id(ids.span_id),
                sampled=ids.trace_flags.sampled,
            )
        return span if span.is_recording() else None

    def on_event(self, event: Event) -> None:
        """End an attempt's span, or keep the event for the span that ends next."""
        kind = event.kind
        if kind in ATTEMPT_ENDINGS:
            self._end_attempt(event)
        elif kind in _LAST_KINDS:
            pending = self._pending.pop(event.task_id, ())
            if _adds_to_its_attempts(event):
                name = f"taskglass.task_{event.outcome or 'released'}"
                self._emit_own_span(name, event, pending)
        elif kind in _SPAN_EVENT_KINDS and event.task_id is not None:
            self._keep_for_next_span(event)
            if event.requested_by:  # A worker, or a task that is now paused, may end no span.
                self._emit_own_span(f"taskglass.{kind}", event)
        elif kind is not EventKind.LOOP_BLOCKED or event.task is not None:
            self._emit_own_span(f"taskglass.{kind}", event)

    def close(self) -> None:
        """Have the provider send the spans that it holds."""
        self._pending.clear()
        self._pacer.close()

    def trouble(self) -> str | None:
        """Says so if spans were lost in the last 30 s, or have waited 10 s for their receiver."""
        return self._pacer.trouble()

    def _starts_a_trace(self, attempt: AttemptScope) -> bool:
        return attempt.parent_id is None and (attempt.mode.long_lived or not self._parent)

    def _keep_for_next_span(self, event: Event) -> None:
        self._pending.setdefault(event.task_id, deque(maxlen=MAX_PENDING_EVENTS)).append(event)
        if len(self._pending) > MAX_PENDING_TASKS:
            self._pending.popitem(last=False)

    def _end_attempt(self, event: Event) -> None:
        pending = self._pending.pop(event.task_id, ())
        span: Span | None = event.attachment
        # An inherited failure is that of a run in an earlier leader, which ended no span.
        if (event.mode == "worker" and event.is_failure) or event.detail == "inherited":
            span = self._tracer.start_span(str(event.task), _NO_PARENT, start_time=event.time_ns)
            if event.duration is not None:
                span.set_attribute("taskglass.attempt.duration", event.duration)
        if span is not None:
            self._end(span, event, pending)

    def _emit_own_span(self, name: str, event: Event, pending: Iterable[Event] = ()) -> None:
        """Make a separate span for an event that belongs to no attempt's span."""
        scope = _NO_PARENT
        if parent := span_of(event):
            scope = trace.set_span_in_context(parent, scope)
        began = event.time_ns - round((event.duration or 0) * 1e9)
        self._end(self._tracer.start_span(name, scope, start_time=began), event, pending)

    def _end(self, span: Span, event: Event, pending: Iterable[Event]) -> None:
        span.set_attributes(attributes_of(event))
        for each in pending:
            span.add_event(f"taskglass.{each.kind}", details_of(each), each.time_ns)
        failed = event.kind != "attempt_succeeded" and event.is_failure
        text_bytes = _mark_failure(span, event) if failed else 0
        if event.stack:
            text_bytes += len(event.stack.encode())
        # The wall clock may have been stepped back, and receivers read the difference as unsigned.
        span.end(max(event.time_ns, getattr(span, "start_time", None) or 0))
        self._pacer.span_ended()
        if text_bytes:
            self._pacer.count_text(text_bytes)


def _adds_to_its_attempts(last: Event) -> bool:
    """Whether a task's last event says something that the span of its last attempt may not."""
    if last.kind is EventKind.TASK_RELEASED:
        return last.delay is None
    if last.queue is not None:  # It can fail with no attempt in this process.
        return last.outcome != "completed"
    return not last.attempt or last.detail == "undone"


def _mark_failure(span: Span, event: Event) -> int:
    """Returns the size of the long texts that this has added to the span."""
    texts = []
    if (error := event.error) is not None:
        exception = {
            "exception.type": error.qualified_type,
            "exception.message": error.message,
            "exception.stacktrace": error.traceback,
        }
        span.add_event("exception", exception, event.time_ns)
        texts += [error.traceback, error.message, error.message]
    if event.kind != "attempt_canceled":
        cause = error.type if error else str(event.rejection or event.kind)
        span.set_attribute("error.type", cause)
        span.set_status(StatusCode.ERROR, error.message if error else event.detail)
    return len("".join(texts).encode())
