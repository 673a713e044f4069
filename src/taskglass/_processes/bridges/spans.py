"""A child's spans continue the attempt's trace, and go to the parent's span processors."""

from typing import Any

from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, Status, TraceFlags, TraceState

from taskglass._processes.bridges.bridge import Bridge, Send, pack_fields, unpack_fields
from taskglass._processes.exceptions import try_pickle, try_unpickle


def _pack_ids(ids: SpanContext | None) -> Any:
    if ids is None or not ids.is_valid:
        return None
    return (
        ids.trace_id,
        ids.span_id,
        ids.is_remote,
        int(ids.trace_flags),
        [*ids.trace_state.items()],
    )


def _unpack_ids(packed: Any) -> Any:
    if packed is None:
        return None
    trace_id, span_id, remote, flags, state = packed
    return SpanContext(trace_id, span_id, remote, TraceFlags(flags), TraceState(state))


class _Forwarder(SpanProcessor):
    def __init__(self, send: Send) -> None:
        self._send = send

    def on_end(self, span: ReadableSpan) -> None:
        scope = span.instrumentation_scope or InstrumentationScope("")
        plain = {
            "name": span.name,
            "attributes": dict(span.attributes or {}),
            "kind": span.kind,
            "start_time": span.start_time,
            "end_time": span.end_time,
        }
        self._send(
            (
                plain,
                _pack_ids(span.context),
                _pack_ids(span.parent),
                [(each.name, dict(each.attributes or {}), each.timestamp) for each in span.events],
                [(_pack_ids(each.context), dict(each.attributes or {})) for each in span.links],
                (span.status.status_code, span.status.description),
                (scope.name, scope.version, scope.schema_url),
            )
        )


class _Spans(Bridge):
    def settings(self) -> Any:
        provider = trace.get_tracer_provider()
        return [try_pickle(provider.sampler)] if isinstance(provider, TracerProvider) else None

    def after_import(self, settings: Any, send: Send) -> None:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(TracerProvider(try_unpickle(settings[0])))
        if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            # No public call removes a processor, or hands one a span that has ended elsewhere.
            provider._active_span_processor._span_processors = (_Forwarder(send),)

    def capture(self) -> Any:
        if not (scope := context.get_current()):
            return None
        ids = _pack_ids(trace.get_current_span(scope).get_span_context())
        items = pack_fields(baggage.get_all(scope))
        return (ids, items) if ids or items else None

    def restore(self, captured: Any) -> None:
        ids, items = captured
        scope = trace.set_span_in_context(NonRecordingSpan(_unpack_ids(ids))) if ids else None
        for key, value in unpack_fields(items).items():
            scope = baggage.set_baggage(key, value, scope)
        context.attach(scope or context.Context())

    def deliver(self, payload: Any) -> None:
        plain, ids, parent, events, links, status, scope = payload
        provider: Any = trace.get_tracer_provider()
        span = ReadableSpan(
            context=_unpack_ids(ids),
            parent=_unpack_ids(parent),
            resource=provider.resource,
            events=[Event(*each) for each in events],
            links=[Link(_unpack_ids(to) or trace.INVALID_SPAN_CONTEXT, more) for to, more in links],
            status=Status(*status),
            instrumentation_scope=InstrumentationScope(*scope),
            **plain,
        )
        provider._active_span_processor.on_end(span)


BRIDGE = _Spans()
