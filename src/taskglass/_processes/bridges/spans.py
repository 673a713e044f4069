"""A child's spans continue the attempt's trace. The parent starts and ends a twin of each.

So the parent's processors see a span as they would a thread's, with `on_start` and then `on_end`.
"""

import copy
from typing import Any, NamedTuple

from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    TraceState,
)

from taskglass._processes.bridges.bridge import Bridge, Send, pack_fields, unpack_fields
from taskglass._processes.pickling import try_pickle, try_unpickle

_MAX_OPEN = 10_000


class _Ids(NamedTuple):
    """A `SpanContext`, as plain data."""

    trace_id: int
    span_id: int
    is_remote: bool
    flags: int
    state: list[tuple[str, str]]

    @classmethod
    def of(cls, ids: SpanContext) -> "_Ids":
        return cls(
            trace_id=ids.trace_id,
            span_id=ids.span_id,
            is_remote=ids.is_remote,
            flags=int(ids.trace_flags),
            state=list(ids.trace_state.items()),
        )

    def unpacked(self) -> SpanContext:
        return SpanContext(
            trace_id=self.trace_id,
            span_id=self.span_id,
            is_remote=self.is_remote,
            trace_flags=TraceFlags(self.flags),
            trace_state=TraceState(self.state),
        )


class _Position(NamedTuple):
    """The current span and the baggage of a context."""

    span: _Ids | None
    baggage: dict[str, Any]


class _Start(NamedTuple):
    ids: _Ids
    parent: _Position
    name: str
    kind: SpanKind
    attributes: dict[str, Any]
    links: list[tuple[_Ids, dict[str, Any]]]
    time: int | None
    scope: tuple[str, str | None, str | None]


class _End(NamedTuple):
    span_id: int
    name: str
    attributes: dict[str, Any]
    links: list[tuple[_Ids, dict[str, Any]]]
    events: list[tuple[str, dict[str, Any], int]]
    status: tuple[StatusCode, str | None]
    time: int | None


class _Twin(NamedTuple):
    span: trace.Span
    start: _Start
    child: object


def _position_in(scope: context.Context | None) -> _Position:
    ids = trace.get_current_span(scope).get_span_context()
    return _Position(_Ids.of(ids) if ids.is_valid else None, pack_fields(baggage.get_all(scope)))


def _links_of(span: ReadableSpan) -> list[tuple[_Ids, dict[str, Any]]]:
    return [(_Ids.of(link.context), dict(link.attributes or {})) for link in span.links]


class _Forwarder(SpanProcessor):
    """The child's only processor."""

    def __init__(self, send: Send) -> None:
        self._send = send

    def on_start(self, span: ReadableSpan, parent_context: context.Context | None = None) -> None:
        assert span.context is not None
        scope = span.instrumentation_scope or InstrumentationScope("")
        start = _Start(
            ids=_Ids.of(span.context),
            parent=_position_in(parent_context),
            name=span.name,
            kind=span.kind,
            attributes=dict(span.attributes or {}),
            links=_links_of(span),
            time=span.start_time,
            scope=(scope.name, scope.version, scope.schema_url),
        )
        self._send(start)

    def on_end(self, span: ReadableSpan) -> None:
        assert span.context is not None
        end = _End(
            span_id=span.context.span_id,
            name=span.name,
            attributes=dict(span.attributes or {}),
            links=_links_of(span),
            events=[
                (each.name, dict(each.attributes or {}), each.timestamp) for each in span.events
            ],
            status=(span.status.status_code, span.status.description),
            time=span.end_time,
        )
        self._send(end)


class _AsInChild(Sampler, IdGenerator):
    """Gives a twin the ids and the sampling that its original has."""

    def __init__(self, start: _Start) -> None:
        self._start = start

    def generate_trace_id(self) -> int:
        return self._start.ids.trace_id

    def generate_span_id(self) -> int:
        return self._start.ids.span_id

    def should_sample(self, *args: object, **keywords: object) -> SamplingResult:
        ids = self._start.ids.unpacked()
        decision = Decision.RECORD_AND_SAMPLE if ids.trace_flags.sampled else Decision.RECORD_ONLY
        return SamplingResult(decision, self._start.attributes, ids.trace_state)

    def get_description(self) -> str:
        return "As in the child process"


class _Spans(Bridge):
    def __init__(self) -> None:
        self._twins: dict[int, _Twin] = {}  # In the parent: those that are open, by span id.

    def version(self) -> object:
        return id(trace.get_tracer_provider())

    def settings(self, *, integrations: bool) -> Any:
        provider = trace.get_tracer_provider()
        return [try_pickle(provider.sampler)] if isinstance(provider, TracerProvider) else None

    def after_import(self, settings: Any, send: Send) -> None:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(TracerProvider(try_unpickle(settings[0])))
        if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            # No public call removes the processors that the import has added.
            provider._active_span_processor._span_processors = (_Forwarder(send),)

    def capture(self) -> _Position | None:
        scope = context.get_current()
        return _position_in(scope) if scope else None

    def restore(self, captured: _Position) -> None:
        context.attach(self._context_at(captured))

    def _context_at(self, position: _Position) -> context.Context:
        scope = context.Context()
        if position.span is not None:
            scope = trace.set_span_in_context(self._span_with(position.span), scope)
        for key, value in unpack_fields(position.baggage).items():
            scope = baggage.set_baggage(key, value, scope)
        return scope

    def _span_with(self, ids: _Ids) -> trace.Span:
        """The real one if this process has it, since a processor may read a parent's attributes."""
        if twin := self._twins.get(ids.span_id):
            return twin.span
        if (current := trace.get_current_span()).get_span_context().span_id == ids.span_id:
            return current
        return NonRecordingSpan(ids.unpacked())

    def deliver(self, payload: _Start | _End, child: object) -> None:
        if isinstance(payload, _Start):
            self._start_twin(payload, child)
        elif twin := self._twins.pop(payload.span_id, None):
            _end_twin(twin, payload)

    def _start_twin(self, start: _Start, child: object) -> None:
        name, version, schema_url = start.scope
        tracer: Any = copy.copy(trace.get_tracer(name, version, schema_url=schema_url))
        tracer.sampler = tracer.id_generator = _AsInChild(start)  # `start_span` takes no ids.
        span = tracer.start_span(
            start.name,
            context=self._context_at(start.parent),
            kind=start.kind,
            links=[Link(ids.unpacked(), attributes) for ids, attributes in start.links],
            start_time=start.time,
        )
        self._twins[start.ids.span_id] = _Twin(span, start, child)
        if len(self._twins) > _MAX_OPEN:
            self._end_early(next(iter(self._twins.copy())), "Too many spans were left open.")

    def note_exit(self, child: object) -> None:
        for span_id, twin in self._twins.copy().items():
            if twin.child is child:
                self._end_early(span_id, "The child process ended first.")

    def _end_early(self, span_id: int, why: str) -> None:
        if twin := self._twins.pop(span_id, None):
            twin.span.set_status(StatusCode.ERROR, why)
            twin.span.end()


def _end_twin(twin: _Twin, end: _End) -> None:
    """Only with what has changed in the child, since a processor here may have changed the rest."""
    span, start, _ = twin
    if end.name != start.name:
        span.update_name(end.name)
    for key, value in end.attributes.items():
        if start.attributes.get(key) != value:
            span.set_attribute(key, value)
    for ids, attributes in end.links[len(start.links) :]:
        span.add_link(ids.unpacked(), attributes)
    for name, attributes, timestamp in end.events:
        span.add_event(name, attributes, timestamp)
    span.set_status(*end.status)
    span.end(end.time)


BRIDGE = _Spans()
